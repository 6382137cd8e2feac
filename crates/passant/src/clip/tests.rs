//! The scheduler and the timeline together, with scripted detections in place of a detector.

use passant_imaging::{Rgb, RgbImage};
use passant_video::Frame;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::confirmation::ScoredDetection;
use super::schedule::{FineSearch, Scheduler, Segment};
use super::timeline::{BoxOrigin, Timeline, TrackedFrame};
use crate::PersonDetection;

/// The segments of `frame_count` uniform frames, with a cut before each index in `cuts`.
fn schedule_frames(frame_count: u64, rate: f64, cuts: &[u64]) -> Vec<Segment> {
    let (mut scheduler, mut segments) = (Scheduler::default(), Vec::new());
    for index in 0..frame_count {
        let value = [60, 200][cuts.iter().filter(|&&cut| cut <= index).count() % 2];
        let image = RgbImage::from_pixel(1, 1, Rgb([value; 3]));
        segments.extend(scheduler.push(Frame {
            index,
            time: index as f64 / rate,
            rate: None,
            image,
        }));
    }
    segments.extend(scheduler.finish_shot());
    segments
}

/// Tracks the people that `detect` gives for a frame index, as pairs of x and relative score.
fn track_people(
    segments: Vec<Segment>,
    detect: impl Fn(u64) -> Vec<(f32, f32)>,
) -> Vec<TrackedFrame> {
    let (mut timeline, mut frames) = (Timeline::new(0.0), Vec::new());
    let create_detection = |(x, relative_score): (f32, f32)| {
        let (body, score) = (Some([x, 0.0, x + 40.0, 100.0]), Some(0.5 * relative_score));
        ScoredDetection {
            detection: PersonDetection { body, score, ..Default::default() },
            relative_score,
        }
    };
    for Segment { skipped, key_frame, follows_cut, .. } in segments {
        if follows_cut {
            frames.extend(timeline.finish_shot());
        }
        let detections: Vec<_> =
            detect(key_frame.index).into_iter().map(create_detection).collect();
        timeline.add_segment(skipped, key_frame, &detections);
        frames.extend(timeline.release_frames());
    }
    frames.extend(timeline.finish_shot());
    frames
}

/// The track IDs of each frame, without the boxes that the detector would have to verify.
fn list_ids(frames: &[TrackedFrame]) -> Vec<Vec<u64>> {
    let list = |frame: &TrackedFrame| {
        frame.boxes.iter().filter(|b| b.origin != BoxOrigin::Extrapolated).map(|b| b.id).collect()
    };
    frames.iter().map(list).collect()
}

#[test]
fn key_frames_are_a_tenth_of_a_second_apart_and_include_both_ends_of_each_shot() {
    let segments = schedule_frames(44, 30.0, &[35, 41]);
    let list_indices = |kind| -> Vec<_> {
        segments.iter().filter(|s| s.fine_search == kind).map(|s| s.key_frame.index).collect()
    };
    assert_eq!(list_indices(FineSearch::WholeFrame), [0, 30, 35, 41, 42, 43]);
    assert_eq!(
        list_indices(FineSearch::TrackRegions),
        [3, 6, 9, 12, 15, 18, 21, 24, 27, 33, 34, 38, 40]
    );
}

#[test]
fn skipped_frames_and_a_short_occlusion_are_interpolated() {
    let frames = track_people(schedule_frames(60, 30.0, &[]), |index| match index {
        20..35 => Vec::new(),
        _ => vec![(2.0 * index as f32, 1.5)],
    });
    assert_eq!(list_ids(&frames), [[1]; 60]);
    for TrackedFrame { frame, boxes } in frames {
        let x = boxes[0].detection.corners()[0];
        assert!((x - 2.0 * frame.index as f32).abs() < 1e-3, "x is {x} in frame {}", frame.index);
    }
}

#[test]
fn a_long_occlusion_keeps_the_id_but_is_not_interpolated() {
    let frames = track_people(schedule_frames(35, 10.0, &[]), |index| match index {
        10..25 => Vec::new(),
        _ => vec![(5.0 * index as f32, 1.5)],
    });
    assert_eq!(
        list_ids(&frames),
        [vec![vec![1]; 10], vec![vec![]; 15], vec![vec![1]; 10]].concat()
    );
}

#[test]
fn a_single_detection_is_a_track_only_in_a_short_shot_or_at_a_low_frame_rate() {
    for (frame_count, rate, expected) in [(20, 10.0, 0), (2, 10.0, 1), (20, 1.0, 1)] {
        for detected_index in [0, 1] {
            let detect = |index| Vec::from_iter((index == detected_index).then_some((0.0, 1.5)));
            let frames = track_people(schedule_frames(frame_count, rate, &[]), detect);
            assert_eq!(
                list_ids(&frames).concat().len(),
                expected,
                "{frame_count} frames at {rate}"
            );
        }
    }
}

#[test]
fn low_scores_alone_do_not_keep_a_track_reported() {
    let detect = |index| vec![(0.0, if index < 5 { 1.5 } else { 0.6 })];
    let ids = list_ids(&track_people(schedule_frames(60, 10.0, &[]), detect));
    assert_eq!([ids[7].len(), ids[59].len()], [1, 0]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 16, ..Config::default() })]

    #[test]
    fn frames_come_out_once_in_order_and_no_track_crosses_a_cut(
        rate in prop::sample::select(&[1.0, 5.0, 25.0, 60.0, f64::INFINITY]),
        cuts in prop::collection::btree_set(1..40_u64, 0..5),
        people in prop::collection::vec(prop::collection::vec((0.0..90_f32, 0.3..2_f32), 0..4), 40),
    ) {
        let cuts = Vec::from_iter(cuts);
        let frames = track_people(schedule_frames(40, rate, &cuts), |index| people[index as usize].clone());
        prop_assert!(frames.iter().map(|frame| frame.frame.index).eq(0..40));
        let mut shots = std::collections::BTreeMap::new();
        for TrackedFrame { frame, boxes } in frames {
            let shot = cuts.partition_point(|&cut| cut <= frame.index);
            for (index, tracked) in boxes.iter().enumerate() {
                prop_assert_eq!(*shots.entry(tracked.id).or_insert(shot), shot);
                prop_assert!(boxes[..index].iter().all(|other| other.id != tracked.id));
            }
        }
    }
}
