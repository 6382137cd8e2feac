//! Training from start to finish.

use serde_json::json;

use crate::{TINY, TestDirectory, number};

/// Trains `preset` from random weights on eight images, and returns its scores on those.
fn overfit(preset: &str, table: &str, steps: usize, recipe: &str) -> serde_json::Value {
    let directory = TestDirectory::with_labelled_images(8);
    let (header, rows) =
        directory.text(table).split_once('\n').map(|(h, r)| (h.to_owned(), r.to_owned())).unwrap();
    let assign_split = |split| rows.replace('\n', &format!(",{split}\n"));
    directory.write(
        "same.csv",
        format!("{header},split\n{}{}", assign_split("train"), assign_split("val")),
    );
    let config = format!(
        "preset = '{preset}'\ninit = 'scratch'\ninput = {{ width = 32, height = 48 }}\n\
         data = [{{ path = 'same.csv', repeat = {steps} }}]\n\
         [recipe]\nepochs = 1\nbatch_size = 8\nwarmup = 0.1\nprecision = 'f32'\n{recipe}\n\
         augment = {{ crop = 0, pad = 0, light = 0, erase = 0, flip = false }}"
    );
    directory.write("run.toml", config);
    directory
        .run("train run.toml --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("the splits hold the same images");
    directory.run(&format!("eval --model run --data {table} --format json")).json()
}

#[test]
fn rmfa_overfits() {
    let scores = overfit("rmfa", "attributes.csv", 40, "rate = 0.02\nbackbone_rate = 0.002");
    assert_eq!((number(&scores["mA"]), number(&scores["sample_f1"])), (100.0, 100.0));
}

#[test]
fn rmfa_lite_overfits() {
    let scores = overfit("rmfa-lite", "attributes.csv", 80, "");
    assert_eq!((number(&scores["mA"]), number(&scores["sample_f1"])), (100.0, 100.0));
}

#[test]
fn muon_overfits() {
    let scores = overfit("rmfa-lite", "attributes.csv", 60, "optimiser = 'muon'");
    assert_eq!((number(&scores["mA"]), number(&scores["sample_f1"])), (100.0, 100.0));
}

#[test]
fn scgnet_overfits() {
    let scores = overfit("scgnet", "ages.csv", 60, "rate = 1e-4");
    assert!(number(&scores["mae"]) < 2.5 && scores["gender_accuracy"] == 100.0, "{scores}");
}

#[test]
fn scgnet_lite_overfits() {
    let scores = overfit("scgnet-lite", "ages.csv", 100, "");
    assert!(number(&scores["mae"]) < 2.5 && scores["gender_accuracy"] == 100.0, "{scores}");
}

#[test]
fn a_table_alone_fine_tunes_the_built_in_model_under_the_users_names() {
    let directory = TestDirectory::with_labelled_images(24);
    directory.write("mine.csv", directory.text("attributes.csv").replacen("light", "=light()", 1));
    directory
        .run("train --data mine.csv --epochs 3 --batch-size 4 --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("terms apply to")
        .assert_stderr_contains("PETA");
    assert!(
        directory.run("models run").assert_exit_code(0).out.contains("PETA (terms: non-commercial")
    );

    let person = &directory.run("predict --crop person --model run/model.safetensors 2.png").json()
        ["people"][0];
    assert_eq!(
        Vec::from_iter(person["attributes"].as_object().unwrap().keys()),
        ["top_blue", "top_red", "=light()"]
    );
    assert_eq!(
        (&person["present"], &person["gender"]),
        (&json!(["top_red", "=light()"]), &json!(null))
    );
    let csv = directory
        .run("predict --crop person --model run --format csv 2.png")
        .assert_exit_code(0)
        .out;
    assert!(csv.lines().next().unwrap().ends_with(",top_red,'=light()"), "{csv}");

    directory
        .run("train --data mine.csv --init backbone --out other")
        .assert_exit_code(2)
        .assert_stderr_contains("HF_HUB_OFFLINE");
}

#[test]
fn a_model_trained_on_bodies_predicts_only_for_bodies_and_only_labelled_outputs() {
    let directory = TestDirectory::with_labelled_images(8);
    directory.write("run.toml", TINY);
    directory.write("ages.csv", directory.text("ages.csv").replace(",F", ",").replace(",M", ","));
    directory.run("train run.toml --view body --epochs 1 --out run").assert_exit_code(0);
    let person = &directory.run("predict --crop person --model run 0.png").json()["people"][0];
    assert_eq!((&person["age"]["from"], &person["age"]["low"]), (&json!("body"), &json!(null)));
    assert!(person["attributes"]["backpack"].is_number());
    directory
        .run("predict --crop face --model run 0.png")
        .assert_exit_code(2)
        .assert_stderr_contains("trained for --crop person");
    assert!(
        directory
            .run("eval --model run --data ages.csv --format json")
            .json()
            .get("gender_accuracy")
            .is_none()
    );
}

#[test]
fn mixed_precision_and_batches_of_one_train_both_networks() {
    let directory = TestDirectory::with_labelled_images(4);
    let recipe = "[recipe]\nprecision = 'bf16'\nepochs = 1\nbatch_size = 2";
    let rmfa = "init = 'scratch'\ninput = { width = 32, height = 32 }\ndata = [{ path = 'attributes.csv' }]\n";
    for (name, config) in [("a", TINY), ("b", rmfa)] {
        directory.write("run.toml", format!("{config}{recipe}"));
        directory
            .run(&format!("train run.toml --out {name}"))
            .assert_exit_code(0)
            .assert_stderr_contains("3 images to train on");
        directory.write("run.toml", format!("{config}{}", recipe.replace("bf16", "f32")));
        directory.run(&format!("train run.toml --out {name}32")).assert_exit_code(0);
        assert!(
            directory.read(&format!("{name}/model.safetensors"))
                != directory.read(&format!("{name}32/model.safetensors"))
        );
    }
}

#[test]
fn the_best_epoch_is_kept_unless_the_last_ones_refit() {
    let directory = TestDirectory::with_labelled_images(20);
    // The validation labels are the opposite of the training labels, so learning makes them worse.
    let row = |i: u32| {
        format!(
            "{i}.png,{},{}\n",
            if i.is_multiple_of(2) == (i < 16) { 10 } else { 70 },
            if i < 16 { "train" } else { "val" }
        )
    };
    directory
        .write("ages.csv", format!("image,age,split\n{}", (0..20).map(row).collect::<String>()));
    directory
        .write("run.toml", format!("{TINY}[recipe]\nepochs = 12\nbatch_size = 4\nrate = 0.01\n"));
    directory.run("train run.toml --out run").assert_exit_code(0);
    let records = directory
        .text("run/log.jsonl")
        .lines()
        .map(|l| serde_json::from_str(l).unwrap())
        .collect::<Vec<serde_json::Value>>();
    let errors: Vec<_> =
        records.iter().filter_map(|record| record["validation"]["mae"].as_f64()).collect();
    let saved_mae = number(
        &directory.run("eval --model run --data ages.csv --split val --raw --format json").json()["mae"],
    );
    assert_eq!(saved_mae, errors.iter().copied().fold(f64::MAX, f64::min));
    assert!(saved_mae < errors[11] - 5.0, "{errors:?}");

    directory.write("run.toml", directory.text("run.toml") + "refit_epochs = 11");
    directory.run("train run.toml --out refit").assert_exit_code(0);
    assert_eq!(directory.run("models refit --format json").json()["measurements"], json!([]));
    assert!(
        number(
            &directory.run("eval --model refit --data ages.csv --split train --format json").json()
                ["mae"]
        ) < 25.0
    );
}

#[test]
fn an_invalid_config_or_image_is_reported_before_training_starts() {
    let directory = TestDirectory::with_labelled_images(4);
    for (change, message) in [
        ("epoch = 3", "unknown field `epoch`"),
        ("[recipe]\nlearning_rate = 1", "unknown field `learning_rate`"),
        ("[recipe.augment]\nflipp = true", "unknown field `flipp`"),
        ("[recipe]\nepochs = 0", "`epochs` must be"),
        ("[recipe]\nepochs = 2\naverage_epochs = 3", "`average_epochs` must be at most"),
        ("[recipe]\nfreeze = ['nothing']", "`nothing`"),
    ] {
        directory.write("run.toml", format!("{TINY}{change}"));
        directory
            .run("train run.toml --out run")
            .assert_exit_code(2)
            .assert_stderr_contains(message);
    }
    directory.write("run.toml", TINY.replace("head_width", "heads"));
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("unknown field `heads`");

    directory.write("run.toml", format!("\u{feff}{}", TINY.replace('\n', "\r\n")));
    directory.write("1.png", "not an image");
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("1.png: not a JPEG");
    std::fs::remove_file(directory.path("1.png")).unwrap();
    directory
        .run("train run.toml --out run")
        .assert_exit_code(2)
        .assert_stderr_contains("1 of 4 images are missing")
        .assert_stderr_contains("--allow-missing");
    directory.run("train run.toml --out run --allow-missing --epochs 1").assert_exit_code(0);
}

#[test]
fn a_duplicate_of_a_test_image_is_not_trained_on() {
    let directory = TestDirectory::with_labelled_images(4);
    directory.write("copy.png", directory.read("3.png"));
    directory.write("ages.csv", "image,age,split\n0.png,9,train\n1.png,9,train\ncopy.png,9,train\n2.png,9,val\n3.png,9,test\n");
    directory.write("run.toml", TINY);
    let outcome = directory
        .run("train run.toml --epochs 1 --out run")
        .assert_exit_code(0)
        .assert_stderr_contains("leaving out 1 images")
        .assert_stderr_contains("2 images to train on");
    assert!(outcome.out.contains("ages.csv, test (1 images)"));

    // Validating on the test images does not let their duplicates into training.
    directory.write("ages.csv", directory.text("ages.csv").replace("2.png", "3.png"));
    directory
        .run("train run.toml --epochs 1 --out other")
        .assert_exit_code(0)
        .assert_stderr_contains("2 images to train on");
}
