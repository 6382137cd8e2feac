//! From the frames of one video to tracked and described people.
//!
//! `schedule` selects key frames, `search` runs the detector on them, `timeline` links the
//! detections and fills in the other frames, and `description` runs the attribute and age models.

mod boxes;
mod confirmation;
mod description;
mod schedule;
mod search;
#[cfg(test)]
mod tests;
mod timeline;

use passant_video::Frame;
use serde::Serialize;

use crate::{Describer, Person};
use description::TrackDescriptions;
use schedule::{Scheduler, Segment};
use timeline::{MAX_BUFFERED_BYTES, Timeline, TrackedFrame};

/// The summary of one track.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Track {
    /// The first and the last frame in which it is reported.
    pub frames: [u64; 2],
    /// Their times, in seconds.
    pub times: [f64; 2],
    /// The number of frames in which it is reported.
    pub sightings: u64,
    /// The description from the whole track, with its number and its last boxes.
    #[serde(flatten)]
    pub person: Person,
}

/// Describes one video. Frames come out in order, up to about a second after they go in, so that a
/// flicker of the detector never becomes a track and a short occlusion leaves no gap in one.
///
/// ```no_run
/// use passant::{Clip, Describer, Device, video};
///
/// let describer = Describer::builtin(Device::Cpu)?;
/// let mut clip = Clip::new(&describer);
/// for frame in video::Frames::open(video::Source::File("walk.mp4".into()), Default::default())? {
///     clip.push(frame?).iter().for_each(|(frame, people)| println!("{}: {}", frame.time, people.len()));
/// }
/// let (_last_frames, tracks) = clip.finish();
/// println!("{} tracks", tracks.len());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Clip<'a> {
    describer: &'a Describer,
    batch_size: usize,
    scheduler: Scheduler,
    /// The segments whose key frames have not been searched yet.
    batch: Vec<Segment>,
    timeline: Timeline,
    descriptions: TrackDescriptions,
    ended_tracks: Vec<Track>,
}

impl<'a> Clip<'a> {
    /// A video before its first frame.
    pub fn new(describer: &'a Describer) -> Self {
        Self {
            describer,
            batch_size: 1,
            scheduler: Scheduler::default(),
            batch: Vec::new(),
            timeline: Timeline::new(describer.detection_options.confidence.unwrap_or(0.0)),
            descriptions: TrackDescriptions::default(),
            ended_tracks: Vec::new(),
        }
    }

    /// Searches `batch_size` key frames at a time, each on its own thread. That is faster than the
    /// default of 1, and delays the frames by up to as many key frames. The results are the same.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Takes the next frame, and returns the frames whose results are now final.
    pub fn push(&mut self, frame: Frame) -> Vec<(Frame, Vec<Person>)> {
        self.batch.extend(self.scheduler.push(frame));
        let Some(last) = self.batch.last() else { return Vec::new() };
        // Only searches of one kind run side by side, since the other kind takes a different time.
        let count = self.batch.iter().filter(|s| s.fine_search == last.fine_search).count();
        let byte_count: usize = self.batch.iter().map(Segment::count_bytes).sum();
        if count < self.batch_size && byte_count < MAX_BUFFERED_BYTES / 2 {
            return Vec::new();
        }
        self.process_batch()
    }

    /// Removes and returns the tracks that have ended, which bounds memory in a long video.
    pub fn take_tracks(&mut self) -> Vec<Track> {
        std::mem::take(&mut self.ended_tracks)
    }

    /// The remaining frames, and all the tracks that have not been taken.
    pub fn finish(mut self) -> (Vec<(Frame, Vec<Person>)>, Vec<Track>) {
        self.batch.extend(self.scheduler.finish_shot());
        let mut results = self.process_batch();
        let frames = self.timeline.finish_shot();
        results.extend(self.describe_frames(frames));
        (results, self.ended_tracks)
    }

    fn process_batch(&mut self) -> Vec<(Frame, Vec<Person>)> {
        let batch = std::mem::take(&mut self.batch);
        let all_candidates = search::search_key_frames(self.describer, &batch);
        let mut results = Vec::new();
        for (segment, candidates) in batch.into_iter().zip(all_candidates) {
            if segment.follows_cut {
                let frames = self.timeline.finish_shot();
                results.extend(self.describe_frames(frames));
            }
            let predictions = self.timeline.predict_boxes(segment.key_frame.time);
            let candidates =
                search::complete_search(self.describer, &segment, candidates, predictions);
            self.timeline.add_segment(segment.skipped, segment.key_frame, &candidates);
            let frames = self.timeline.release_frames();
            results.extend(self.describe_frames(frames));
        }
        results
    }

    fn describe_frames(&mut self, mut frames: Vec<TrackedFrame>) -> Vec<(Frame, Vec<Person>)> {
        search::verify_extrapolated_boxes(self.describer, &mut frames);
        let describe = |frame| self.descriptions.describe_frame(self.describer, frame);
        let results = frames.into_iter().map(describe).collect();
        let ended = self.descriptions.extract_tracks(|id| !self.timeline.contains_track(id));
        self.ended_tracks.extend(ended);
        results
    }
}
