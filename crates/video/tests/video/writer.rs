//! Annotated copies.

use std::io::Cursor;
use std::process::Command;

use passant_imaging::{Rgb, RgbImage};
use passant_video::{Frame, Writer, is_marked};

use crate::{TestDirectory, assert_pixel};

const GREEN: [u8; 3] = [40, 160, 70];

fn write_video(directory: &TestDirectory, name: &str, frames: &[(f64, [u32; 2], [u8; 3])]) {
    let build_frame = |&(time, [width, height], colour): &(f64, [u32; 2], [u8; 3])| Frame {
        index: 0,
        time,
        rate: Some(10.0),
        image: RgbImage::from_pixel(width, height, Rgb(colour)),
    };
    let mut writer = Writer::create(&directory.get_path(name), &build_frame(&frames[0])).unwrap();
    frames.iter().for_each(|frame| writer.write(build_frame(frame)).unwrap());
    writer.finish().unwrap();
}

#[test]
fn a_written_video_keeps_times_and_colours_and_letterboxes_another_size() {
    let directory = TestDirectory::new();
    let frames = [(0.0, [65, 33], [0; 3]), (0.3, [65, 33], GREEN), (0.4, [66, 132], GREEN)];
    write_video(&directory, ".a.mp4.tmp", &frames);
    let frames = directory.read_frames(".a.mp4.tmp");
    assert_eq!(frames.len(), 5);
    assert_pixel(&frames[2].image, [32, 16], [0; 3], 6, "repeated frame");
    assert_pixel(&frames[3].image, [8, 16], GREEN, 6, "landscape frame");
    assert_pixel(&frames[4].image, [32, 16], GREEN, 12, "portrait frame");
    assert_pixel(&frames[4].image, [8, 16], [0; 3], 12, "border");
    let probe = Command::new("ffmpeg").arg("-i").arg(directory.get_path(".a.mp4.tmp")).output();
    let description = String::from_utf8(probe.unwrap().stderr).unwrap();
    assert!(description.contains("yuv420p(tv, bt709"), "{description}");
}

#[test]
fn only_a_complete_unedited_copy_is_marked() {
    let directory = TestDirectory::new();
    write_video(&directory, "copy.mp4", &[(0.0, [32, 32], GREEN)]);
    directory.run_ffmpeg("-i copy.mp4 -c copy edited.mp4");
    let is_marked_bytes = |bytes: &[u8]| is_marked(Cursor::new(bytes)).unwrap();
    let bytes = directory.read_file("copy.mp4");
    assert!(is_marked_bytes(&bytes));
    assert!(!is_marked_bytes(&directory.read_file("edited.mp4")));
    assert!(!is_marked_bytes(b"Written by Passant"));
    assert!((0..bytes.len()).all(|length| !is_marked_bytes(&bytes[..length])));
}
