//! Decoding and resizing against files from independent writers (`tests/reference/pictures.py`).

mod damage;
mod formats;
mod frames;

use std::assert_matches;
use std::path::{Path, PathBuf};

use passant_imaging::{Filter, ImageError, PixelBox, Rgb, RgbImage, open, resize};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(get_fixture_path(name)).unwrap()
}

fn open_fixture(name: &str) -> RgbImage {
    open(get_fixture_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn list_fixtures(directory: &str) -> Vec<String> {
    let entries = get_fixture_path(directory).read_dir().unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| format!("{directory}/{}", entry.unwrap().file_name().display()))
        .collect();
    names.sort();
    assert!(names.len() > 10);
    names
}

#[track_caller]
fn compute_max_difference(a: &RgbImage, b: &RgbImage) -> u8 {
    assert_eq!(a.dimensions(), b.dimensions());
    a.iter().zip(b.iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

/// The centre pixel of each quadrant of an upright fixture, away from chroma subsampling.
#[track_caller]
fn sample_quadrants(image: &RgbImage) -> RgbImage {
    let (width, height) = image.dimensions();
    assert_eq!(2 * width, height);
    RgbImage::from_fn(2, 2, |x, y| image[((2 * x + 1) * width / 4, (2 * y + 1) * height / 4)])
}

#[test]
fn resizing_matches_pillow_to_within_rounding() {
    let source = open_fixture("resized/source.png");
    for (width, height) in [(8, 12), (32, 48), (30, 17)] {
        let expected = open_fixture(&format!("resized/bilinear-{width}-{height}.png"));
        let actual = resize(&source, width, height, Filter::Bilinear);
        assert!(compute_max_difference(&actual, &expected) <= 1, "{width} x {height}");
    }
}

#[test]
fn boxes_are_clipped_and_invalid_ones_refused() {
    let image = RgbImage::from_fn(10, 10, |x, y| Rgb([x as u8, y as u8, 0]));
    let crop = PixelBox::new([-4.0, 6.5, 2.5, 30.0]).unwrap().crop(&image).unwrap();
    assert_eq!((crop.dimensions(), crop[(0, 0)]), ((3, 4), Rgb([0, 6, 0])));
    assert_matches!(PixelBox::new([5.0, 1.0, 2.0, 9.0]), Err(ImageError::InvertedBox(_)));
    assert_matches!(PixelBox::new([0.1, 0.2, 0.6, 1.0]), Err(ImageError::FractionalBox(_)));
    let outside = PixelBox::new([10.0, 0.0, 20.0, 5.0]).unwrap().crop(&image);
    assert_matches!(outside, Err(ImageError::BoxOutside { .. }));
}
