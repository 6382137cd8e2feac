//! Animations, pages and concatenated images.

use std::io::{Cursor, Read};

use passant_imaging::{Content, FrameReader, Opened, PixelBudget, RgbImage, classify, to_jpeg};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{
    compute_max_difference, get_fixture_path, open_fixture, read_fixture, sample_quadrants,
};

/// A pipe that delivers at most the given number of bytes in each read.
struct ChunkedPipe(Cursor<Vec<u8>>, usize);

impl Read for ChunkedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

/// The width of each frame, or 0 for an error.
fn list_widths(bytes: Vec<u8>, chunk_size: usize) -> Vec<u32> {
    let frames = FrameReader::from_reader(ChunkedPipe(Cursor::new(bytes), chunk_size)).unwrap();
    frames.map(|frame| frame.map_or(0, |frame| frame.image.width())).collect()
}

fn create_jpeg(side: u32) -> Vec<u8> {
    to_jpeg(&RgbImage::new(side, side))
}

fn insert_app1_segment(jpeg: &[u8], payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16 + 2).to_be_bytes();
    [&jpeg[..2], b"\xFF\xE1", &length, payload, &jpeg[2..]].concat()
}

/// Files that each hold one frame, 16 pixels wide, and often other images.
fn create_single_frame_files() -> Vec<Vec<u8>> {
    let (photo, extra) = (read_fixture("forms/exif3.jpg"), create_jpeg(40));
    let directory = br#"<Container:Directory><Container:Item Item:Mime="image/jpeg"/>
        <Container:Item Item:Mime="image/jpeg" Item:Semantic="GainMap"/></Container:Directory>"#;
    let media_size = (extra.len() as u32 + 8).to_be_bytes();
    let clip = [&b"\0\0\0\x10ftypmp42\0\0\0\0"[..], &media_size, b"mdat", &extra].concat();
    let bare_preview = [&b"\xFF\xD8"[..], &create_jpeg(8)[20..]].concat();
    let mut files = vec![
        insert_app1_segment(&photo, &extra),
        [insert_app1_segment(&photo, directory), extra.clone()].concat(),
        [photo.clone(), clip].concat(),
        [photo.clone(), bare_preview].concat(),
        [&photo, &b"\0\0\x01\0\x0a\0\0\0DualShot_1"[..], &extra, b"SEFH\x01\0\0\0SEFT"].concat(),
        [&photo[..], &[0; 30]].concat(),
    ];
    files.extend(["other/stereo.mpo", "forms/plain.png", "forms/lossless.webp"].map(read_fixture));
    files
}

#[test]
fn every_frame_and_page_is_read_from_a_file_and_from_a_pipe() {
    let (plain, grey) = (open_fixture("forms/plain.png"), open_fixture("forms/grey.png"));
    let mixed = RgbImage::from_fn(16, 32, |x, y| if y < 16 { grey[(x, y)] } else { plain[(x, y)] });
    let expected = [plain, grey, mixed].map(|image| sample_quadrants(&image));
    for extension in ["gif", "png", "webp", "tiff", "heic"] {
        let name = format!("other/frames.{extension}");
        let from_pipe = FrameReader::from_reader(Cursor::new(read_fixture(&name)));
        for frames in [FrameReader::open(get_fixture_path(&name)), from_pipe] {
            let Ok(Opened::Frames(mut frames)) =
                PixelBudget::default().read_frames(frames.unwrap(), drop)
            else {
                panic!("{name} is not read as several frames");
            };
            let is_paged = matches!(extension, "tiff" | "heic");
            assert_eq!(frames.is_paged(), is_paged);
            for (index, time_seconds) in [0.0, 0.5, 0.75].into_iter().enumerate() {
                let frame = frames.next().unwrap().unwrap();
                assert_eq!(
                    (frame.index, frame.time_seconds),
                    (index, (!is_paged).then_some(time_seconds))
                );
                let difference =
                    compute_max_difference(&sample_quadrants(&frame.image), &expected[index]);
                assert!(difference <= 3, "{name}, frame {index}: {difference}");
            }
            assert!(!frames.has_next() && frames.next().is_none());
        }
    }
}

#[test]
fn a_truncated_frame_is_an_error_and_later_frames_follow() {
    let photo = read_fixture("forms/baseline.jpg");
    let stream =
        [&create_jpeg(8), &photo[..photo.len() - 9], &create_jpeg(24), &photo[..200]].concat();
    assert_eq!(list_widths(stream, 4096), [8, 0, 24, 0]);
    assert_eq!(list_widths(photo[..photo.len() - 2].repeat(3), 1), [16; 3]);
    for extension in ["gif", "png", "tiff"] {
        let mut file = read_fixture(&format!("other/frames.{extension}"));
        file.truncate(file.len() - 30);
        assert_eq!(list_widths(file, 4096)[..3], [16, 16, 0], "{extension}");
    }
}

#[test]
fn multipart_mjpeg_and_concatenated_bitmaps_are_split() {
    let part =
        [b"--frame\r\nContent-Type: image/jpeg\r\n\r\n", &create_jpeg(8)[..], b"\r\n"].concat();
    assert_eq!(classify(&part), Content::Frames);
    assert_eq!(list_widths(part.repeat(3), 4096), [8; 3]);
    assert_eq!(list_widths(read_fixture("forms/plain.bmp").repeat(2), 4096), [16; 2]);
}

#[test]
fn an_endless_pipe_yields_frames() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let jpeg = create_jpeg(8);
    std::thread::spawn(move || while std::io::Write::write_all(&mut writer, &jpeg).is_ok() {});
    let frame = FrameReader::from_reader(reader).unwrap().nth(200).unwrap();
    assert_eq!(frame.unwrap().index, 200);
}

#[test]
fn prefixes_are_classified_by_content() {
    for (name, expected) in [
        ("other/frames.png", Content::Frames),
        ("other/frames.webp", Content::Frames),
        ("forms/exif6.webp", Content::Still),
        ("lossy/phone.heic", Content::Still),
    ] {
        assert_eq!(classify(&read_fixture(name)), expected, "{name}");
    }
    assert_eq!(classify(b"\0\0\0\x18ftypavis\0\0\0\0"), Content::Video);
    assert_eq!(classify(b"BMW service history, 2024"), Content::Unknown);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn concatenated_files_give_one_frame_each_without_their_auxiliary_images(
        files in prop::collection::vec(prop::sample::select(create_single_frame_files()), 1..5),
        chunk_size in prop_oneof![1..8usize, Just(4096)],
    ) {
        prop_assert_eq!(list_widths(files.concat(), chunk_size), vec![16; files.len()]);
    }
}
