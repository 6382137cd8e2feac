//! Still image formats, through the command. `passant-imaging` tests their pixels in detail.

use std::process::Command;

use passant_imaging::{Encoding, decode, encode};
use serde_json::Value;

use crate::{Outcome, TestDirectory, number, read_crate_file};

fn read_fixture(name: &str) -> Vec<u8> {
    read_crate_file(&format!("../imaging/tests/fixtures/{name}"))
}

/// Describes each file as a person crop, under a name whose extension is wrong.
fn predict_crops(files: &[Vec<u8>]) -> Vec<Value> {
    let (directory, mut line) = (TestDirectory::new(), "predict --crop person".to_owned());
    for (index, file) in files.iter().enumerate() {
        directory.write(&format!("{index}.jpg"), file);
        line += &format!(" {index}.jpg");
    }
    let records = directory.run(&line).assert_exit_code(0).lines();
    assert_eq!(records.len(), files.len());
    records
}

fn compute_attribute_distance(a: &Value, b: &Value) -> f64 {
    let [a, b] = [a, b].map(|record| record["people"][0]["attributes"].as_object().unwrap());
    let known = a.iter().filter(|(name, value)| !value.is_null() && !b[*name].is_null());
    known.map(|(name, value)| (number(value) - number(&b[name])).abs()).fold(0.0, f64::max)
}

#[test]
fn lossless_forms_give_the_plain_result() {
    let groups: [&[&str]; _] = [
        &[
            "forms/plain.png",
            "forms/palette.tiff",
            "forms/big-endian-bigtiff.tiff",
            "forms/exif-prefixed.webp",
        ],
        &["forms/grey.png", "forms/grey10.png", "forms/grey12.png", "forms/grey-alpha.tiff"],
    ];
    let files: Vec<_> = groups.concat().into_iter().map(read_fixture).collect();
    for records in predict_crops(&files).chunks(4) {
        for record in &records[1..] {
            assert_eq!(record["height"], 32);
            assert!(compute_attribute_distance(record, &records[0]) < 0.002, "{record}");
        }
    }
}

#[test]
fn phone_formats_give_the_result_of_their_upright_srgb_pixels() {
    let forms = [("p3.jpg", 32), ("ycbcr-jpeg.tiff", 32), ("phone.heic", 192), ("phone.avif", 192)];
    let files = forms.map(|(name, _)| {
        let file = read_fixture(&format!("lossy/{name}"));
        [encode(&decode(&file).unwrap(), Encoding::Png).unwrap(), file]
    });
    for (records, (name, height)) in predict_crops(files.as_flattened()).chunks(2).zip(forms) {
        assert_eq!(records[1]["height"], height, "{name}");
        assert!(compute_attribute_distance(&records[0], &records[1]) < 0.002, "{name}");
    }
}

#[test]
fn a_transparent_person_is_not_reported_and_an_unterminated_jpeg_is_read() {
    let (directory, photo) =
        (TestDirectory::new(), read_crate_file("../../docs/pictures/photo.jpg"));
    directory.write("unterminated.jpg", &photo[..photo.len() - 2]);
    directory.write("truncated.jpg", &photo[..photo.len() - 300]);
    directory.write("photo.jpg", photo);
    let arguments = "-v error -i photo.jpg -vf format=rgba,lut=a=0 transparent.png".split(' ');
    let status = Command::new("ffmpeg").args(arguments).current_dir(directory.path("")).status();
    assert!(status.expect("the tests need ffmpeg").success());

    let records = directory
        .run("predict unterminated.jpg transparent.png truncated.jpg")
        .assert_exit_code(1)
        .lines();
    let counts = [0, 1].map(|index| records[index]["people"].as_array().unwrap().len());
    assert_eq!(counts, [1, 0]);
    assert_eq!(records[2]["error"], "the JPEG data ends early");
}

#[test]
fn every_frame_and_page_has_a_result() {
    let directory = TestDirectory::new();
    let names = ["frames.webp", "frames.png", "frames.tiff", "frames.heic"];
    names.iter().for_each(|name| directory.write(name, read_fixture(&format!("other/{name}"))));
    directory.write("frames.mjpeg", read_fixture("other/stereo.mpo").repeat(3));
    let mut command = directory.command(&format!("predict {} frames.mjpeg -", names.join(" ")));
    command.stdin(std::fs::File::open(directory.path("frames.mjpeg")).unwrap());
    let records = Outcome::from(command.output().unwrap()).assert_exit_code(0).lines();
    let indices: Vec<_> = records.iter().map(|record| number(&record["frame"])).collect();
    assert_eq!(indices, [0.0, 1.0, 2.0].repeat(6));
}

#[test]
fn without_ffmpeg_heic_is_read_and_the_avif_error_names_the_codec() {
    let directory = TestDirectory::new();
    directory.write("a.heic", read_fixture("lossy/phone.heic"));
    directory.write("a.avif", read_fixture("lossy/phone.avif"));
    let mut command = directory.command("predict --crop face a.heic a.avif");
    let output = command.env("PATH", directory.path("")).output().unwrap();
    let records = Outcome::from(output).assert_exit_code(1).lines();
    assert_eq!(records[0]["height"], 192);
    assert!(records[1]["error"].as_str().unwrap().contains("ffmpeg with an AV1 decoder"));
}
