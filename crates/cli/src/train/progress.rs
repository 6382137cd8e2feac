//! Training progress on stderr, and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{FormattedDuration, ProgressBar};
use passant_train::{Event, TrainingCallback};

use crate::terminal::{self, print_message};

/// The interval between progress lines where no bar can be drawn.
const LINE_INTERVAL: Duration = Duration::from_secs(60);

pub struct ProgressReporter {
    bar: ProgressBar,
    /// Whether to print progress. In a distributed job, only the main process does.
    is_enabled: bool,
    has_reported_teacher: bool,
    epochs: usize,
    first_step: u64,
    last_line_time: Instant,
    interrupted: Arc<AtomicBool>,
}

impl ProgressReporter {
    /// After this call, Ctrl-C and SIGTERM make the run save and stop. A second signal ends it
    /// immediately.
    pub fn new(is_enabled: bool) -> Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        terminal::stop_on_signal(interrupted.clone())?;
        Ok(Self {
            bar: ProgressBar::hidden(),
            is_enabled,
            has_reported_teacher: false,
            epochs: 0,
            first_step: 0,
            last_line_time: Instant::now(),
            interrupted,
        })
    }

    /// Estimated from this process's mean step time, which includes the pauses for validation.
    fn format_eta(&self) -> String {
        let (step, steps) = (self.bar.position(), self.bar.length().unwrap_or(0));
        let remaining_ratio =
            steps.saturating_sub(step) as f64 / (step - self.first_step).max(1) as f64;
        format!("ETA {}", FormattedDuration(self.bar.elapsed().mul_f64(remaining_ratio)))
    }

    fn print_line(&mut self, text: String) {
        self.last_line_time = Instant::now();
        self.bar.suspend(|| print_message(text));
    }
}

impl TrainingCallback for ProgressReporter {
    fn handle_event(&mut self, event: Event) {
        let epochs = self.epochs;
        match event {
            _ if !self.is_enabled => {}
            Event::TeacherProgress { completed, samples } => {
                if !std::mem::replace(&mut self.has_reported_teacher, true)
                    || self.last_line_time.elapsed() > LINE_INTERVAL
                {
                    self.print_line(format!(
                        "the teacher has processed {completed} of {samples} images"
                    ));
                }
            }
            Event::Started { completed, steps, epochs } => {
                if completed > 0 {
                    print_message(format_args!("resuming after step {completed} of {steps}"));
                }
                (self.epochs, self.first_step) = (epochs, completed as u64);
                self.bar = terminal::create_styled_bar(steps, "{wide_bar} {msg}")
                    .with_position(completed as u64);
            }
            Event::Step { step, epoch, loss } => {
                self.bar.set_position(step as u64);
                let steps = self.bar.length().unwrap_or(0);
                let text = format!(
                    "step {step}/{steps}, epoch {epoch}/{epochs}: loss {loss:.3}; {}",
                    self.format_eta()
                );
                if !self.bar.is_hidden() {
                    self.bar.set_message(text);
                } else if self.last_line_time.elapsed() > LINE_INTERVAL {
                    self.print_line(text);
                }
            }
            Event::Epoch { epoch, loss, scores, is_best } => {
                let best_suffix = if is_best { " (best)" } else { "" };
                let scores = match scores.is_empty() {
                    true => String::new(),
                    false => {
                        format!("raw validation {}{best_suffix}; ", terminal::format_scores(scores))
                    }
                };
                self.print_line(format!(
                    "epoch {epoch}/{epochs}: loss {loss:.3}; {scores}{}",
                    self.format_eta()
                ));
            }
        }
    }

    fn should_stop(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
