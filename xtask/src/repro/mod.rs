//! `cargo xtask repro`: trains and scores the rows of the papers' tables.

mod experiments;
mod report;
mod smoke;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use indicatif::HumanDuration;

use crate::MODEL_FILE;
use experiments::{Budget, Experiment, Job, list_targets};
use report::{Outcome, RowResult};

#[derive(clap::Args)]
pub struct Arguments {
    /// One table, whose data is fetched if it can be [default: all whose data is available]
    #[arg(value_parser = PossibleValuesParser::new(list_targets().into_iter().map(|name| &*name.leak())))]
    target: Option<String>,
    #[arg(long, default_value = "cpu")]
    budget: Budget,
    /// The parent of the budget's directory, which holds the runs, tables and plots. Runs in it are
    /// resumed
    #[arg(long, default_value = "runs/repro")]
    out: PathBuf,
    /// The directory that holds all data sets
    #[arg(long, env = "PASSANT_DATA")]
    root: Option<PathBuf>,
    /// Only print the estimated duration
    #[arg(long)]
    estimate: bool,
    /// The program to run [default: build it]
    #[arg(long)]
    passant: Option<PathBuf>,
}

struct ExperimentRunner {
    passant: PathBuf,
    root: PathBuf,
    directory: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { target, budget, out, root, estimate, passant } = arguments;
    let directory = out.join(budget.to_possible_value().expect("none is hidden").get_name());
    let root = match budget {
        Budget::Smoke => {
            smoke::generate_datasets(&directory.join("data")).map(|()| directory.join("data"))?
        }
        _ => root.context("set PASSANT_DATA, or --root, to the directory for data sets")?,
    };
    let mut tables = Vec::new();
    for name in target.clone().map_or_else(list_targets, |target| vec![target]) {
        let experiment = Experiment::read(&name)?;
        let jobs: Result<Vec<_>> =
            experiment.rows.iter().map(|row| experiment.build_job(row, budget)).collect();
        tables.push((name, jobs?, experiment));
    }
    std::fs::create_dir_all(&directory).with_context(|| directory.display().to_string())?;
    let runner = ExperimentRunner {
        passant: passant.map_or_else(crate::build_passant, Ok)?,
        root,
        directory,
    };

    let jobs = || tables.iter().flat_map(|table| &table.1);
    let (mut sets, mut runs) = (BTreeMap::new(), BTreeMap::new());
    for set in jobs().flat_map(Job::sets) {
        sets.entry(set).or_insert_with(|| {
            crate::data::require_dataset(set, &runner.root, target.is_some() && !estimate)
        });
    }
    let find_data_error =
        |job: &Job| job.sets().into_iter().find_map(|set| sets[set].as_ref().err());
    for job in jobs().filter(|job| find_data_error(job).is_none()) {
        runs.entry(job.get_directory_name()).or_insert_with(|| runner.estimate_seconds(job));
    }
    let seconds: Vec<_> = runs.values().flatten().flatten().collect();
    let total = HumanDuration(std::time::Duration::from_secs(seconds.iter().copied().sum()));
    eprintln!(
        "{} runs are left: about {total} of training steps, and then loading and scoring",
        seconds.len()
    );
    let find_blocking_error = |job: &Job| {
        find_data_error(job)
            .or_else(|| runs[&job.get_directory_name()].as_ref().err())
            .map(|error| format!("{error:#}"))
    };

    let mut failure_count = 0;
    for (name, jobs, experiment) in &tables {
        let mut outcomes = Vec::new();
        for (job, row) in jobs.iter().zip(&experiment.rows) {
            eprintln!(
                "{name}, {}: {}",
                row.name,
                find_blocking_error(job).unwrap_or(job.get_directory_name())
            );
            if !estimate {
                let outcome = find_blocking_error(job)
                    .map_or_else(|| runner.train_and_evaluate(job), |cause| Ok(Err(cause)))?;
                failure_count +=
                    usize::from(outcome.is_err() && find_blocking_error(job).is_none());
                outcomes.push(outcome);
            }
        }
        if !estimate {
            println!(
                "{}",
                report::write_report(&runner.directory, name, experiment, budget, &outcomes)?
            );
        }
    }
    ensure!(failure_count == 0, "{failure_count} rows failed");
    ensure!(jobs().any(|job| find_blocking_error(job).is_none()), "no row can be run");
    eprintln!("the runs, tables and plots are in {}", runner.directory.display());
    Ok(())
}

/// Returns the stdout of `command`. If it fails, the error is the last line of its stderr.
fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command.output().context("could not start passant")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        stderr.lines().last().unwrap_or("passant failed").trim_start_matches("error: ")
    );
    Ok(String::from_utf8(output.stdout)?)
}

impl ExperimentRunner {
    fn build_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.passant);
        command.arg(subcommand).env("PASSANT_DATA", &self.root);
        command
    }

    /// The command that trains `job`, or `None` if the run is finished.
    fn build_train_command(&self, job: &Job, run: &Path) -> Result<Option<Command>> {
        if run.join(MODEL_FILE).exists() {
            return Ok(None);
        }
        std::fs::create_dir_all(run)?;
        std::fs::write(run.join("config.toml"), job.config.to_string())?;
        let mut command = self.build_command("train");
        command.arg(run.join("config.toml")).arg("--out").arg(run);
        Ok(Some(command))
    }

    /// The estimated seconds of the whole run, or `None` if it is finished.
    fn estimate_seconds(&self, job: &Job) -> Result<Option<u64>> {
        let Some(mut command) =
            self.build_train_command(job, &self.directory.join(job.get_directory_name()))?
        else {
            return Ok(None);
        };
        Ok(Some(capture_stdout(command.arg("--estimate"))?.trim().parse()?))
    }

    /// Finishes training `job`, and scores it. An interrupted run is an error, so that no further
    /// job starts.
    fn train_and_evaluate(&self, job: &Job) -> Result<Outcome> {
        let run = self.directory.join(job.get_directory_name());
        if let Some(mut command) = self.build_train_command(job, &run)? {
            match command.stdout(Stdio::null()).status()?.code() {
                Some(0) => {}
                Some(130) | None => bail!("stopped: run the same command to resume"),
                Some(code) => return Ok(Err(format!("training ended with the exit code {code}"))),
            }
        }
        let mut command = self.build_command("eval");
        command
            .args(["--format=json", "--allow-missing", "--raw", "--thresholds=balanced", "--model"])
            .arg(&run);
        command.arg("--data").arg(self.root.join(job.sets()[1]));
        for (flag, value) in job.test.iter().filter(|(key, _)| *key != "path") {
            command.arg(format!("--{flag}={}", value.as_str().unwrap_or_default()));
        }
        let scored = capture_stdout(&mut command).and_then(|line| {
            let log = std::fs::read_to_string(run.join("log.jsonl"))?;
            let log = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
            Ok(RowResult { test: serde_json::from_str(&line)?, log })
        });
        Ok(scored.map_err(|error| format!("{error:#}")))
    }
}
