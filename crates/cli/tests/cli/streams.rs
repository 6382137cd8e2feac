//! Video files, pipes and network streams.

#[path = "../../../video/tests/video/servers.rs"]
mod servers;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use self::servers::{Request, RtspCamera, spawn_file_server, spawn_server, write_response};
use crate::{Outcome, TestDirectory, number};

/// Six frames without people.
const PATTERN_INPUT: &str = "-f lavfi -i testsrc2=s=64x48:r=25:d=0.24";

fn generate_media(directory: &TestDirectory, arguments: &str) {
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-v", "error"]).args(arguments.split_whitespace());
    let status = command.current_dir(directory.path("")).status();
    assert!(status.expect("the tests need ffmpeg").success());
}

/// The number of frame records of the source that ends with `name`, and its error message.
fn count_frames<'a>(records: &'a [Value], name: &str) -> (usize, Option<&'a str>) {
    let records =
        records.iter().filter(|record| record["source"].as_str().unwrap().ends_with(name));
    let error = records.clone().find_map(|record| record["error"].as_str());
    (records.filter(|record| record["frame"].is_number()).count(), error)
}

#[test]
fn a_recorder_directory_is_read_by_content_and_a_piped_mp4_is_not_damaged() {
    let directory = TestDirectory::new();
    directory.write("nvr/player.ts", "export const video = 1;\n");
    generate_media(
        &directory,
        &format!("{PATTERN_INPUT} nvr/cam.ts -f h264 nvr/cam.264 -f asf nvr/cam piped.mp4"),
    );
    let mut command = directory.command("predict nvr -");
    command.stdin(std::fs::File::open(directory.path("piped.mp4")).unwrap());
    let records = Outcome::from(command.output().unwrap()).assert_exit_code(0).lines();
    for name in ["nvr/cam.ts", "nvr/cam.264", "nvr/cam", "-"] {
        assert_eq!(count_frames(&records, name), (6, None), "{name}");
    }
    assert_eq!(records.len(), 24);
}

#[test]
fn a_static_download_is_complete_and_a_cut_one_or_audio_is_an_error() {
    let directory = TestDirectory::new();
    generate_media(
        &directory,
        &format!("{PATTERN_INPUT} -f lavfi -i sine=d=0.2 -map 0 -g 1 a.ts -map 1 audio.mp4"),
    );
    let bytes = directory.read("a.ts");
    let cut_address = spawn_server(move |_, socket| {
        Request::read(&socket)?;
        let headers = format!("Content-Length: {}\r\n", bytes.len());
        write_response(&socket, "200 OK", &headers, &bytes[..bytes.len() * 2 / 3])
    });
    let address = spawn_file_server(&directory.path(""));
    let line = format!("predict http://{address}/a.ts http://{cut_address}/cut.ts audio.mp4");
    let records = directory.run(&line).assert_exit_code(1).lines();
    assert_eq!(count_frames(&records, "/a.ts"), (6, None));
    let (frame_count, error) = count_frames(&records, "/cut.ts");
    assert!((1..6).contains(&frame_count) && error.unwrap().contains("cut off"), "{records:?}");
    assert!(count_frames(&records, "audio.mp4").1.unwrap().contains("no video stream"));
}

#[test]
fn credentials_reach_no_output_file_name_or_child_process() {
    let directory = TestDirectory::new();
    generate_media(&directory, &format!("{PATTERN_INPUT} -g 2 -hls_time 0.08 list.m3u8"));
    std::fs::remove_file(directory.path("list1.ts")).unwrap();
    // This ffmpeg records its arguments and environment, and runs the next one on the PATH.
    let script =
        "#!/bin/sh\n{ echo \"$@\"; env; } >> child.log\nPATH=${PATH#*:} exec ffmpeg \"$@\"\n";
    directory.write("bin/ffmpeg", script);
    std::fs::set_permissions(directory.path("bin/ffmpeg"), PermissionsExt::from_mode(0o755))
        .unwrap();
    let path = format!("{}:{}", directory.path("bin").display(), std::env::var("PATH").unwrap());

    let address = spawn_file_server(&directory.path(""));
    let urls = [
        format!("HTTP://me:SECRET@{address}/list.m3u8?token=SECRET"),
        format!("http://{address}/list0.ts?user=me@example.com&password=SECRET"),
        format!("http://{address}/user=admin&password=SECRET"),
        format!("rstp://me:SECRET@{address}/misspelt"),
    ];
    let line = format!("predict {} --annotate out --summary tracks.jsonl", urls.join(" "));
    let output = directory.command(&line).env("PATH", path).env("CAMERA_URL", &urls[0]).output();
    let outcome = Outcome::from(output.unwrap()).assert_exit_code(1);
    let records = outcome.lines();
    let (frame_count, error) = count_frames(&records, "/list.m3u8");
    assert!(frame_count == 4 && error.unwrap().contains("segment"), "{records:?}");
    assert_eq!(count_frames(&records, "/list0.ts"), (2, None));
    assert!(directory.text("child.log").contains("rawvideo"));

    let usage_error = directory.run(&format!("predict --every {}", urls[0])).assert_exit_code(2);
    let mut texts = vec![outcome.out, outcome.err, usage_error.err];
    let entries = ["", "out"].into_iter().flat_map(|name| directory.path(name).read_dir().unwrap());
    for entry in entries.map(Result::unwrap) {
        texts.push(entry.path().display().to_string());
        texts.push(String::from_utf8_lossy_owned(std::fs::read(entry.path()).unwrap_or_default()));
    }
    assert_eq!(texts.iter().find(|text| text.contains("SECRET")), None);
}

#[test]
fn an_rtsp_camera_that_drops_is_reconnected_and_the_gap_is_reported() {
    let directory = TestDirectory::new();
    generate_media(&directory, RtspCamera::FRAME_ARGUMENTS);
    let camera = RtspCamera::new(directory.read("frame.h264"));
    let address = spawn_server(move |connection_index, socket| {
        camera.serve_client(socket, |frame_index| connection_index > 0 || frame_index < 5)
    });
    let mut command = directory.command(&format!("predict rtsp://me:SECRET/1@{address}/main"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut records =
        lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let record = records.find(|record| number(&record["frame"]) >= 5.0).unwrap();
    child.kill().unwrap();
    assert_eq!(record["source"], format!("rtsp://{address}/main"));
    assert!(number(&record["time"]) > 0.5, "the time includes the retry delay: {record}");
    let outcome = Outcome::from(child.wait_with_output().unwrap());
    assert!(!outcome.assert_stderr_contains("after a gap of").err.contains("SECRET"));
}
