//! Truncated, damaged and oversized files.

use std::assert_matches;
use std::io::Cursor;

use passant_imaging::{FrameReader, ImageError, RgbImage, decode, to_jpeg};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{list_fixtures, open_fixture, read_fixture};

/// Every fixture but those that start ffmpeg, which would be slow.
fn list_in_process_fixtures() -> Vec<String> {
    let names = ["forms", "lossy", "other"].map(list_fixtures).concat();
    names.into_iter().filter(|name| !name.ends_with("avif")).collect()
}

#[test]
fn a_truncated_file_is_an_error_or_has_lost_no_pixel() {
    for name in [list_fixtures("forms"), vec!["lossy/cropped-mirrored.heic".into()]].concat() {
        let (file, expected) = (read_fixture(&name), open_fixture(&name));
        for length in (0..file.len()).step_by(7) {
            assert!(
                decode(&file[..length]).map_or(true, |actual| actual == expected),
                "{name} at {length}"
            );
        }
    }
}

#[test]
fn a_jpeg_without_an_end_marker_is_read_only_if_its_scans_are_complete() {
    let noise = to_jpeg(&open_fixture("resized/source.png"));
    let trailer = b"\0\0\x01\x0a\x0e\0\0\0Image_UTC_Data\xFF\xC4\x30\x30SEFT";
    for file in [noise, read_fixture("forms/progressive.jpg"), read_fixture("forms/cmyk.jpg")] {
        let (expected, unterminated) = (decode(&file).unwrap(), &file[..file.len() - 2]);
        for suffix in [&b""[..], b"\xFF", trailer, &[0; 500]] {
            let actual = decode(&[unterminated, suffix].concat()).ok();
            assert!(actual.as_ref() == Some(&expected), "{} + {} bytes", file.len(), suffix.len());
        }
        for length in 200..unterminated.len() {
            let zero_filled = [&file[..length], &[0; 500]].concat();
            for result in [decode(&file[..length]), decode(&zero_filled)] {
                assert!(
                    result.map_or(true, |actual| actual == expected),
                    "{length} of {}",
                    file.len()
                );
            }
        }
    }
}

#[test]
fn errors_name_their_cause() {
    let get_message = |file: &[u8]| decode(file).unwrap_err().to_string();
    let jpeg = read_fixture("forms/baseline.jpg");
    assert_eq!(get_message(b""), "the file is empty");
    assert_eq!(get_message(&jpeg[..jpeg.len() - 9]), "the JPEG data ends early");
    assert_eq!(get_message(&jpeg[..90]), "the JPEG data ends early");
    assert_eq!(get_message(&read_fixture("forms/plain.png")[..60]), "the PNG data ends early");
    assert!(get_message(b"<html>a login page</html>").starts_with("not a JPEG"));
    assert!(get_message(&read_fixture("lossy/phone.heic")[..900]).contains("HEIF"));
    assert!(get_message(&read_fixture("other/frames.gif")).contains("animation"));
}

#[test]
fn more_than_250_megapixels_is_refused_from_the_header() {
    let mut file = Cursor::new(Vec::new());
    RgbImage::new(1, 1).write_to(&mut file, image::ImageFormat::Bmp).unwrap();
    let mut file = file.into_inner();
    file[18..26].copy_from_slice([20_000u32, 12_501].map(u32::to_le_bytes).as_flattened());
    assert_matches!(decode(&file), Err(ImageError::TooLarge { width: 20_000, height: 12_501 }));
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn damage_gives_an_error_or_an_image_but_no_panic(
        name in prop::sample::select(list_in_process_fixtures()), index: prop::sample::Index, byte: u8,
    ) {
        let mut file = read_fixture(&name);
        *index.get_mut(&mut file) = byte;
        for frame in FrameReader::from_reader(Cursor::new(file)).into_iter().flatten().flatten() {
            prop_assert!(!frame.image.is_empty());
        }
    }
}
