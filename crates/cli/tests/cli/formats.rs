//! Files that earlier versions saved. These fixtures are never made again: a change that fails
//! here needs a new format version, with a migration.
//!
//! In `format1`, `best` and `checkpoint` are from an interrupted run of `run.toml`, and `model` is
//! what that run ended with. Each `.header` is a model file or checkpoint without its tensor data.

use crate::{TestDirectory, number, read_crate_file};

fn read_fixture(name: &str) -> Vec<u8> {
    read_crate_file(&format!("tests/fixtures/format1/{name}"))
}

/// The safetensors header in the fixture `name`, with zeros for every tensor.
fn expand_header(name: &str) -> Vec<u8> {
    let mut file = read_fixture(name);
    let header: serde_json::Value = serde_json::from_slice(&file[8..]).unwrap();
    let entries = header.as_object().unwrap().values();
    let data_length =
        entries.filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max().unwrap();
    file.resize(file.len() + data_length as usize, 0);
    file
}

/// Replaces the `init` of `checkpoint`, which is `scratch`, with a name of the same length.
fn replace_init(mut checkpoint: Vec<u8>, init: &str) -> Vec<u8> {
    let offset = checkpoint.windows(7).position(|word| word == b"scratch").unwrap();
    checkpoint[offset..offset + 7].copy_from_slice(init.as_bytes());
    checkpoint
}

#[test]
fn a_format_1_model_gives_the_result_that_it_gave() {
    let directory = TestDirectory::with_labelled_images(3);
    directory.write("old.safetensors", read_fixture("model.safetensors"));
    let actual = directory.run("predict --crop face --model old.safetensors 2.png").json();
    let expected: serde_json::Value =
        serde_json::from_slice(&read_fixture("prediction.json")).unwrap();
    for (pointer, step) in
        [("age/years", 0.1), ("age/low", 0.1), ("age/high", 0.1), ("gender/female", 0.001)]
    {
        let [a, b] = [&actual, &expected]
            .map(|line| number(line.pointer(&format!("/people/0/{pointer}")).unwrap()));
        assert!((a - b).abs() < 1.1 * step, "{pointer} was {b}, and is {a}");
    }
}

#[test]
fn a_format_1_checkpoint_resumes() {
    let directory = TestDirectory::with_labelled_images(140);
    directory.write("run.toml", read_fixture("run.toml"));
    for name in ["best.safetensors", "checkpoint.safetensors"] {
        directory.write(&format!("run/{name}"), read_fixture(name));
    }
    directory
        .run("train run.toml --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("resuming after step");
    assert!(
        number(&directory.run("eval --model run --data ages.csv --format json").json()["mae"])
            < 10.0
    );
}

#[test]
fn a_run_that_started_from_an_earlier_built_in_model_resumes() {
    let directory = TestDirectory::with_labelled_images(140);
    directory.write("run.toml", read_fixture("run.toml"));
    let checkpoint = replace_init(read_fixture("checkpoint.safetensors"), "builtin");
    directory.write("run/checkpoint.safetensors", checkpoint);
    directory.write("run/best.safetensors", read_fixture("best.safetensors"));
    directory
        .run("train run.toml --init builtin --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("resuming after step");
}

#[test]
fn every_tensor_and_field_of_a_format_1_rmfa_is_accepted() {
    let directory = TestDirectory::with_labelled_images(1);
    directory.write("old.safetensors", expand_header("rmfa-lite.header"));
    let actual = directory.run("predict --crop person --model old.safetensors 0.png").json();
    assert_eq!(actual["people"][0]["attributes"]["backpack"], 0.5);
}

#[test]
fn every_tensor_and_field_of_a_format_1_detector_is_accepted() {
    let directory = TestDirectory::with_labelled_images(1);
    directory.write("old.safetensors", expand_header("detector-lite.header"));
    let actual = directory.run("predict --model old.safetensors 0.png").json();
    assert_eq!(actual["people"], serde_json::json!([]));
}

#[test]
fn a_format_1_detector_checkpoint_resumes_with_its_own_architecture() {
    for init in ["scratch", "builtin"] {
        let directory = TestDirectory::with_labelled_images(4);
        let rows = (["train", "train", "train", "val"].iter().enumerate())
            .map(|(index, split)| format!("{index}.png,{split},4,2,28,46\n"));
        directory
            .write("boxes.csv", format!("image,split,x0,y0,x1,y1\n{}", String::from_iter(rows)));
        let checkpoint = replace_init(expand_header("detector-checkpoint.header"), init);
        directory.write("run/checkpoint.safetensors", checkpoint);
        directory
            .run(&format!("train --data boxes.csv --init {init} --epochs 2 --out run"))
            .assert_exit_code(0);
    }
}
