use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// A confident box of a person who is 100 pixels high.
fn create_box(x: f32) -> (Corners, bool) {
    ([x, 0.0, x + 40.0, 100.0], true)
}

#[test]
fn crossing_people_keep_their_ids_through_an_occlusion() {
    let mut tracker = Tracker::default();
    for frame in 0..40 {
        let (a, b) = (8.0 * frame as f32, 320.0 - 8.0 * frame as f32);
        let count = if (a - b).abs() < 60.0 { 1 } else { 2 };
        let ids = tracker.step(f64::from(frame) / 10.0, &[create_box(a), create_box(b)][..count]);
        assert_eq!(ids, [Some(1), Some(2)][..count], "frame {frame}");
    }
}

#[test]
fn a_low_score_box_continues_a_track_but_starts_none() {
    let mut tracker = Tracker::default();
    tracker.step(0.0, &[create_box(0.0)]);
    let boxes = [300.0, 2.0].map(|x| (create_box(x).0, false));
    assert_eq!(tracker.step(0.1, &boxes), [None, Some(1)]);
}

#[test]
fn a_track_ends_after_the_timeout_unless_it_was_in_the_previous_frame() {
    let mut tracker = Tracker::default();
    tracker.step(0.0, &[create_box(0.0)]);
    assert_eq!(tracker.step(60.0, &[create_box(2.0)]), [Some(1)]);
    tracker.step(61.0, &[]);
    assert_eq!(tracker.step(62.0, &[create_box(2.0)]), [Some(1)]);
    tracker.step(63.0, &[]);
    assert_eq!(tracker.step(64.5, &[create_box(2.0)]), [Some(2)]);
}

#[test]
fn walkers_in_opposite_directions_keep_their_ids_at_one_frame_a_second() {
    let mut tracker = Tracker::default();
    for second in 0..8 {
        let distance = 85.0 * second as f32;
        let ids =
            tracker.step(second.into(), &[create_box(distance), create_box(640.0 - distance)]);
        assert_eq!(ids, [Some(1), Some(2)], "second {second}");
    }
}

#[test]
fn someone_who_enters_head_first_at_two_frames_a_second_keeps_one_id() {
    let mut tracker = Tracker::default();
    let boxes =
        [[200.0, 420.0, 320.0, 480.0], [220.0, 260.0, 440.0, 480.0], [290.0, 130.0, 480.0, 480.0]];
    for (frame, corners) in (0..).zip(boxes) {
        assert_eq!(tracker.step(f64::from(frame) / 2.0, &[(corners, true)]), [Some(1)]);
    }
}

#[test]
fn a_walker_below_an_overhead_camera_keeps_one_id_at_one_frame_a_second() {
    let mut tracker = Tracker::default();
    for second in 0..4 {
        let y = 85.0 * second as f32;
        assert_eq!(tracker.step(second.into(), &[([0.0, y, 40.0, y + 100.0], true)]), [Some(1)]);
    }
}

#[test]
fn a_sprinter_keeps_one_id_at_ten_frames_a_second() {
    let mut tracker = Tracker::default();
    for frame in 0..10 {
        let ids = tracker.step(f64::from(frame) / 10.0, &[create_box(45.0 * frame as f32)]);
        assert_eq!(ids, [Some(1)], "frame {frame}");
    }
}

#[test]
fn a_distant_or_much_smaller_box_is_another_person() {
    for corners in [create_box(200.0).0, [12.0, 0.0, 24.0, 30.0]] {
        let mut tracker = Tracker::default();
        for frame in 0..5 {
            tracker.step(f64::from(frame) / 10.0, &[create_box(0.0)]);
        }
        assert_eq!(tracker.step(0.5, &[(corners, true)]), [Some(2)], "{corners:?}");
    }
}

#[test]
fn a_camera_jolt_that_moves_people_onto_their_neighbours_changes_no_id() {
    let mut tracker = Tracker::default();
    for frame in 0..10 {
        let offset = if frame < 5 { 0.0 } else { 60.0 };
        let boxes = [0.0, 60.0, 170.0, 300.0].map(|x| create_box(x + offset));
        assert_eq!(tracker.step(f64::from(frame) / 10.0, &boxes), [1, 2, 3, 4].map(Some));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

    #[test]
    fn ids_are_unique_and_every_finite_confident_box_has_one(
        frames in prop::collection::vec(
            (0.0..3.0, prop::collection::vec(
                (prop::array::uniform4(prop_oneof![30 => -50.0..200_f32, 1 => Just(f32::NAN)]), any::<bool>()),
                0..8,
            )),
            1..8,
        ),
    ) {
        let mut tracker = Tracker::default();
        for (time, boxes) in frames {
            let ids = tracker.step(time, &boxes);
            for (index, (corners, is_confident)) in boxes.into_iter().enumerate() {
                let is_finite = corners.iter().all(|value| value.is_finite());
                prop_assert!(ids[index].is_some() == is_finite || !is_confident);
                prop_assert!(ids[index].is_none() || !ids[..index].contains(&ids[index]));
            }
        }
    }
}
