//! The `passant` command, as users run it.

mod ages;
mod annotations;
mod average;
mod data;
mod detector;
mod distributed;
mod evaluation;
mod formats;
mod gpu;
mod inputs;
mod output_properties;
mod outputs;
mod photos;
mod predict;
mod recovery;
mod resume;
mod setup;
mod speed;
mod stills;
mod streams;
mod teacher;
mod tracking;
mod train;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};

use passant_imaging::{Rgb, RgbImage};
use serde_json::Value;

/// A network and recipe that train in about a second.
const TINY: &str = r#"
preset = "scgnet-lite"
init = "scratch"
model = { stem = "patches", widths = [8, 8], depths = [1, 1], head_width = 4, scca_blocks = 1 }
input = { width = 32, height = 32 }
data = [{ path = "ages.csv" }]
"#;

/// A directory to run `passant` in.
struct TestDirectory(tempfile::TempDir);

struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl TestDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `count` images, and their labels in `attributes.csv` and `ages.csv`. The top of
    /// image `i` is red or blue by bit 0, and its bottom is light or dark by bit 1.
    fn with_labelled_images(count: u32) -> Self {
        let directory = Self::new();
        let (mut attributes, mut ages) =
            ("image,top,light\n".to_owned(), "image,age,gender\n".to_owned());
        for i in 0..count {
            let (is_red, light) = (i % 2 == 0, i / 2 % 2);
            let pixel = |x: u32, y: u32| {
                let grain = ((x * 7 + y * 13) * (i + 1) % 41) as u8;
                Rgb(match y < 24 {
                    true if is_red => [200, grain, grain],
                    true => [grain, grain, 200],
                    false => [grain + 180 * light as u8; 3],
                })
            };
            RgbImage::from_fn(32, 48, pixel).save(directory.path(&format!("{i}.png"))).unwrap();
            attributes += &format!("{i}.png,{},{light}\n", if is_red { "red" } else { "blue" });
            ages += &format!("{i}.png,{},{}\n", 15 + 45 * light, if is_red { "F" } else { "M" });
        }
        directory.write("attributes.csv", attributes);
        directory.write("ages.csv", ages);
        directory
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// `passant` with the words of `line`. It has one thread, since tests run side by side, and it
    /// can reach no hub.
    fn command(&self, line: &str) -> Command {
        self.prepare(Command::new(env!("CARGO_BIN_EXE_passant")), line)
    }

    fn prepare(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("PASSANT_DATA");
        command.env_remove("OMP_WAIT_POLICY").env_remove("GOMP_SPINCOUNT");
        command.envs([
            ("OMP_NUM_THREADS", "1"),
            ("HF_HUB_OFFLINE", "1"),
            ("CUDA_VISIBLE_DEVICES", ""),
        ]);
        command.env("HF_HUB_CACHE", self.path("no-cache"));
        command
    }

    fn run(&self, line: &str) -> Outcome {
        self.command(line).output().unwrap().into()
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.err.contains(text), "`{text}` is not in: {}", self.err);
        self
    }

    fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn json(self) -> Value {
        self.assert_exit_code(0).lines().remove(0)
    }
}

fn send_signal(child: &Child, name: &str) {
    let script = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

fn read_crate_file(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
