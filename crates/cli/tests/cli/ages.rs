//! Age and gender: face crops, person crops and photos, with the built-in models.

use passant::{Crop, Describer, Device, PixelBox, RgbImage};
use passant_imaging::{Filter, Rgb, resize};
use passant_models_agegender::Scgnet;
use serde_json::Value;

use crate::{TINY, TestDirectory, number, read_crate_file};

/// A woman from the waist up.
fn open_photo() -> RgbImage {
    passant_imaging::decode(&read_crate_file("../../docs/pictures/photo.jpg")).unwrap()
}

fn crop_image(image: &RgbImage, corners: [f32; 4]) -> RgbImage {
    PixelBox::new(corners).unwrap().crop(image).unwrap()
}

fn parse_corners(value: &Value) -> [f32; 4] {
    serde_json::from_value(value.clone()).unwrap()
}

/// The one person that `passant predict` with `flags` reports for `image`.
fn predict_person(directory: &TestDirectory, image: &RgbImage, flags: &str) -> Value {
    image.save(directory.path("input.png")).unwrap();
    let record = directory.run(format!("predict input.png {flags}").trim_end()).json();
    assert_eq!(record["people"].as_array().unwrap().len(), 1, "{record}");
    record["people"][0].clone()
}

#[track_caller]
fn assert_similar(actual: &Value, expected: &Value, max_difference_years: f64) {
    let difference = number(&actual["age"]["years"]) - number(&expected["age"]["years"]);
    assert!(difference.abs() <= max_difference_years, "{} != {}", actual["age"], expected["age"]);
    assert_eq!(actual["gender"]["label"], expected["gender"]["label"]);
}

#[test]
fn a_portrait_is_cropped_with_the_margin_of_the_model_however_large_its_face() {
    let directory = TestDirectory::with_labelled_images(8);
    let portrait = crop_image(&open_photo(), [150.0, 40.0, 300.0, 190.0]);
    directory.write("face.csv", "image,kind,x0,y0,x1,y1\ninput.png,face,20,15,130,135\n");
    directory
        .write("margin.toml", TINY.replace("scca_blocks", "face_margin = 0.0625, scca_blocks"));
    directory.run("train margin.toml --out run --epochs 1").assert_exit_code(0);
    directory.write("released", read_crate_file("tests/fixtures/format1/model.safetensors"));
    for (model, region) in [
        ("run/model.safetensors", [7.5, 7.5, 142.5, 142.5]),
        ("released", [15.0, 15.0, 135.0, 135.0]),
    ] {
        let flags = format!("--model {model}");
        let actual = predict_person(&directory, &portrait, &format!("{flags} --boxes face.csv"));
        let crop = crop_image(&portrait, region);
        let expected = predict_person(&directory, &crop, &format!("{flags} --crop face"));
        assert_eq!([&actual["age"], &actual["gender"]], [&expected["age"], &expected["gender"]]);
    }
}

#[test]
fn training_expands_face_boxes_by_the_margin() {
    let directory = TestDirectory::with_labelled_images(8);
    let labels = directory.text("ages.csv");
    let train = |name: &str, margin: f32, corners: &str| {
        let table =
            labels.replace('\n', &format!(",{corners}\n")).replacen(corners, "x0,y0,x1,y1", 1);
        directory.write("ages.csv", table);
        let config = TINY.replace("scca_blocks", &format!("face_margin = {margin:?}, scca_blocks"));
        directory.write("run.toml", config);
        let output = directory.run(&format!("train run.toml --out {name} --epochs 1"));
        output.assert_exit_code(0).out.lines().next().unwrap().to_owned()
    };
    let expected = train("expanded", 0.0, "4,12,28,36");
    assert_eq!(train("margin", 0.25, "10,16,22,32"), expected);
    assert_ne!(train("tight", 0.0, "10,16,22,32"), expected);
}

#[test]
fn a_person_crop_uses_its_face_and_the_library_gives_the_same_record() {
    let (directory, photo) = (TestDirectory::new(), open_photo());
    let in_photo = predict_person(&directory, &photo, "");
    let body = crop_image(&photo, parse_corners(&in_photo["box"]));
    let in_crop = predict_person(&directory, &body, "--crop person");
    assert_eq!([&in_crop["age"]["from"], &in_crop["gender"]["from"]], ["face", "face"]);
    assert_similar(&in_crop, &in_photo, 4.0);

    let people = Describer::builtin(Device::Cpu).unwrap().describe(Crop::Person, &[body]);
    let from_library: Value = serde_json::to_string(&people[0]).unwrap().parse().unwrap();
    assert_eq!(from_library, in_crop);
}

#[test]
fn a_person_crop_without_a_face_is_estimated_from_the_body() {
    let torso = crop_image(&open_photo(), [20.0, 220.0, 370.0, 512.0]);
    let person = predict_person(&TestDirectory::new(), &torso, "--crop person");
    assert!(person["face"].is_null() && person["age"]["from"] == "body", "{person}");
}

#[test]
fn greyscale_barely_changes_the_age_and_gender() {
    let (directory, photo) = (TestDirectory::new(), open_photo());
    let expected = predict_person(&directory, &photo, "");
    let mut grey = photo.clone();
    grey.pixels_mut().for_each(|pixel| *pixel = Rgb([pixel[1]; 3]));
    assert_similar(&predict_person(&directory, &grey, ""), &expected, 5.0);
}

#[test]
fn a_low_resolution_face_has_a_wider_interval() {
    let model = Scgnet::builtin(Device::Cpu).unwrap();
    let sharp = crop_image(&open_photo(), [150.0, 40.0, 300.0, 190.0]);
    let blurred = resize(&sharp, 20, 20, Filter::Bilinear);
    let predictions = model.predict(&[sharp, blurred]);
    let [sharp_width, blurred_width] =
        [0, 1].map(|index| predictions[index].interval.map(|[low, high]| high - low).unwrap());
    assert!(sharp_width < blurred_width, "{sharp_width} >= {blurred_width}");
}
