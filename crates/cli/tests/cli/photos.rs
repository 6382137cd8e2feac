//! Whole photos and video, with the built-in models.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use passant_imaging::{Filter, Rgb, RgbImage, paste, resize};
use serde_json::{Value, json};

use crate::{Outcome, TestDirectory, number, read_crate_file, send_signal};

impl TestDirectory {
    /// With a woman from the waist up in `photo.jpg`.
    fn with_photo() -> Self {
        let directory = Self::new();
        directory.write("photo.jpg", read_crate_file("../../docs/pictures/photo.jpg"));
        directory
    }

    /// The photo drifts across two seconds of grey, is gone for two, and is back for one.
    fn create_video(&self, name: &str) {
        let filter = "[1]scale=200:-2[p];[0][p]overlay=20+15*t:24:enable='lt(t,2)+gte(t,4)'";
        let line = format!(
            "-v error -f lavfi -i color=gray:320x224:r=5:d=5 -i photo.jpg -filter_complex {filter} {name}"
        );
        let status =
            Command::new("ffmpeg").args(line.split(' ')).current_dir(self.path("")).status();
        assert!(status.expect("the tests need ffmpeg").success());
    }

    fn lines(&self, name: &str) -> Vec<Value> {
        self.text(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn people(record: &Value) -> &[Value] {
    record["people"].as_array().unwrap_or_else(|| panic!("{record}"))
}

#[test]
fn a_portrait_is_one_person_whose_face_gives_the_age_and_whose_shoes_are_unknown() {
    let record = TestDirectory::with_photo().run("predict photo.jpg").json();
    let [person] = people(&record) else { panic!("{record}") };
    assert_eq!([&person["age"]["from"], &person["gender"]["label"]], ["face", "female"]);
    assert!(
        person["box"].is_array() && person["face"].is_array() && number(&person["score"]) > 0.3
    );
    assert!(person["attributes"]["boots"].is_null() && person["attributes"]["hat"].is_number());
}

#[test]
fn a_small_person_on_the_seam_of_two_tiles_is_found_once_and_an_empty_image_is_a_result() {
    let directory = TestDirectory::with_photo();
    let mut wide = RgbImage::from_pixel(3600, 400, Rgb([128; 3]));
    wide.save(directory.path("empty.png")).unwrap();
    let photo = passant::open(directory.path("photo.jpg")).unwrap();
    paste(&mut wide, &resize(&photo, 200, 200, Filter::Bilinear), [1180, 200]);
    wide.save(directory.path("wide.png")).unwrap();
    RgbImage::new(1, 1).save(directory.path("dot.png")).unwrap();
    let records = directory.run("predict wide.png empty.png dot.png").assert_exit_code(0).lines();
    assert_eq!(records.iter().map(|record| people(record).len()).collect::<Vec<_>>(), [1, 0, 0]);
    assert!((1230.0..1290.0).contains(&number(&people(&records[0])[0]["face"][0])));
}

#[test]
fn own_boxes_give_the_same_people_from_a_table_and_from_coco() {
    let directory = TestDirectory::with_photo();
    directory.write(
        "boxes/a.csv",
        "\u{feff}Image;X0;Y0;X1;Y1\r\nphoto.jpg;20;10;370;600\r\nother.jpg;1;1;9;9\r\n",
    );
    let annotations = [(1, [20, 10, 350, 590]), (2, [0, 0, 50, 50])]
        .map(|(kind, bbox)| json!({"image_id": 7, "category_id": kind, "bbox": bbox}));
    let categories = json!([{"id": 1, "name": "person"}, {"id": 2, "name": "flag"}]);
    let images = json!([{"id": 7, "file_name": "photo.jpg"}]);
    directory.write(
        "a.json",
        json!({"images": images, "annotations": annotations, "categories": categories}).to_string(),
    );
    let record = directory.run("predict photo.jpg --boxes boxes/a.csv").json();
    assert_eq!(record, directory.run("predict photo.jpg --boxes a.json").json());
    let [person] = people(&record) else { panic!("{record}") };
    assert_eq!([&person["box"], &person["score"]], [&json!([20, 10, 370, 512]), &Value::Null]);
    assert!(person["face"].is_array());
    for (row, code, message) in [
        ("photo.jpg,0.1,0.1,0.5,0.9", 2, "fractions"),
        ("photo.jpg,300,10,20,400", 2, "inverted"),
        ("photo.jpg,600,10,700,400", 1, "outside"),
        ("other.jpg,1,1,9,9", 2, "none of the inputs"),
    ] {
        directory.write("bad.csv", format!("image,x0,y0,x1,y1\n{row}\n"));
        directory
            .run("predict photo.jpg --boxes bad.csv")
            .assert_exit_code(code)
            .assert_stderr_contains(message);
    }
}

#[test]
fn annotations_keep_the_directories_and_no_output_ever_replaces_an_input() {
    let (directory, photo) =
        (TestDirectory::new(), read_crate_file("../../docs/pictures/photo.jpg"));
    ["in/a/x.jpg", "in/b/x.jpg"].into_iter().for_each(|name| directory.write(name, &photo));
    for _ in 0..2 {
        assert_eq!(
            directory.run("predict in --annotate in/out").assert_exit_code(0).lines().len(),
            2
        );
    }
    assert!(
        directory.read("in/out/a/x.jpg") == directory.read("in/out/b/x.jpg")
            && directory.read("in/out/a/x.jpg") != photo
    );
    directory
        .run("predict in/a --annotate in/b/../a")
        .assert_exit_code(2)
        .assert_stderr_contains("would be overwritten");
    directory
        .run("predict in/a --summary in/a/x.jpg")
        .assert_exit_code(2)
        .assert_stderr_contains("would be overwritten");
    directory
        .run("predict --summary in/b/x.jpg in/a/x.jpg")
        .assert_exit_code(2)
        .assert_stderr_contains("was not written by Passant");
    assert!(directory.read("in/a/x.jpg") == photo && directory.read("in/b/x.jpg") == photo);
}

#[test]
fn shards_cover_a_directory_once_whether_they_count_from_zero_or_one() {
    let directory = TestDirectory::with_labelled_images(7);
    let of = |shard| {
        directory
            .run(&format!("predict --crop face . --shard {shard}/3"))
            .assert_exit_code(0)
            .lines()
    };
    let mut all = [of(1), of(2), of(3)].concat();
    all.sort_by_key(|record| record["source"].to_string());
    assert_eq!((all, of(0)), (directory.run("predict --crop face .").lines(), of(3)));
    directory.run("predict . --shard 4/3").assert_exit_code(2);
}

#[test]
fn a_video_has_a_line_for_each_frame_a_track_for_each_visit_and_an_annotated_copy() {
    let directory = TestDirectory::with_photo();
    directory.create_video("clip.gif");
    let frames = directory
        .run("predict clip.gif --summary tracks.jsonl --annotate out")
        .assert_exit_code(0)
        .lines();
    let tracks = |frame: &Value| {
        people(frame).iter().map(|person| number(&person["track"]) as u8).collect::<Vec<_>>()
    };
    let expected = [vec![vec![1]; 10], vec![vec![]; 10], vec![vec![2]; 5]].concat();
    assert_eq!(frames.iter().map(tracks).collect::<Vec<_>>(), expected);
    assert_eq!([&frames[7]["frame"], &frames[7]["time"]], [&json!(7), &json!(1.4)]);
    let summary = directory.lines("tracks.jsonl");
    assert_eq!(
        summary.iter().map(|track| &track["frames"]).collect::<Vec<_>>(),
        [&json!([0, 9]), &json!([20, 24])]
    );
    assert_eq!(summary[0]["age"], people(&frames[9])[0]["age"]);
    let csv =
        directory.run("predict out/clip.gif.mp4 --every 10 --format csv").assert_exit_code(0).out;
    assert!(
        csv.contains(",frame,time,track,") && csv.contains(",,10,2,,") && csv.lines().count() == 4,
        "{csv}"
    );
    let without =
        directory.command("predict out/clip.gif.mp4 photo.jpg").env("PATH", "").output().unwrap();
    assert_eq!(
        Outcome::from(without)
            .assert_exit_code(1)
            .assert_stderr_contains("needs the ffmpeg program")
            .lines()
            .len(),
        2
    );
}

#[test]
fn ctrl_c_on_an_endless_pipe_still_writes_the_summary() {
    let directory = TestDirectory::with_photo();
    directory.create_video("-pix_fmt yuv420p clip.y4m");
    let mut command = directory.command("predict - --summary tracks.jsonl");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, bytes) = (child.stdin.take().unwrap(), directory.read("clip.y4m"));
    let feeder = std::thread::spawn(move || (input.write_all(&bytes), input));
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.nth(3).unwrap().unwrap();
    send_signal(&child, "INT");
    assert!(lines.count() >= 2);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    drop(feeder.join());
    assert_eq!(directory.lines("tracks.jsonl")[0]["track"], 1);
}

#[test]
fn a_detector_trains_on_a_table_of_boxes_and_is_scored_and_used() {
    let directory = TestDirectory::with_photo();
    let photo = passant::open(directory.path("photo.jpg")).unwrap();
    let mut table = "image,split,kind,x0,y0,x1,y1\n".to_owned();
    for (side, split) in [(256, "train"), (250, "train"), (240, "val"), (230, "test")] {
        resize(&photo, side, side, Filter::Bilinear)
            .save(directory.path(&format!("{side}.png")))
            .unwrap();
        for (kind, corners) in [("person", [20, 15, 365, 512]), ("face", [177, 72, 272, 178])] {
            table += &format!(
                "{side}.png,{split},{kind},{}\n",
                corners.map(|c| (c * side / 512).to_string()).join(",")
            );
        }
    }
    directory.write("boxes.csv", table);
    directory.write("short.toml", "init = 'builtin'\nrecipe = { epochs = 1, rate = 1e-5, backbone_rate = 0, calibrate = false }");
    directory.run("train short.toml --data boxes.csv --out run").assert_exit_code(0);
    let scores =
        directory.run("eval --model run --data boxes.csv --format json --report report").json();
    assert_eq!([&scores["person_ap50"], &scores["face_ap50"]], [100.0; 2]);
    assert!(!people(&directory.run("predict photo.jpg --model run").json()).is_empty());
}
