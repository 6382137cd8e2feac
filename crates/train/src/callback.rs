//! Progress events and stop requests.

use passant_metrics::Scores;

/// A progress event of a run. Steps and epochs count from 1.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are named by their meaning")]
pub enum Event<'a> {
    /// The teacher has been run on `completed` of `samples` samples. This precedes `Started`.
    TeacherProgress { completed: usize, samples: usize },
    /// `completed` of `steps` steps were run before this process started.
    Started { completed: usize, steps: usize, epochs: usize },
    /// `loss` is the mean over this epoch so far.
    Step { step: usize, epoch: usize, loss: f64 },
    /// An epoch ended. It has no `scores` if it trained on the validation samples.
    Epoch { epoch: usize, loss: f64, scores: &'a Scores, is_best: bool },
}

/// Receives the events of a run, and may stop it.
pub trait TrainingCallback {
    /// Called for each [`Event`].
    fn handle_event(&mut self, event: Event);

    /// Called after each step. If true, the run saves a checkpoint and returns.
    fn should_stop(&self) -> bool {
        false
    }
}

impl<F: FnMut(Event)> TrainingCallback for F {
    fn handle_event(&mut self, event: Event) {
        self(event);
    }
}
