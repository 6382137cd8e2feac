//! Search and tracking in video with the built-in models, and `eval` on tracking sequences.

use std::process::Command;

use passant_imaging::{Filter, Rgb, RgbImage, paste, resize};
use serde_json::Value;

use crate::{TestDirectory, number, read_crate_file};

const GREY: Rgb<u8> = Rgb([128; 3]);

/// A photo of one person from the waist up, `side` pixels high.
fn load_portrait(side: u32) -> RgbImage {
    let photo = passant::decode(&read_crate_file("../../docs/pictures/photo.jpg")).unwrap();
    let person = passant::PixelBox::new([0.0, 0.0, 384.0, 512.0]).unwrap().crop(&photo).unwrap();
    resize(&person, side * 3 / 4, side, Filter::Bilinear)
}

fn compose_frame([width, height]: [u32; 2], sprite: &RgbImage, positions: &[[u32; 2]]) -> RgbImage {
    let mut frame = RgbImage::from_pixel(width, height, GREY);
    positions.iter().for_each(|&position| paste(&mut frame, sprite, position));
    frame
}

/// Encodes `frames` at `rate` per second, each repeated `repeat_count` times.
fn write_video(
    directory: &TestDirectory,
    name: &str,
    rate: u32,
    repeat_count: u32,
    frames: &[RgbImage],
) {
    directory.write(
        "frames.rgb",
        frames.iter().map(|frame| &frame.as_raw()[..]).collect::<Vec<_>>().concat(),
    );
    let (width, height) = frames[0].dimensions();
    let line = format!(
        "-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate}/{repeat_count} -i frames.rgb \
         -vf format=yuv420p,fps={rate} -c:v libx264 -preset ultrafast -crf 12 {name}"
    );
    let status =
        Command::new("ffmpeg").args(line.split(' ')).current_dir(directory.path("")).status();
    assert!(status.expect("the tests need ffmpeg").success());
}

/// The track numbers in each frame of `passant predict ARGUMENTS`.
fn predict_tracks(directory: &TestDirectory, arguments: &str) -> Vec<Vec<u64>> {
    let list_tracks = |record: &Value| {
        let people = record["people"].as_array().unwrap().iter();
        people.map(|person| person["track"].as_u64().unwrap()).collect()
    };
    let outcome = directory.run(&format!("predict {arguments}")).assert_exit_code(0);
    outcome.lines().iter().map(list_tracks).collect()
}

#[test]
fn three_small_people_in_a_4k_video_are_in_every_frame() {
    let directory = TestDirectory::new();
    let frame =
        compose_frame([3840, 2160], &load_portrait(200), &[[200, 1900], [1900, 1000], [3500, 90]]);
    write_video(&directory, "4k.mp4", 25, 7, &[frame]);
    assert_eq!(predict_tracks(&directory, "4k.mp4"), [[1, 2, 3]; 7]);
}

#[test]
fn a_walker_at_one_frame_a_second_is_one_track() {
    let (directory, sprite) = (TestDirectory::new(), load_portrait(160));
    let frames =
        [0, 1, 2, 3].map(|second| compose_frame([576, 224], &sprite, &[[10 + 140 * second, 40]]));
    write_video(&directory, "walk.mp4", 1, 1, &frames);
    assert_eq!(predict_tracks(&directory, "walk.mp4"), [[1]; 4]);
}

#[test]
fn no_track_crosses_a_cut_even_if_every_frame_that_is_read_follows_one() {
    let (directory, sprite) = (TestDirectory::new(), load_portrait(160));
    let shots = [0, 7, 1, 6, 2, 5, 3, 4].map(|bits| {
        let colour = Rgb([0, 1, 2].map(|channel| 70 + 120 * (bits >> channel & 1)));
        let mut frame = RgbImage::from_pixel(320, 192, colour);
        paste(&mut frame, &sprite, [100, 32]);
        frame
    });
    write_video(&directory, "shots.mp4", 5, 10, &shots);
    let expected: Vec<_> = (1..=8).map(|track| [track]).collect();
    assert_eq!(predict_tracks(&directory, "shots.mp4 --every 10"), expected);
}

/// 30 frames in which one person drifts, and a second one is present from frame 7 to frame 22.
fn create_two_person_frames() -> Vec<RgbImage> {
    let sprite = load_portrait(160);
    let create_frame = |index: u32| {
        let count = 1 + usize::from((7..=22).contains(&index));
        compose_frame([448, 224], &sprite, &[[2 * index, 40], [310, 40]][..count])
    };
    (0..30).map(create_frame).collect()
}

#[test]
fn a_track_starts_and_ends_between_key_frames_with_any_number_of_threads() {
    let directory = TestDirectory::new();
    write_video(&directory, "two.mp4", 30, 1, &create_two_person_frames());
    let expected = [vec![vec![1]; 7], vec![vec![1, 2]; 16], vec![vec![1]; 7]].concat();
    assert_eq!(predict_tracks(&directory, "two.mp4"), expected);
    let [one, two] = [1, 2].map(|count| {
        directory.run(&format!("predict two.mp4 --threads {count}")).assert_exit_code(0).out
    });
    assert_eq!(one, two);
}

#[test]
fn eval_scores_the_rows_that_predict_prints() {
    let directory = TestDirectory::new();
    directory.write("set/a/gt/gt.txt", "");
    write_video(&directory, "set/a/clip.mp4", 30, 1, &create_two_person_frames());
    let rows = directory.run("predict set/a/clip.mp4 --format mot").assert_exit_code(0).out;
    let evaluate = |labels: String| {
        directory.write("set/a/gt/gt.txt", labels);
        directory.run("eval --data set --format json").json()
    };
    let scores = evaluate(rows.clone());
    assert_eq!([&scores["mota"], &scores["idf1"], &scores["sequences"]["a"]["hota"]], [100.0; 3]);
    // Without its labels, the 16 boxes of the second track are false positives.
    let first_track = rows.lines().filter(|row| row.split(',').nth(1) == Some("1"));
    let scores = evaluate(first_track.collect::<Vec<_>>().join("\n"));
    assert!((number(&scores["mota"]) - 100.0 * (1.0 - 16.0 / 30.0)).abs() < 1e-9, "{scores}");
}

#[test]
fn eval_reads_images_and_names_what_a_sequence_lacks() {
    let directory = TestDirectory::new();
    directory.write(
        "a/gt/gt.txt",
        "1,1,7,45,108,156,1,1,1\n2,1,7,45,108,156,1,1,1\n3,1,7,45,108,156,1,1,1\n",
    );
    std::fs::create_dir(directory.path("a/img1")).unwrap();
    let frame = compose_frame([320, 224], &load_portrait(160), &[[0, 40]]);
    ["9", "10"]
        .iter()
        .for_each(|name| frame.save(directory.path(&format!("a/img1/{name}.png"))).unwrap());
    directory.run("eval --data a").assert_exit_code(2).assert_stderr_contains("`frameRate=30`");
    directory.write("a/seqinfo.ini", "[Sequence]\r\nframeRate=5\r\n");
    directory.run("eval --data a").assert_exit_code(1).assert_stderr_contains("cover 3 frames");
    let table = directory.run("eval --data a --max-frames 2").assert_exit_code(0).out;
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().take(4).collect();
    assert_eq!(row, ["a", "2", "100.00", "100.00"], "{table}");
    directory
        .run("eval --data a --model rmfa-lite")
        .assert_exit_code(2)
        .assert_stderr_contains("needs a detector");
    directory.run("eval --data a/img1").assert_exit_code(2).assert_stderr_contains("--model");
}
