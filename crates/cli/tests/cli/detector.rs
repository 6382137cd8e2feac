//! Detection in whole photos, with the built-in models.

use passant_imaging::{Filter, Rgb, RgbImage, paste, resize};
use passant_metrics::{Corners, compute_overlap_fraction, iou};
use serde_json::Value;

use crate::{TestDirectory, number, read_crate_file};

/// A woman from the waist up, at `side` x `side` pixels.
fn load_portrait(side: u32) -> RgbImage {
    let photo = passant::decode(&read_crate_file("../../docs/pictures/photo.jpg")).unwrap();
    resize(&photo, side, side, Filter::Bicubic)
}

/// The people that `predict` reports for `image`, with further `flags`.
fn predict_people(image: &RgbImage, flags: &str) -> Vec<Value> {
    let directory = TestDirectory::new();
    image.save(directory.path("image.bmp")).unwrap();
    let record = directory.run(format!("predict image.bmp {flags}").trim_end()).json();
    record["people"].as_array().unwrap().clone()
}

fn read_corners(value: &Value) -> Corners {
    std::array::from_fn(|index| number(&value[index]) as f32)
}

#[test]
fn a_panorama_is_searched_at_its_full_height() {
    let (portrait, mut panorama) = (load_portrait(160), RgbImage::new(40 * 160, 160));
    (0..40).for_each(|index| paste(&mut panorama, &portrait, [index * 160, 0]));
    let people = predict_people(&panorama, "");
    assert_eq!(people.len(), 40);
    assert!(people.iter().all(|person| person["face"].is_array()));
}

#[test]
fn an_enlarged_photo_gives_the_same_person_with_a_head_around_her_face() {
    let [original, enlarged] = [512, 1280].map(|side| predict_people(&load_portrait(side), ""));
    assert_eq!([original.len(), enlarged.len()], [1, 1]);
    assert_eq!(original[0]["gender"]["label"], enlarged[0]["gender"]["label"]);
    for key in ["box", "face", "head"] {
        let scaled = read_corners(&original[0][key]).map(|corner| 2.5 * corner);
        assert!(iou(scaled, read_corners(&enlarged[0][key])) > 0.8, "{key}");
    }
    let [face, head] = ["face", "head"].map(|key| read_corners(&original[0][key]));
    assert_eq!(compute_overlap_fraction(face, head), 1.0);
}

#[test]
fn max_side_and_confidence_adjust_the_search() {
    let mut wide = RgbImage::from_pixel(1600, 400, Rgb([128; 3]));
    paste(&mut wide, &load_portrait(80), [700, 320]);
    assert_eq!(predict_people(&wide, "").len(), 1);
    assert_eq!(predict_people(&wide, "--max-side 128").len(), 0);
    assert_eq!(predict_people(&wide, "--confidence 0.999").len(), 0);
}

#[test]
fn a_rotated_photo_gives_the_upright_description_in_its_own_coordinates() {
    let mut image = load_portrait(512);
    let mut expected = predict_people(&image, "").remove(0);
    for _ in 1..4 {
        image = RgbImage::from_fn(512, 512, |x, y| image[(y, 511 - x)]);
        for key in ["box", "face", "head"] {
            let [x0, y0, x1, y1] = read_corners(&expected[key]).map(|corner| corner as u32);
            expected[key] = [512 - y1, x0, 512 - y0, x1].into();
        }
        assert_eq!(predict_people(&image, ""), [expected.clone()]);
    }
}
