//! Inputs are chosen by content, and no frame, page or file is dropped in silence.

use std::process::Command;

use passant::input::Input;
use passant::pipeline::{Event, Pipeline, PipelineOptions};
use passant::{Describer, Device};
use serde_json::Value;

use crate::{Outcome, TestDirectory, read_crate_file};

impl TestDirectory {
    /// With one person in `person.jpg`, who drifts through the four frames of `walk.mp4`.
    pub(crate) fn with_video() -> Self {
        let directory = Self::new();
        directory.write("original.jpg", read_crate_file("../../docs/pictures/photo.jpg"));
        directory.convert_media(
            "-loop 1 -r 5 -i original.jpg -vf scale=192:192 -frames:v 1 person.jpg \
             -vf scale=200:192,crop=192:192:2*n:0,setsar=1 -frames:v 4 -pix_fmt yuv420p walk.mp4",
        );
        std::fs::remove_file(directory.path("original.jpg")).unwrap();
        directory
    }

    fn convert_media(&self, ffmpeg_arguments: &str) {
        let mut command = Command::new("ffmpeg");
        command.args(["-v", "error"]).args(ffmpeg_arguments.split(' ')).current_dir(self.path(""));
        assert!(command.status().expect("the tests need ffmpeg").success());
    }

    fn run_with_stdin(&self, line: &str, name: &str) -> Outcome {
        let file = std::fs::File::open(self.path(name)).unwrap();
        self.command(line).stdin(file).output().unwrap().into()
    }
}

/// The frame number and the number of people of each record of `source`.
fn count_people(records: &[Value], source: &str) -> Vec<(u64, usize)> {
    let records = records.iter().filter(|record| record["source"] == source);
    let count =
        |record: &Value| Some((record["frame"].as_u64()?, record["people"].as_array()?.len()));
    records.map(|record| count(record).unwrap_or_else(|| panic!("{record}"))).collect()
}

/// An uncompressed grey TIFF with one page for each of `pages`, which are `side` pixels square.
fn encode_tiff(pages: &[Vec<u8>], side: u32) -> Vec<u8> {
    const ENTRY_COUNT: u16 = 7;
    let mut bytes = b"II*\0".to_vec();
    for pixels in pages {
        let pixel_offset = bytes.len() as u32 + 4;
        bytes.extend((pixel_offset + pixels.len() as u32).to_le_bytes());
        bytes.extend(pixels);
        bytes.extend(ENTRY_COUNT.to_le_bytes());
        let entries: [(u16, u32); ENTRY_COUNT as usize] = [
            (256, side),
            (257, side),
            (258, 8),
            (259, 1),
            (262, 1),
            (273, pixel_offset),
            (279, side * side),
        ];
        for (tag, value) in entries {
            let field_type: u16 = if [258, 259, 262].contains(&tag) { 3 } else { 4 };
            bytes.extend([tag, field_type].map(u16::to_le_bytes).concat());
            bytes.extend([1, value].map(u32::to_le_bytes).concat());
        }
    }
    bytes.extend([0; 4]);
    bytes
}

#[test]
fn every_video_in_a_directory_is_read_whatever_its_name_and_the_rest_are_counted() {
    let directory = TestDirectory::with_video();
    directory.write("nvr/index.ts", "export const greeting = 'G';\n");
    directory.write("nvr/notes.txt", "camera 1\n");
    directory.write("nvr/.hidden.jpg", directory.read("person.jpg"));
    directory.write("nvr/snapshot", directory.read("person.jpg"));
    let clips =
        [("a.264", "h264"), ("b.dav", "h264"), ("c.ts", "mpegts"), ("d", "mp4"), ("e.asf", "asf")];
    let outputs =
        clips.map(|(name, format)| format!("-frames:v 2 -s 64x64 -f {format} nvr/{name}"));
    directory.convert_media(&format!("-i walk.mp4 {}", outputs.join(" ")));
    directory.convert_media("-f lavfi -i sine=d=0.1 nvr/sound.m4a");

    let outcome = directory.run("predict nvr").assert_exit_code(0);
    let records = outcome.lines();
    for (name, _) in clips {
        assert_eq!(count_people(&records, &format!("nvr/{name}")).len(), 2, "{name}");
    }
    assert_eq!((records.len(), &records[10]["source"]), (11, &"nvr/snapshot".into()));
    assert_eq!(
        outcome.err,
        "passed over 4 files: 3 neither image nor video (nvr/index.ts, ...), \
         1 hidden (nvr/.hidden.jpg)\n"
    );
    let outcome = directory.run("predict nvr/notes.txt").assert_exit_code(1);
    assert_eq!(outcome.lines()[0]["error"], "not an image or a video");
}

#[test]
fn every_frame_and_page_of_a_file_has_a_result_and_an_annotation() {
    let directory = TestDirectory::with_video();
    let second_frame = "-vf drawbox=c=gray:t=fill:enable=eq(n\\,0) -frames:v 2";
    directory.convert_media(&format!(
        "-i walk.mp4 -q:v 2 frames.mjpeg {second_frame} -f apng second.png \
         {second_frame} -c:v libwebp_anim second.webp"
    ));
    let photo = passant::open(directory.path("person.jpg")).unwrap();
    let page: Vec<_> = photo.pixels().map(|pixel| pixel[1]).collect();
    directory.write("second.tif", encode_tiff(&[vec![128; page.len()], page], photo.width()));

    let line = "predict frames.mjpeg second.png second.webp second.tif --annotate out";
    let records = directory.run(line).assert_exit_code(0).lines();
    assert_eq!(count_people(&records, "frames.mjpeg"), [(0, 1), (1, 1), (2, 1), (3, 1)]);
    assert_eq!(records[3]["people"][0]["track"], 1);
    for name in ["second.png", "second.webp", "second.tif"] {
        assert_eq!(count_people(&records, name), [(0, 0), (1, 1)], "{name}");
    }
    assert!(records[9]["people"][0]["track"].is_null(), "pages are not tracked");
    for name in ["frames.mjpeg.mp4", "second.png.mp4", "second.tif.1.jpg", "second.tif.2.jpg"] {
        assert!(directory.path(&format!("out/{name}")).is_file(), "{name}");
    }
    let records = directory.run("predict frames.mjpeg --every 3").assert_exit_code(0).lines();
    assert_eq!(count_people(&records, "frames.mjpeg"), [(0, 1), (3, 1)]);
}

#[test]
fn concatenated_jpegs_on_stdin_each_have_a_result() {
    let directory = TestDirectory::with_video();
    directory.convert_media(
        "-i person.jpg -vf drawbox=c=gray:t=fill blank.jpg -vf hflip,pad=320:192:128:0 other.jpg",
    );
    let jpegs = ["person.jpg", "blank.jpg", "other.jpg"].map(|name| directory.read(name));
    directory.write("three", jpegs.concat());
    let records = directory.run_with_stdin("predict -", "three").assert_exit_code(0).lines();
    assert_eq!(count_people(&records, "-"), [(0, 1), (1, 0), (2, 1)]);

    directory.write("cut", [&jpegs[0], &jpegs[1], &jpegs[2][..1000]].concat());
    let records = directory.run_with_stdin("predict -", "cut").assert_exit_code(1).lines();
    assert!(records.len() == 3 && records[2]["error"].is_string(), "{records:?}");
}

#[test]
fn credentials_appear_in_no_result_message_or_file() {
    // Nothing answers on this port once the listener is dropped.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let url = format!("HTTP://me:SECRET@{address}/live?token=SECRET");
    let directory = TestDirectory::with_labelled_images(1);
    for (line, exit_code) in [
        (format!("predict {url} {url}2 --annotate out --out all.csv"), 1),
        (format!("predict --crop face {url} --format table"), 1),
        (format!("predict --every {url}"), 2),
        (format!("predict 0.png --every={url}"), 2),
        (format!("predict --model {url} 0.png"), 2),
        (format!("predict --summary {url} 0.png"), 2),
        (format!("predict --crop face --annotate {url} 0.png"), 2),
        (format!("doctor {url}"), 2),
    ] {
        let outcome = directory.run(&line).assert_exit_code(exit_code);
        let outcome = outcome.assert_stderr_contains(&address.to_string());
        assert!(
            !(outcome.out.clone() + &outcome.err).contains("SECRET"),
            "{line}: {}",
            outcome.err
        );
    }
    let mut files = directory.read_all_files();
    files.retain(|path, _| {
        !["0.png", "ages.csv", "attributes.csv"].contains(&path.to_str().unwrap())
    });
    assert_eq!(files.len(), 1);
    assert!(!directory.text("all.csv").contains("SECRET"));
}

#[test]
fn confidence_and_max_side_adjust_the_search() {
    let directory = TestDirectory::with_video();
    directory.convert_media("-i person.jpg -vf scale=96:96,pad=1280:96:600:0:gray wide.png");
    let count = |flags: &str| {
        let record = directory.run(&format!("predict wide.png{flags}")).json();
        let people = record["people"].as_array().unwrap().iter();
        people.filter(|person| person["box"].is_array()).count()
    };
    assert_eq!(["", " --max-side 64", " --confidence 1"].map(count), [1, 0, 0]);
    directory.assert_refused("predict wide.png --confidence 50", "at most 1");
}

#[test]
fn the_library_yields_the_commands_records_with_their_images() {
    let directory = TestDirectory::with_video();
    let paths = ["person.jpg", "absent.jpg", "walk.mp4"].map(|name| directory.path(name));
    let output = directory.command("predict").args(&paths).output().unwrap();
    let expected = Outcome::from(output).assert_exit_code(1).out;

    let describer = Describer::builtin(Device::Cpu).unwrap();
    let pipeline = Pipeline::new(describer, PipelineOptions::default());
    let inputs = paths.map(|path| Input::new(path, None)).into();
    let (mut actual, mut sizes, mut track_count) = (String::new(), Vec::new(), 0);
    passant_sys::run_single_threaded(|| {
        for event in pipeline.run_with_images(inputs, |_, _, image| image.into_pixels()) {
            match event {
                Event::Record { record, image } => {
                    actual += &(serde_json::to_string(&record).unwrap() + "\n");
                    sizes.push(image.map(|image| image.width()));
                }
                Event::Track(_) => track_count += 1,
                _ => {}
            }
        }
    });
    assert_eq!((actual, track_count), (expected, 1));
    assert_eq!(sizes, [Some(192), None, Some(192), Some(192), Some(192), Some(192)]);
}
