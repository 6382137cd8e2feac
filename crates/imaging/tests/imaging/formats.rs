//! Each way of saving an image gives what a viewer shows.

use passant_imaging::{Encoding, FrameReader, RgbImage, decode, encode, read_dimensions};

use crate::{
    compute_max_difference, get_fixture_path, list_fixtures, open_fixture, read_fixture,
    sample_quadrants,
};

fn open_expected(name: &str) -> RgbImage {
    open_fixture(if name.contains("/grey") { "forms/grey.png" } else { "forms/plain.png" })
}

#[test]
fn lossless_forms_match_the_plain_image() {
    for name in list_fixtures("forms") {
        let difference = compute_max_difference(&open_fixture(&name), &open_expected(&name));
        assert!(difference <= if name.ends_with("jpg") { 3 } else { 0 }, "{name}: {difference}");
    }
}

#[test]
fn other_colour_spaces_and_codecs_match_the_plain_image() {
    for name in list_fixtures("lossy") {
        let [actual, expected] =
            [open_fixture(&name), open_expected(&name)].map(|image| sample_quadrants(&image));
        // Rounding in a wide gamut is magnified in the darkest channel of a saturated colour.
        assert!(compute_max_difference(&actual, &expected) <= 6, "{name}: {actual:?}");
    }
}

#[test]
fn single_images_have_one_frame_and_their_header_gives_its_size() {
    let stereo = ["other/stereo.mpo", "other/stereo.heic"].map(String::from);
    for name in [list_fixtures("forms"), list_fixtures("lossy"), stereo.into()].concat() {
        let path = get_fixture_path(&name);
        let sizes: Vec<_> = FrameReader::open(&path)
            .unwrap()
            .map(|frame| frame.unwrap().image.dimensions())
            .collect();
        assert_eq!(sizes, [read_dimensions(&path).unwrap()], "{name}");
    }
}

#[test]
fn alpha_is_composited_over_white() {
    let expected = sample_quadrants(&open_fixture("other/composited.png"));
    for suffix in [".png", ".webp", ".tiff", ".avif", "-premultiplied.tiff"] {
        let actual = sample_quadrants(&open_fixture(&format!("other/translucent{suffix}")));
        assert!(compute_max_difference(&actual, &expected) <= 2, "{suffix}: {actual:?}");
    }
}

#[test]
fn a_cmyk_profile_matches_little_cms() {
    let expected = open_fixture("other/press-srgb.png");
    for name in ["other/press.jpg", "other/press.tiff"] {
        let difference = compute_max_difference(&open_fixture(name), &expected);
        assert!(difference <= 4, "{name}: {difference}");
    }
}

#[test]
fn png_exif_may_follow_the_pixel_data() {
    let mut file = read_fixture("forms/exif6.png");
    let start = file.windows(4).position(|window| window == b"eXIf").unwrap() - 4;
    let chunk: Vec<_> = file.drain(start..start + 12 + usize::from(file[start + 3])).collect();
    let end_chunk_offset = file.len() - 12;
    file.splice(end_chunk_offset..end_chunk_offset, chunk);
    assert_eq!(decode(&file).unwrap(), open_fixture("forms/plain.png"));
}

#[test]
fn a_dark_16_bit_image_stays_dark() {
    let image = image::ImageBuffer::from_fn(4, 4, |x, _| image::Luma([257 * x as u16]));
    let mut file = std::io::Cursor::new(Vec::new());
    image::DynamicImage::from(image).write_to(&mut file, image::ImageFormat::Png).unwrap();
    assert_eq!(decode(file.get_ref()).unwrap()[(3, 0)].0, [3; 3]);
}

#[test]
fn encoding_round_trips_and_refuses_an_invalid_size() {
    let image = open_fixture("forms/plain.png");
    assert_eq!(decode(&encode(&image, Encoding::Png).unwrap()).unwrap(), image);
    assert!(encode(&RgbImage::new(70_000, 1), Encoding::Jpeg { quality: 90 }).is_err());
}
