//! Seeded properties: no output path, however it is spelt, makes Passant alter an input file.

use std::os::unix::fs::symlink;

use passant::output::{OutputGuard, Overwrite};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{TestDirectory, read_crate_file};

const MODEL: &str = "run/model.safetensors";
const PREFIXES: &[&str] = &["", "./", "new/../", "in/sub/../../", "alias/../", "alias/sub/../../"];
/// Directories whose entries lead to the input files, and a new one.
const DIRECTORIES: &[&str] = &["in", "in/sub", "alias", "symbolic", "hard", "new"];
const FILES: &[&str] = &["a.png", "b", "index.html", "model"];

/// Inputs in `in`, to which `alias` links, and links to each of them in `symbolic` and `hard`.
fn create_linked_inputs() -> TestDirectory {
    let directory = TestDirectory::with_labelled_images(3);
    for (index, name) in ["in/a.png", "in/sub/a.png", "in/b"].into_iter().enumerate() {
        directory.write(name, directory.read(&format!("{index}.png")));
    }
    directory.write(MODEL, read_crate_file("tests/fixtures/format1/model.safetensors"));
    directory.write("in/index.html", "image,age\na.png,30\n");
    symlink("in", directory.path("alias")).unwrap();
    for parent in ["symbolic", "hard"] {
        std::fs::create_dir(directory.path(parent)).unwrap();
    }
    for (name, target) in [
        ("a.png", "in/a.png"),
        ("a-attention-1.png", "in/a.png"),
        ("b", "in/b"),
        ("index.html", "in/index.html"),
        ("model", MODEL),
    ] {
        let target = directory.path(target);
        symlink(&target, directory.path(&format!("symbolic/{name}"))).unwrap();
        std::fs::hard_link(&target, directory.path(&format!("hard/{name}"))).unwrap();
    }
    directory
}

fn create_runner(case_count: u32, seed: u64) -> TestRunner {
    TestRunner::new(Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 8,
        ..Config::default()
    })
}

fn generate_directory() -> impl Strategy<Value = String> {
    (select(PREFIXES), select(DIRECTORIES)).prop_map(|(prefix, name)| format!("{prefix}{name}"))
}

/// Runs `write` in a new directory. It must alter none of `inputs` and, unless `is_forced`, no file.
fn check_files_survive(
    inputs: &[&str],
    is_forced: bool,
    write: impl FnOnce(&TestDirectory),
) -> Result<(), TestCaseError> {
    let directory = create_linked_inputs();
    let read_inputs = || inputs.iter().map(|name| directory.read(name)).collect::<Vec<_>>();
    let (files, input_contents) = (directory.read_all_files(), read_inputs());
    write(&directory);
    prop_assert!(input_contents == read_inputs(), "an input was altered");
    let actual_files = directory.read_all_files();
    let is_unchanged = |(path, contents)| actual_files.get(path) == Some(contents);
    prop_assert!(is_forced || files.iter().all(is_unchanged), "a file was altered");
    Ok(())
}

#[test]
fn no_path_that_the_guard_accepts_alters_an_input_file() {
    let generate_file = || {
        (generate_directory(), select(FILES)).prop_map(|(parent, name)| format!("{parent}/{name}"))
    };
    let input_names = &["in/a.png", "alias/b", "symbolic/model", "hard/index.html"][..];
    let strategy = (select(input_names), generate_file(), any::<bool>());
    let result = create_runner(100, 1).run(&strategy, |(input, output, is_forced)| {
        check_files_survive(&[input], is_forced, |directory| {
            let overwrite = if is_forced { Overwrite::Any } else { Overwrite::Owned };
            let mut guard = OutputGuard::new([directory.path(input)], overwrite);
            if let Ok(file) = guard.reserve_file(&directory.path(&output)) {
                file.write(b"output").unwrap();
            }
        })
    });
    result.unwrap();
}

#[test]
fn no_arguments_make_a_command_alter_an_input_file() {
    // Each command, where `{}` is a directory, and the files that it reads.
    let commands: [(&str, &[&str]); _] = [
        ("predict --crop face --model run in --out {}/b", &["in/b"]),
        ("predict --crop face --model run in/b --out {}/model", &[MODEL]),
        ("predict --crop face --model run in --annotate {}", &["in/a.png", "in/sub/a.png"]),
        ("predict symbolic/b --summary {}/b", &["symbolic/b"]),
        ("explain --model run in/a.png --out {}", &["in/a.png"]),
        ("export --format onnx --model run --out {}/model", &[MODEL]),
        ("eval --model run --data in/index.html --report {}", &["in/index.html", "in/a.png"]),
    ];
    for (seed, (command, inputs)) in (0..).zip(commands) {
        let strategy = (generate_directory(), prop::bool::weighted(0.8));
        let result = create_runner(3, seed).run(&strategy, |(output_directory, is_forced)| {
            let force = if is_forced { " --force" } else { "" };
            check_files_survive(inputs, is_forced, |directory| {
                let outcome = directory.run(&(command.replace("{}", &output_directory) + force));
                let is_refused = outcome.code == Some(2)
                    && ["is an input", "not written"].iter().any(|text| outcome.err.contains(text));
                assert!(outcome.code == Some(0) || is_refused, "{}", outcome.err);
            })
        });
        result.unwrap_or_else(|error| panic!("{command}: {error}"));
    }
}
