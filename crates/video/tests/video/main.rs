//! Videos that ffmpeg generates for each test, read from files, pipes and loopback servers.

mod colours;
mod files;
mod servers;
mod streams;
mod urls;
mod writer;

use std::path::PathBuf;
use std::process::Command;

use passant_imaging::RgbImage;
use passant_video::{Frame, Frames, Options, Source, VideoError};

/// One second of 64 x 32 at 10 frames a second: red on the left and blue on the right.
const RED_BLUE_INPUT: &str = "-f lavfi -i color=red:64x32:r=10:d=1,drawbox=32:0:32:32:blue:fill";
/// 60 frames of a moving pattern, at 10 frames a second.
const PATTERN_INPUT: &str = "-f lavfi -i testsrc2=s=128x96:r=10:d=6";

struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read_file(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.get_path(name)).unwrap()
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.get_path(name), contents).unwrap();
    }

    #[track_caller]
    fn run_ffmpeg(&self, arguments: &str) {
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-v", "error"]).args(arguments.split_whitespace());
        let output = command.current_dir(self.0.path()).output().expect("the tests need ffmpeg");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn read_video(&self, name: &str) -> (Vec<Frame>, Option<VideoError>) {
        read_source(Source::File(self.get_path(name)), Options::default())
    }

    /// The frames of a video that must have no error.
    #[track_caller]
    fn read_frames(&self, name: &str) -> Vec<Frame> {
        let (frames, error) = self.read_video(name);
        assert!(error.is_none(), "{name}: {error:?}");
        frames
    }
}

fn read_source(source: Source, options: Options) -> (Vec<Frame>, Option<VideoError>) {
    let (frames, errors): (Vec<_>, Vec<_>) =
        Frames::open(source, options).unwrap().partition(Result::is_ok);
    (frames.into_iter().flatten().collect(), errors.into_iter().find_map(Result::err))
}

fn get_indices(frames: &[Frame]) -> Vec<u64> {
    frames.iter().map(|frame| frame.index).collect()
}

fn get_milliseconds(frames: &[Frame]) -> Vec<u32> {
    frames.iter().map(|frame| (frame.time * 1000.0).round() as u32).collect()
}

#[track_caller]
fn assert_pixel(image: &RgbImage, [x, y]: [u32; 2], expected: [u8; 3], tolerance: u8, case: &str) {
    let actual = image.get_pixel(x, y).0;
    let is_close = actual.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= tolerance);
    assert!(is_close, "{case}: expected {expected:?} at ({x}, {y}), got {actual:?}");
}
