//! Descriptions of tracks: the models run on some frames of each, and their outputs accumulate.

use std::collections::BTreeMap;

use passant_video::Frame;

use super::Track;
use super::timeline::{BoxOrigin, TrackedBox, TrackedFrame};
use crate::evidence::PredictionAccumulator;
use crate::{Describer, Person};

/// The time between model runs on a track is this fraction of its duration so far, clamped to the
/// range below, in seconds. A later run changes the mean less than an earlier one.
const INTERVAL_FRACTION: f64 = 0.25;
const INTERVAL_RANGE: (f64, f64) = (0.29, 0.95);

struct TrackDescription {
    track: Track,
    accumulator: PredictionAccumulator,
    model_run_time: f64,
}

#[derive(Default)]
pub(super) struct TrackDescriptions {
    /// By the tracker's ID.
    active: BTreeMap<u64, TrackDescription>,
    /// The number of the latest track, as it is reported.
    last_number: u64,
}

impl TrackDescriptions {
    /// Describes the people of the next frame, from left to right.
    pub fn describe_frame(
        &mut self,
        describer: &Describer,
        TrackedFrame { frame, mut boxes }: TrackedFrame,
    ) -> (Frame, Vec<Person>) {
        let size = [frame.image.width() as f32, frame.image.height() as f32];
        boxes.iter_mut().for_each(|tracked| tracked.detection = tracked.detection.clipped(size));
        boxes.retain(|tracked| tracked.detection.body.or(tracked.detection.face).is_some());
        boxes.sort_by(|a, b| a.detection.corners()[0].total_cmp(&b.detection.corners()[0]));

        let due = boxes.iter().filter(|tracked| self.is_model_run_due(tracked, frame.time));
        let (ids, detections): (Vec<_>, Vec<_>) = due.map(|b| (b.id, b.detection)).unzip();
        let predictions =
            describer.run_models(&mut describer.crop_people(&frame.image, &detections));
        for (id, prediction) in ids.into_iter().zip(predictions) {
            let description = self.active.entry(id).or_insert_with(|| {
                self.last_number += 1;
                TrackDescription::new(self.last_number, &frame)
            });
            description.accumulator.add(&prediction);
            description.model_run_time = frame.time;
        }

        let update_track = |tracked: &TrackedBox| {
            let TrackDescription { track, accumulator, .. } =
                self.active.get_mut(&tracked.id).expect("the models run on every new track");
            (track.frames[1], track.times[1]) = (frame.index, frame.time);
            track.sightings += 1;
            let person = describer.build_person(&tracked.detection, accumulator);
            track.person = Person { track: track.person.track, ..person };
            track.person.clone()
        };
        let people = boxes.iter().map(update_track).collect();
        (frame, people)
    }

    /// Removes and returns the tracks for whose tracker ID `has_ended` is true.
    pub fn extract_tracks(&mut self, has_ended: impl Fn(u64) -> bool) -> Vec<Track> {
        let ended = self.active.extract_if(.., |&id, _| has_ended(id));
        let mut tracks: Vec<_> = ended.map(|(_, description)| description.track).collect();
        tracks.sort_by_key(|track| track.person.track);
        tracks
    }

    /// An interpolated box may show an occluder, so it is described only if its track has no
    /// description yet.
    fn is_model_run_due(&self, tracked: &TrackedBox, time: f64) -> bool {
        self.active.get(&tracked.id).is_none_or(|description| {
            let duration = time - description.track.times[0];
            let interval = (INTERVAL_FRACTION * duration).clamp(INTERVAL_RANGE.0, INTERVAL_RANGE.1);
            tracked.origin == BoxOrigin::Detected
                && (time - description.model_run_time).abs() >= interval
        })
    }
}

impl TrackDescription {
    fn new(number: u64, frame: &Frame) -> Self {
        let person = Person { track: Some(number), ..Person::default() };
        Self {
            track: Track { frames: [frame.index; 2], times: [frame.time; 2], sightings: 0, person },
            accumulator: PredictionAccumulator::default(),
            model_run_time: frame.time,
        }
    }
}
