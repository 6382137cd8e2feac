//! `predict --out` after an interruption, a kill and a full disk.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Outcome, TestDirectory, send_signal};

const TIMEOUT: Duration = Duration::from_secs(120);

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition was not met in {TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl TestDirectory {
    fn count_lines_with(&self, name: &str, text: &str) -> usize {
        let contents = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        contents.lines().filter(|line| line.contains(text)).count()
    }

    /// Runs `line`, and sends `signal` once `partial_name` has a line with `text`. An
    /// idle named pipe at `last.jpg` keeps the job from finishing first.
    fn interrupt(&self, line: &str, partial_name: &str, text: &str, signal: &str) -> Outcome {
        let last_input = self.read("last.jpg");
        std::fs::remove_file(self.path("last.jpg")).unwrap();
        assert!(Command::new("mkfifo").arg(self.path("last.jpg")).status().unwrap().success());
        let is_resuming = self.path(partial_name).exists();
        let stderr = std::fs::File::create(self.path("stderr.txt")).unwrap();
        let mut child = self.command(line).stderr(stderr).spawn().unwrap();
        // Until then, the lines may be those of the earlier run.
        wait_until(|| !is_resuming || self.count_lines_with("stderr.txt", "resuming after") > 0);
        wait_until(|| self.count_lines_with(partial_name, text) > 0);
        send_signal(&child, signal);
        let code = child.wait().unwrap().code();
        let outcome = Outcome { code, out: String::new(), err: self.text("stderr.txt") };
        std::fs::remove_file(self.path("last.jpg")).unwrap();
        self.write("last.jpg", last_input);
        outcome
    }
}

#[test]
fn an_interrupted_and_killed_job_ends_with_the_files_of_an_uninterrupted_one() {
    for extension in ["jsonl", "csv"] {
        let directory = TestDirectory::with_video();
        directory.write("again.mp4", directory.read("walk.mp4"));
        directory.write("last.jpg", directory.read("person.jpg"));
        let get_line = |name: &str| {
            format!(
                "predict absent.jpg person.jpg walk.mp4 again.mp4 last.jpg --annotate {name} \
                 --out {name}/all.{extension} --summary {name}/tracks.{extension}"
            )
        };
        directory.run(&get_line("expected")).assert_exit_code(1);

        let (line, partial_name) = (get_line("actual"), format!("actual/all.{extension}.partial"));
        let outcome = directory.interrupt(&line, &partial_name, "walk.mp4", "INT");
        outcome.assert_exit_code(130).assert_stderr_contains("run the same command to resume");
        assert!(!directory.path(&format!("actual/all.{extension}")).exists());
        let outcome = directory.interrupt(&line, &partial_name, "again.mp4", "KILL");
        assert_eq!(outcome.assert_stderr_contains("resuming after").code, None);
        // The error of the first run still decides the exit code.
        let outcome = directory.run(&line).assert_exit_code(1).assert_stderr_contains("resuming");
        assert!(!outcome.err.contains("absent.jpg"), "{}", outcome.err);

        let files = directory.read_all_files();
        let [expected, actual] = ["expected", "actual"].map(|name| {
            let files = files
                .iter()
                .filter_map(|(path, bytes)| Some((path.strip_prefix(name).ok()?, bytes)));
            files.collect::<Vec<_>>()
        });
        assert_eq!(expected.len(), 6);
        assert!(expected == actual, "{:?}", files.keys());
    }
}

#[test]
fn a_job_resumes_after_a_full_disk_but_not_with_other_inputs_or_settings() {
    let directory = TestDirectory::with_labelled_images(12);
    directory.write("model", crate::read_crate_file("tests/fixtures/format1/model.safetensors"));
    let names: Vec<_> = (0..12).map(|index| format!("{index}.png")).collect();
    let command = format!("predict --crop face --model model {}", names.join(" "));
    let line = format!("{command} --out all.jsonl");
    let outcome = directory.run_with_file_size_limit(&line, 3);
    outcome.assert_exit_code(1).assert_stderr_contains("cannot write all.jsonl");
    let (expected, partial) = (directory.run(&command).out, directory.text("all.jsonl.partial"));
    assert!(partial.ends_with('\n') && expected.starts_with(&partial) && partial != expected);

    directory.assert_refused(&format!("{line} --format csv"), "`format` is \"jsonl\", not \"csv\"");
    directory.assert_refused(&line.replace("--model model ", ""), "its `model`");
    directory.assert_refused(&line.replace(" 1.png", ""), "inputs");
    directory.write("all.jsonl.partial", partial.replace("0.png", "9.png"));
    directory.assert_refused(&line, "has been changed since");
    // A kill can leave half a line after the checkpoint.
    directory.write("all.jsonl.partial", partial + "{\"source\":");
    directory.run(&line).assert_exit_code(0).assert_stderr_contains("resuming after");
    assert_eq!(directory.text("all.jsonl"), expected);

    directory.run_with_file_size_limit(&line, 3).assert_exit_code(1);
    assert_eq!(directory.text("all.jsonl"), expected);
    directory.write("0.png", directory.read("1.png"));
    directory.assert_refused(&line, "inputs");
    directory.run(&format!("{line} --force")).assert_exit_code(0);
    assert_eq!(directory.text("all.jsonl"), directory.run(&command).out);
}

#[test]
fn the_results_of_a_pipe_outlive_a_kill_and_are_completed_by_ctrl_c() {
    let directory = TestDirectory::with_video();
    let line = "predict --crop face - --out all.jsonl";
    let start_job = || {
        let mut command = directory.command(line);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(&directory.read("person.jpg").repeat(3)).unwrap();
        (child, pipe)
    };
    let has_results = || directory.count_lines_with("all.jsonl.partial", "people") > 0;
    let (mut child, _pipe) = start_job();
    wait_until(has_results);
    let second_job = directory.run("predict --crop face person.jpg --out all.jsonl");
    second_job.assert_exit_code(2).assert_stderr_contains("another process");
    child.kill().unwrap();
    child.wait().unwrap();
    let killed_results = directory.read("all.jsonl.partial");

    let (mut child, _pipe) = start_job();
    wait_until(|| directory.path("all.jsonl.partial.1").exists() && has_results());
    send_signal(&child, "INT");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(directory.read("all.jsonl.partial.1"), killed_results);
    assert_eq!(directory.count_lines_with("all.jsonl", "\"frame\":0"), 1);
}
