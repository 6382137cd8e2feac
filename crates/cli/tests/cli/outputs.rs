//! No command loses a file: output paths are checked first, and files are whole or absent.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Outcome, TINY, TestDirectory};

const NOT_OWNED: &str = "was not written by Passant";
const IS_INPUT: &str = "is an input";

impl TestDirectory {
    /// The contents of every regular file, hidden ones included, by relative path.
    pub(crate) fn read_all_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut directories) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(directory) = directories.pop() {
            for entry in directory.read_dir().unwrap().map(Result::unwrap) {
                let (path, file_type) = (entry.path(), entry.file_type().unwrap());
                // The stamps of a file system without extended attributes.
                if file_type.is_dir() && entry.file_name() != ".passant" {
                    directories.push(path);
                } else if file_type.is_file() {
                    let contents = std::fs::read(&path).unwrap();
                    files.insert(path.strip_prefix(self.path("")).unwrap().into(), contents);
                }
            }
        }
        files
    }

    /// Runs `line` with writes past `block_count` blocks of 512 bytes failing, as on a full disk.
    pub(crate) fn run_with_file_size_limit(&self, line: &str, block_count: u32) -> Outcome {
        let script = format!("trap '' XFSZ; ulimit -f {block_count}; exec \"$0\" \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_passant")]);
        self.prepare(command, line).output().unwrap().into()
    }

    /// Asserts that `line` is a usage error with `message`, and changes no file.
    #[track_caller]
    pub(crate) fn assert_refused(&self, line: &str, message: &str) {
        let files = self.read_all_files();
        assert_eq!(self.run(line).assert_exit_code(2).assert_stderr_contains(message).out, "");
        assert!(files == self.read_all_files(), "`{line}` changed a file");
    }
}

#[test]
fn annotations_never_replace_another_original() {
    let directory = TestDirectory::with_labelled_images(2);
    for (index, name) in [(0, "ph"), (1, "ph/best"), (0, "day1"), (1, "day2")] {
        directory.write(&format!("{name}/a.png"), directory.read(&format!("{index}.png")));
    }
    directory.write("ph/0.png", directory.read("0.png"));
    directory.assert_refused("predict ph --annotate ph/best", IS_INPUT);
    directory.assert_refused("predict ph --annotate ph/best --force", IS_INPUT);
    directory.assert_refused("predict day1 --annotate day2", NOT_OWNED);
    directory.assert_refused("predict day1 --annotate absent/../day2", NOT_OWNED);
    directory.assert_refused("predict day1 --annotate 0.png", "cannot write");

    directory.run("predict --crop face day1 --annotate day2 --force").assert_exit_code(0);
    assert_ne!(directory.read("day2/a.png"), directory.read("1.png"));
    directory.run("predict --crop face day1 day1 --annotate day2").assert_exit_code(0);
}

#[test]
fn results_never_replace_a_users_video_or_table() {
    let directory = TestDirectory::with_labelled_images(1);
    directory.write("a.ts", [0x47; 564]);
    directory.write("b.ts", [0x47; 564]);
    directory.write("new.csv.partial", "someone's download");
    for (line, message) in [
        ("predict --summary a.ts b.ts", NOT_OWNED),
        ("predict 0.png --summary ages.csv", NOT_OWNED),
        ("predict 0.png --out ages.csv", NOT_OWNED),
        ("predict 0.png --out new.csv", NOT_OWNED),
        ("predict --summary absent.mp4 0.png", "named like an image or a video"),
        ("predict 0.png --out same.csv --summary ./same.csv", "two outputs"),
        ("predict 0.png --out same --annotate same", "two outputs"),
        ("predict 0.png --out . --force", "give the name of a file"),
    ] {
        directory.assert_refused(line, message);
    }
}

#[test]
fn an_output_is_replaced_until_the_user_edits_it() {
    let directory = TestDirectory::with_labelled_images(2);
    let line = "predict --crop face 1.png --out results.csv";
    // An empty file, as from mktemp, holds nothing to lose.
    directory.write("results.csv", "");
    std::fs::set_permissions(directory.path("results.csv"), PermissionsExt::from_mode(0o600))
        .unwrap();
    directory.run("predict --crop face 0.png --out results.csv").assert_exit_code(0);
    assert_eq!(directory.run(line).assert_exit_code(0).out, "");
    let results = directory.text("results.csv");
    assert_eq!(results, directory.run("predict --crop face 1.png --format csv").out);
    assert_eq!(directory.path("results.csv").metadata().unwrap().permissions().mode() & 0o77, 0);

    directory.write("results.csv", results.replace("1.png", "2.png"));
    directory.assert_refused(line, "has been changed since");
    directory.run(&format!("{line} --force")).assert_exit_code(0);
    assert_eq!(directory.text("results.csv"), results);
    assert_eq!(directory.read_all_files().len(), 5, "temporary files remain");
}

#[test]
fn force_spares_the_inputs_behind_links_and_the_target_of_a_link() {
    let directory = TestDirectory::with_labelled_images(1);
    symlink("0.png", directory.path("symbolic.jsonl")).unwrap();
    std::fs::hard_link(directory.path("0.png"), directory.path("hard.jsonl")).unwrap();
    for name in ["symbolic.jsonl", "hard.jsonl"] {
        directory
            .assert_refused(&format!("predict --crop face 0.png --out {name} --force"), IS_INPUT);
    }
    let mut command = directory.command("predict --crop face - --out hard.jsonl --force");
    let output = command.stdin(std::fs::File::open(directory.path("0.png")).unwrap()).output();
    Outcome::from(output.unwrap()).assert_exit_code(2).assert_stderr_contains(IS_INPUT);

    let ages = directory.read("ages.csv");
    symlink("ages.csv", directory.path("link.csv")).unwrap();
    directory.run("predict --crop face 0.png --out link.csv --force").assert_exit_code(0);
    assert_eq!(directory.read("ages.csv"), ages);
    symlink("scratch/results.jsonl", directory.path("new.jsonl")).unwrap();
    directory.run("predict --crop face 0.png --out new.jsonl").assert_exit_code(0);
    assert!(directory.text("scratch/results.jsonl").contains("0.png"));
}

#[test]
fn earlier_results_survive_a_failed_run() {
    let directory = TestDirectory::with_video();
    directory.run("predict walk.mp4 --summary tracks.jsonl --out all.jsonl").assert_exit_code(0);
    let files = directory.read_all_files();
    assert!(directory.text("tracks.jsonl").contains("sightings"));
    for outputs in ["--summary tracks.jsonl", "--summary tracks.jsonl --out all.jsonl"] {
        let outcome = directory.run(&format!("predict typo.mp4 {outputs}"));
        outcome.assert_exit_code(1).assert_stderr_contains("tracks.jsonl is unchanged");
        assert!(files == directory.read_all_files());
    }
    let outcome = directory.run("predict typo.mp4 person.jpg --out all.jsonl");
    outcome.assert_exit_code(1).assert_stderr_contains("all.jsonl.previous");
    assert_eq!(directory.read("all.jsonl.previous"), files[Path::new("all.jsonl")]);
    assert_eq!(directory.text("all.jsonl").lines().count(), 2);

    directory.write("all.jsonl.previous", "the user's edit");
    directory.run("predict --crop face typo.jpg person.jpg --out all.jsonl").assert_exit_code(1);
    assert_eq!(directory.text("all.jsonl.previous"), "the user's edit");
    assert!(directory.text("all.jsonl.previous.1").contains("typo.mp4"));
}

#[test]
fn a_full_disk_leaves_no_truncated_file_and_the_results_are_printed() {
    let directory = TestDirectory::with_video();
    let line = "predict person.jpg walk.mp4 --annotate out --summary tracks.jsonl";
    let files = directory.read_all_files();
    let outcome = directory.run_with_file_size_limit(line, 1).assert_exit_code(1);
    assert!(files == directory.read_all_files());
    let outcome = ["out/person.jpg", "out/walk.mp4", "tracks.jsonl"]
        .into_iter()
        .fold(outcome, |outcome, name| outcome.assert_stderr_contains(&format!("write {name}")));
    assert_eq!(outcome.out, directory.run(line).assert_exit_code(0).out);

    let files = directory.read_all_files();
    assert_eq!(directory.run_with_file_size_limit(line, 0).assert_exit_code(1).out, outcome.out);
    assert!(files == directory.read_all_files());
}

#[test]
fn a_csv_summary_and_mot_rows_hold_the_tracks_of_the_json() {
    let directory = TestDirectory::with_video();
    let frames =
        directory.run("predict walk.mp4 --summary /dev/stdout").assert_exit_code(0).lines();
    let (tracks, frames): (Vec<_>, Vec<_>) =
        frames.into_iter().partition(|line| line["sightings"].is_number());
    let outcome = directory.run("predict walk.mp4 --summary tracks.csv --format mot");
    let mot_rows = outcome.assert_exit_code(0).out;

    let mut reader = csv::Reader::from_path(directory.path("tracks.csv")).unwrap();
    let rows: Vec<BTreeMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
    assert_eq!((rows.len(), tracks.len()), (1, 1));
    assert_eq!([&rows[0]["source"], &rows[0]["track"]], ["walk.mp4", "1"]);
    assert_eq!(rows[0]["last_frame"], tracks[0]["frames"][1].to_string());
    assert_eq!(rows[0]["age"].parse(), Ok(crate::number(&tracks[0]["age"]["years"])));
    assert_eq!(rows[0]["hat"].parse(), Ok(crate::number(&tracks[0]["attributes"]["hat"])));

    let [x0, y0, x1, y1] = [0, 1, 2, 3].map(|i| crate::number(&frames[0]["people"][0]["box"][i]));
    let expected = format!("1,1,{},{},{},{},", x0 + 1.0, y0 + 1.0, x1 - x0, y1 - y0);
    assert!(mot_rows.starts_with(&expected), "{mot_rows}");
    assert_eq!(mot_rows.lines().count(), frames.len());
    directory.assert_refused("predict walk.mp4 walk.mp4 --format mot", "one video");
}

#[test]
fn export_explain_eval_and_train_replace_only_their_own_files() {
    let directory = TestDirectory::with_labelled_images(8);
    directory.write("run.toml", format!("{TINY}[recipe]\nepochs = 1\n"));
    for (line, path) in [
        ("train run.toml --out run", "run/log.jsonl"),
        ("export --model run --out model.onnx", "model.onnx"),
        ("explain --model run --out maps 0.png", "maps/0-attention-1.png"),
        ("eval --model run --data ages.csv --report site", "site/index.html"),
    ] {
        directory.write(path, "the user's file");
        directory.assert_refused(line, NOT_OWNED);
        directory.run(&format!("{line} --force")).assert_exit_code(0);
        assert_ne!(directory.read(path), b"the user's file");
        if !line.starts_with("train") {
            directory.run(line).assert_exit_code(0);
        }
    }
    directory.write("next/best.safetensors", directory.read("run/model.safetensors"));
    directory.assert_refused("train run.toml --out next", NOT_OWNED);
    let line = "train --data ages.csv --init next/best.safetensors --out next --force";
    directory.assert_refused(line, IS_INPUT);
}
