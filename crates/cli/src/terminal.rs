//! Messages, progress bars and aligned text.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use indicatif::{ProgressBar, ProgressStyle};
use passant::video::get_public_name;
use passant_metrics::Scores;
use passant_nn::Measurement;

/// Prints a line on stderr, without credentials or control characters. A write error is ignored.
pub fn print_message(message: impl std::fmt::Display) {
    let lines: Vec<_> =
        redact_credentials(&message.to_string()).lines().map(escape_for_terminal).collect();
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

/// `text` with each URL among the program's arguments replaced by its public name. It covers the
/// messages that quote a misplaced argument, such as `--model URL`.
pub fn redact_credentials(text: &str) -> String {
    static REPLACEMENTS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let get_replacement = |argument: std::ffi::OsString| {
            let argument = argument.to_string_lossy();
            let flag_and_value = argument.split_once('=').filter(|_| argument.starts_with("--"));
            let value = flag_and_value.map_or(&*argument, |(_, value)| value);
            let public_name = get_public_name(value);
            (public_name != value).then(|| (value.to_owned(), public_name))
        };
        let mut replacements: Vec<_> = std::env::args_os().filter_map(get_replacement).collect();
        // One URL may be the start of another.
        replacements.sort_by_key(|(url, _)| std::cmp::Reverse(url.len()));
        replacements
    });
    REPLACEMENTS.iter().fold(text.into(), |text, (url, public_name)| text.replace(url, public_name))
}

/// After this call, Ctrl-C and SIGTERM set `flag`. A second signal ends the program immediately.
pub fn stop_on_signal(flag: Arc<AtomicBool>) -> Result<(), ctrlc::Error> {
    ctrlc::set_handler(move || {
        if flag.swap(true, Ordering::Relaxed) {
            std::process::exit(crate::failure::Exit::Interrupted as i32);
        }
    })
}

/// `text` with its control characters escaped, so that it cannot inject terminal escape sequences.
pub fn escape_for_terminal(text: &str) -> String {
    passant::output::escape_control_characters(text)
}

/// A bar with an ETA, drawn only when stderr is a terminal.
pub fn create_progress_bar(length: usize) -> ProgressBar {
    create_styled_bar(length, "{wide_bar} {pos}/{len} ETA {eta}")
}

pub fn create_styled_bar(length: usize, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    let bar = ProgressBar::new(length as u64).with_style(style.expect("the template is valid"));
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn format_scores(scores: &Scores) -> String {
    scores.iter().map(|(name, value)| format!("{name} {value:.2}")).collect::<Vec<_>>().join(", ")
}

/// Such as `PETA, test (7600 images)`.
pub fn format_scope(measurement: &Measurement) -> String {
    let Measurement { data, split, images, missing, .. } = measurement;
    let count = match missing {
        0 => format!("{images} images"),
        _ => format!("only {images} of {} images", images + missing),
    };
    let kind = if measurement.postprocessed { "" } else { ", raw outputs" };
    escape_for_terminal(&format!("{data}, {split} ({count}){kind}"))
}

pub fn format_measurement(measurement: &Measurement) -> String {
    match measurement.scores.is_empty() {
        true => format!("{}: no score can be measured", format_scope(measurement)),
        false => format!("{}: {}", format_scope(measurement), format_scores(&measurement.scores)),
    }
}

/// Writes rows with their columns aligned.
pub fn write_table(out: &mut impl Write, rows: &[Vec<String>]) -> std::io::Result<()> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|c| escape_for_terminal(c)).collect()).collect();
    let width = |i: usize| rows.iter().filter_map(|row| Some(row.get(i)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    for row in &rows {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
