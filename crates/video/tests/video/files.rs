//! Containers, geometry, timestamps and damage, in files and pipes.

use std::io::{self, Cursor, Read};

use passant_video::{Options, Source, VideoClassifier, VideoError};

use crate::{
    PATTERN_INPUT, RED_BLUE_INPUT, TestDirectory, assert_pixel, get_indices, get_milliseconds,
    read_source,
};

fn build_options(every: u32) -> Options {
    Options { every: every.try_into().unwrap(), ..Options::default() }
}

#[test]
fn times_follow_a_variable_rate_and_skipped_frames_keep_their_indices() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!(
        "{RED_BLUE_INPUT} -vf setpts=N*N+20 -fps_mode passthrough file:-a:b%d.mkv"
    ));
    assert_eq!(get_milliseconds(&directory.read_frames("-a:b%d.mkv"))[..4], [0, 100, 400, 900]);
    let (frames, _) = read_source(Source::File(directory.get_path("-a:b%d.mkv")), build_options(4));
    assert_eq!(get_indices(&frames), [0, 4, 8]);
    assert_eq!(get_milliseconds(&frames), [0, 1600, 6400]);
}

#[test]
fn rotated_video_is_upright_and_wide_pixels_are_square() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{RED_BLUE_INPUT} plain.mp4 -vf setsar=2 wide.mp4"));
    directory.write_file("phone.mp4", rotate_mp4(directory.read_file("plain.mp4")));
    let image = &directory.read_frames("phone.mp4")[0].image;
    assert_eq!(image.dimensions(), (32, 64));
    assert_pixel(image, [16, 8], [255, 0, 0], 10, "top");
    assert_pixel(image, [16, 56], [0, 0, 255], 10, "bottom");
    assert_eq!(directory.read_frames("wide.mp4")[0].image.dimensions(), (128, 32));
}

/// Sets the track header's matrix to a quarter turn clockwise, as a phone writes it.
pub fn rotate_mp4(mut bytes: Vec<u8>) -> Vec<u8> {
    let matrix_start = bytes.windows(4).position(|kind| kind == b"tkhd").unwrap() + 44;
    bytes[matrix_start..][..20]
        .copy_from_slice([0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).as_flattened());
    bytes
}

#[test]
fn frames_have_their_own_size_after_a_change_from_landscape_to_portrait() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!(
        "{RED_BLUE_INPUT} -c:v libx264 -bf 0 a.ts \
         -vf transpose=clock,scale=48:96 -c:v libx264 -bf 0 -output_ts_offset 1 b.ts"
    ));
    directory
        .write_file("both.ts", ["a.ts", "b.ts"].map(|name| directory.read_file(name)).concat());
    let frames = directory.read_frames("both.ts");
    let sizes: Vec<_> = frames.iter().map(|frame| frame.image.dimensions()).collect();
    assert_eq!(sizes, [[(64, 32); 10], [(48, 96); 10]].concat());
    assert_pixel(&frames[19].image, [24, 90], [0, 0, 255], 10, "portrait");
    let (frames, _) = read_source(Source::File(directory.get_path("both.ts")), build_options(4));
    assert_eq!(get_indices(&frames), [0, 4, 8, 10, 14, 18]);
}

#[test]
fn every_container_is_classified_and_read_whatever_its_name() {
    let directory = TestDirectory::new();
    let formats = [
        "mp4",
        "matroska",
        "avi",
        "flv",
        "asf",
        "mpegts",
        "mpegts -mpegts_m2ts_mode 1",
        "vob",
        "mpeg2video",
        "h264",
        "hevc -preset ultrafast -x265-params log-level=none",
        "ivf",
        "mxf",
        "dv -s 720x576 -pix_fmt yuv420p",
        // The classifier has no signature for these two.
        "m4v",
        "mjpeg",
    ];
    let outputs =
        formats.iter().enumerate().map(|(index, format)| format!("-f {format} {index}.dat "));
    let outputs: String = outputs.collect();
    directory.run_ffmpeg(&format!("-f lavfi -i testsrc2=s=128x96:r=25:d=0.24 {outputs}"));
    let mut classifier = VideoClassifier::default();
    for (index, format) in formats.iter().enumerate() {
        let name = format!("{index}.dat");
        assert!(classifier.is_video_file(&directory.get_path(&name)).unwrap(), "{format}");
        assert_eq!(get_indices(&directory.read_frames(&name)), [0, 1, 2, 3, 4, 5], "{format}");
    }
}

#[test]
fn a_local_playlist_is_read_whole_and_a_missing_segment_is_an_error() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -g 10 -hls_time 1 -hls_list_size 0 list.m3u8"));
    assert!(VideoClassifier::default().is_video_file(&directory.get_path("list.m3u8")).unwrap());
    assert_eq!(directory.read_frames("list.m3u8").len(), 60);
    let playlist = String::from_utf8(directory.read_file("list.m3u8")).unwrap();
    directory.write_file("interrupted.m3u8", playlist.replace("#EXT-X-ENDLIST", ""));
    assert_eq!(directory.read_frames("interrupted.m3u8").len(), 60);
    std::fs::remove_file(directory.get_path("list2.ts")).unwrap();
    let (frames, error) = directory.read_video("list.m3u8");
    assert!(frames.len() == 50 && matches!(error, Some(VideoError::Damaged(_))), "{error:?}");
}

#[test]
fn text_and_other_data_are_not_video() {
    let directory = TestDirectory::new();
    let noise: Vec<_> = (0..8000_u32).map(|index| (index * index % 251) as u8).collect();
    let files: [(&str, &[u8]); 6] = [
        ("module.ts", &b"Generic<T> = import('x');\n".repeat(100)),
        ("notes.txt", &b"ffmpeg draws .txt files as video\n".repeat(100)),
        ("text.mp4", b"not a video"),
        ("archive.zip", b"PK\x03\x04\0\0"),
        ("flat.raw2", &[[0].as_slice(), &[0x47; 8000]].concat()),
        ("noise.bin", &noise),
    ];
    let mut classifier = VideoClassifier::default();
    for (name, contents) in files {
        directory.write_file(name, contents);
        assert!(!classifier.is_video_file(&directory.get_path(name)).unwrap(), "{name}");
        let (frames, error) = directory.read_video(name);
        let is_refused = matches!(error, Some(VideoError::UnknownFormat));
        assert!(frames.is_empty() && is_refused, "{name}: {error:?}");
    }
}

#[test]
fn audio_has_no_video_stream_even_with_cover_art() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(
        "-f lavfi -i sine=d=0.2 -f lavfi -i color=s=16x16:r=1:d=1 -map 0 audio.mp4 \
         -map 0 -map 1 -c:v png -disposition:v attached_pic cover.m4a",
    );
    for name in ["audio.mp4", "cover.m4a"] {
        let message = directory.read_video(name).1.unwrap().to_string();
        assert!(message.contains("no video stream"), "{name}: {message}");
    }
}

#[test]
fn a_truncated_or_corrupt_file_gives_its_frames_and_then_an_error() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!(
        "{PATTERN_INPUT} -g 5 -movflags faststart a.mp4 -g 5 a.mkv -c:v mjpeg a.avi a.flv -g 5 -c:v libx264 a.ts"
    ));
    for name in ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"] {
        let bytes = directory.read_file(name);
        // For MPEG-TS, which has no index, the cut is inside the packets of one frame.
        let is_continuation = |index: &usize| bytes[index + 1..index + 3] == [0x01, 0x00];
        let mut packet_starts = (bytes.len() / 376 * 188..).step_by(188);
        let length = match name {
            "a.ts" => packet_starts.find(is_continuation).unwrap(),
            _ => bytes.len() / 2,
        };
        directory.write_file(name, &bytes[..length]);
        let (frames, error) = directory.read_video(name);
        assert!((5..55).contains(&frames.len()), "{name}: {} frames", frames.len());
        assert!(matches!(error, Some(VideoError::Damaged(_))), "{name}: {error:?}");
    }
}

#[test]
fn a_clip_that_starts_between_key_frames_is_not_damaged() {
    let directory = TestDirectory::new();
    let open_gop = "-c:v libx264 -x264-params open-gop=1:keyint=12:bframes=3:b-adapt=0:scenecut=0";
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} {open_gop} whole.mp4 {open_gop} whole.ts"));
    directory.run_ffmpeg("-ss 2.5 -i whole.mp4 -c copy trimmed.mp4 -c copy trimmed.mkv");
    assert_eq!(directory.read_frames("trimmed.mp4").len(), 35);
    assert!(directory.read_frames("trimmed.mkv").len() >= 35);
    let bytes = directory.read_file("whole.ts");
    directory.write_file("tail.ts", &bytes[bytes.len() / 3..]);
    assert!(directory.read_frames("tail.ts").len() >= 24);
}

struct FailingReader;

impl Read for FailingReader {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the device was removed"))
    }
}

#[test]
fn a_pipe_gives_every_frame_and_reports_only_a_real_read_error() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!(
        "{PATTERN_INPUT} -qp 0 index-last.mp4 -movflags faststart index-first.mp4 \
         -g 10 -movflags frag_keyframe+empty_moov fragmented.mp4 a.ts"
    ));
    for name in ["index-last.mp4", "index-first.mp4", "fragmented.mp4", "a.ts"] {
        let pipe = Source::from_pipe(Cursor::new(directory.read_file(name)));
        let (frames, error) = read_source(pipe, Options::default());
        assert!(frames.len() == 60 && error.is_none(), "{name}: {} {error:?}", frames.len());
    }
    let pipe = Source::from_pipe(Cursor::new(directory.read_file("a.ts")).chain(FailingReader));
    let (frames, error) = read_source(pipe, Options::default());
    assert!(frames.len() == 60 && matches!(error, Some(VideoError::Io(_))), "{error:?}");
}

#[test]
fn a_frame_above_the_pixel_limit_is_refused_before_it_is_decoded() {
    let header = Cursor::new(b"YUV4MPEG2 W8000 H8000 F25:1 C420\nFRAME\n");
    let (_, error) = read_source(Source::from_pipe(header), Options::default());
    assert!(matches!(error, Some(VideoError::TooLarge(8000, 8000))), "{error:?}");
}
