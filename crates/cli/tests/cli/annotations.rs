//! Annotation exports and edited `predict` output, through the commands that read them.

use passant_imaging::{Filter, resize};
use serde_json::json;

use crate::{TestDirectory, number, read_crate_file};

const PERSON: [u32; 4] = [16, 8, 176, 248];

/// A 256 x 256 photo of one person at `image`.
fn write_photo(directory: &TestDirectory, image: &str) {
    let photo = passant_imaging::decode(&read_crate_file("../../docs/pictures/photo.jpg")).unwrap();
    directory.write(image, "");
    resize(&photo, 256, 256, Filter::Bilinear).save(directory.path(image)).unwrap();
}

/// The box of [`PERSON`] in a 128 x 128 copy of the photo, under Roboflow's unused parent category.
fn format_coco() -> String {
    let coco = json!({
        "images": [{"id": 0, "file_name": "a.jpg", "width": 128, "height": 128}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [8, 4, 80, 120]}],
        "categories": [
            {"id": 0, "name": "person", "supercategory": "none"},
            {"id": 1, "name": "worker", "supercategory": "person"},
        ],
    });
    coco.to_string()
}

#[test]
fn predict_and_data_check_read_each_format() {
    let voc = "<annotation><object><name>person</name><bndbox><xmin>17</xmin><ymin>9</ymin>\
        <xmax>176</xmax><ymax>248</ymax></bndbox></object></annotation>";
    let table =
        "filename,class,xmin,ymin,xmax,ymax\na.jpg,person,16,8,176,248\na.jpg,cart,2,2,9,9\n";
    for (file, text, image) in [
        ("set/annotations/instances_val2017.json", format_coco().as_str(), "set/val2017/a.jpg"),
        ("set/labels/a.txt", "0 0.375 0.5 0.625 0.9375", "set/images/a.jpg"),
        ("set/Annotations/a.xml", voc, "set/JPEGImages/a.jpg"),
        ("set/_annotations.csv", table, "set/a.jpg"),
    ] {
        let directory = TestDirectory::new();
        directory.write(file, text);
        write_photo(&directory, image);
        let record = directory.run(&format!("predict {image} --boxes set")).json();
        let people = record["people"].as_array().unwrap();
        assert_eq!(Vec::from_iter(people.iter().map(|person| &person["box"])), [&json!(PERSON)]);
        let report = directory.run("data check set --format json").json();
        assert_eq!(report["labels"]["person"], json!({"positive": 1, "known": 1}), "{file}");
    }
}

#[test]
fn train_and_eval_find_the_images_with_the_images_flag() {
    let directory = TestDirectory::new();
    directory.write("export/instances_train.json", format_coco());
    directory.write("export/instances_val.json", format_coco());
    ["photos/train/a.jpg", "photos/val/a.jpg"]
        .iter()
        .for_each(|image| write_photo(&directory, image));
    directory.write(
        "short.toml",
        "init = 'builtin'\nrecipe = { epochs = 1, rate = 1e-5, backbone_rate = 0, calibrate = false }",
    );
    let train = "train short.toml --data export --out run";
    directory.run(train).assert_exit_code(2).assert_stderr_contains("2 of 2 images are missing");
    directory
        .run(&format!("{train} --images photos"))
        .assert_exit_code(0)
        .assert_stderr_contains("1 images to train on, 1 to validate on");
    let data = "data = [{ path = '../export', images = '../photos' }]";
    directory.write("configs/data.toml", format!("{data}\n{}", directory.text("short.toml")));
    directory.run("train configs/data.toml --out other").assert_exit_code(0);
    let eval = "eval --model run --data export --images photos --split val --format json";
    assert_eq!(directory.run(eval).json()["person_ap50"], 100.0);
}

#[test]
fn train_learns_a_column_that_is_added_to_the_csv_of_predict() {
    let directory = TestDirectory::with_labelled_images(16);
    let inputs = Vec::from_iter((0..16).map(|index| format!("{index}.png"))).join(" ");
    let csv = directory
        .run(&format!("predict --crop person --format csv {inputs}"))
        .assert_exit_code(0)
        .out;
    // The even images have a red top.
    let cells = ["helmet"].into_iter().chain(["1", "0"].into_iter().cycle());
    let table: String =
        csv.lines().zip(cells).map(|(line, cell)| format!("{line},{cell}\n")).collect();
    directory.write("tables/edited.csv", table);
    directory.write(
        "run.toml",
        "init = 'builtin'\ninput = { width = 32, height = 64 }\n\
         recipe = { epochs = 20, refit_epochs = 1, batch_size = 8, rate = 0.02, precision = 'f32' }",
    );
    directory.run("train run.toml --data tables/edited.csv --out run").assert_exit_code(0);
    let records =
        directory.run("predict --crop person --model run 0.png 1.png").assert_exit_code(0).lines();
    let [red, blue] = [0, 1].map(|index| &records[index]["people"][0]["attributes"]);
    assert!(red["backpack"].is_number());
    let helmet = [red, blue].map(|attributes| number(&attributes["helmet"]));
    assert!(helmet[0] > helmet[1] + 0.3, "{helmet:?}");
}
