//! The `passant` command: flags, progress and printing. Results go to stdout and the rest to stderr.

mod bench;
mod data;
mod doctor;
mod eval;
mod explain;
mod export;
mod failure;
mod flags;
mod models;
mod outputs;
mod predict;
mod terminal;
mod train;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Describes the people in images: clothing, carried items, apparent age and gender.
#[derive(Parser)]
#[command(name = "passant", version)]
enum Command {
    /// Find and describe the people in images and video
    Predict(predict::Arguments),
    /// Train or fine-tune a model, or resume a run
    Train(train::Arguments),
    /// Score models on labelled data
    Eval(eval::Arguments),
    /// Draw a model's activation or attention maps for a crop
    Explain(explain::Arguments),
    /// Write a model as ONNX or TorchScript
    Export(export::Arguments),
    /// Time a model on this machine
    Bench(bench::Arguments),
    /// Inspect a data set
    #[command(subcommand)]
    Data(data::Command),
    /// Show the data, terms and scores of the built-in models, or of model files
    Models(models::Arguments),
    /// Show libtorch, the CPU's features and CUDA
    Doctor,
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

passant_sys::spin_briefly!();

fn main() {
    passant_sys::keep_freed_memory();
    let matches =
        Command::command().try_get_matches().unwrap_or_else(|error| exit_with_clap_error(&error));
    let result = match Command::from_arg_matches(&matches)
        .unwrap_or_else(|error| exit_with_clap_error(&error))
    {
        Command::Predict(arguments) => {
            predict::run(arguments, matches.subcommand().expect("a command was parsed").1)
        }
        Command::Train(arguments) => train::run(arguments),
        Command::Eval(arguments) => eval::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Data(command) => data::run(command),
        Command::Models(arguments) => models::run(arguments),
        Command::Completions { shell } => print_completions(shell),
        Command::Doctor => doctor::run(),
    };
    passant_sys::exit_without_cleanup(result.unwrap_or_else(failure::report_error) as u8)
}

/// clap quotes the arguments that it rejects, which may hold credentials.
fn exit_with_clap_error(error: &clap::Error) -> ! {
    let message = error.render().to_string();
    if terminal::redact_credentials(&message) == message {
        error.exit();
    }
    terminal::print_message(message);
    std::process::exit(error.exit_code())
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<failure::Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "passant", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(failure::Exit::Done)
}
