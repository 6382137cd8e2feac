//! `eval` and `data check`.

use serde_json::json;

use crate::TestDirectory;

#[test]
fn eval_of_an_age_model_needs_an_age_or_gender_column() {
    TestDirectory::with_labelled_images(2)
        .run("eval --model scgnet-lite --data attributes.csv")
        .assert_exit_code(2)
        .assert_stderr_contains("no `age` or `gender` column");
}

#[test]
fn a_set_with_missing_images_is_never_scored_as_complete() {
    let directory = TestDirectory::with_labelled_images(6);
    std::fs::remove_file(directory.path("4.png")).unwrap();
    let line = "eval --model scgnet-lite --data ages.csv";
    assert_eq!(
        directory
            .run(line)
            .assert_exit_code(2)
            .assert_stderr_contains("1 of 6 images are missing")
            .out,
        ""
    );
    assert!(
        directory
            .run(&format!("{line} --allow-missing"))
            .assert_exit_code(0)
            .out
            .contains("only 5 of 6 images")
    );
}

#[test]
fn the_report_is_self_contained_and_escapes_names() {
    let directory = TestDirectory::with_labelled_images(6);
    directory.write("<script>.png", directory.read("0.png"));
    directory.write(
        "<i>.safetensors",
        crate::read_crate_file("tests/fixtures/format1/model.safetensors"),
    );
    directory.write(
        "<b>.csv",
        "image,age,gender,race\n<script>.png,119,F,<u>\n1.png,2,M,<u>\n2.png,40,M,b\n",
    );
    directory
        .run("eval --model scgnet-lite --model <i>.safetensors --data <b>.csv --report out")
        .assert_exit_code(0);
    let page = directory.text("out/index.html");
    for expected in [
        "MAE by age",
        "Calibration",
        "&lt;script&gt;.png",
        "&lt;i&gt;.safetensors",
        "&lt;u&gt;",
        "data:image/jpeg",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    assert!(!["<script", "<b>", "<u>", "<i>", "http"].iter().any(|markup| page.contains(markup)));

    directory.write("hats.csv", "image,hat,male\n0.png,1,0\n1.png,0,1\n2.png,1,1\n");
    directory.run("eval --model rmfa-lite --data hats.csv --report out").assert_exit_code(0);
    assert!(directory.text("out/index.html").contains("mA of each attribute"));
}

#[test]
fn data_check_finds_imbalance_duplicates_leaks_and_unreadable_images() {
    let directory = TestDirectory::with_labelled_images(3);
    directory.write("copy.png", directory.read("0.png"));
    directory.write("cut.png", &directory.read("1.png")[..80]);
    let rows = "0.png,a,train,1\ncopy.png,b,test,0\n1.png,c,train,0\n2.png,c,val,\ncut.png,d,train,0\ngone.png,e,train,0\n";
    directory.write("labels.csv", format!("image,id,split,hat\n{rows}"));
    let report = directory.run("data check . --format json").assert_exit_code(1).lines().remove(0);
    assert_eq!(report["labels"], json!({"hat": {"positive": 1, "known": 5}}));
    assert_eq!(report["splits"], json!({"train": 4, "validation": 1, "test": 1}));
    for key in ["duplicates", "conflicts", "leaks"] {
        assert_eq!(report[key], json!(["./0.png = ./copy.png"]));
    }
    assert_eq!(
        (&report["shared_people"], &report["missing"]),
        (&json!(["c"]), &json!(["./gone.png"]))
    );
    assert_eq!(report["unreadable"], json!(["./cut.png: the PNG data ends early"]));
    assert!(directory.run("data check attributes.csv").assert_exit_code(0).out.contains("33.3%"));
}
