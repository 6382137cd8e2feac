//! From errors to exit codes.

use std::io::ErrorKind;

use passant::output::OutputError;

use crate::terminal::print_message;

/// The exit code.
pub enum Exit {
    Done = 0,
    Failed = 1,
    UsageError = 2,
    Interrupted = 130,
}

/// The arguments are invalid, and no work was started: exit code 2.
#[derive(Debug)]
struct UsageError(anyhow::Error);

impl std::fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for UsageError {}

/// For `map_err` on everything that is checked before the work starts.
pub fn to_usage_error(error: impl Into<anyhow::Error>) -> anyhow::Error {
    UsageError(error.into()).into()
}

/// Prints `error`, unless it only says that the reader of the results has closed its pipe.
pub fn report_error(error: anyhow::Error) -> Exit {
    let io_error = match error.downcast_ref() {
        Some(OutputError::Io { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<std::io::Error>(),
    };
    if io_error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    print_message(format_args!("error: {error:#}"));
    if error.is::<UsageError>() { Exit::UsageError } else { Exit::Failed }
}
