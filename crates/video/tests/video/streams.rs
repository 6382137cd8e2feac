//! Downloads and live streams from loopback servers.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use passant_video::{Frame, Frames, Options, Source, StreamEvent, VideoError};

use crate::files::rotate_mp4;
use crate::servers::{
    FRAME_INTERVAL, Request, RtspCamera, send_paced_frames, spawn_file_server, spawn_server,
    write_response,
};
use crate::{PATTERN_INPUT, TestDirectory, get_indices, get_milliseconds, read_source};

const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(20)];
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

fn build_options() -> Options {
    let stall_timeout = Duration::from_secs(120);
    Options { stall_timeout, retry_delays: RETRY_DELAYS.into(), ..Options::default() }
}

fn read_url(url: String) -> (Vec<Frame>, Option<VideoError>) {
    read_source(Source::Stream(url), build_options())
}

/// Reads more slowly than ffmpeg decodes, so that a source that is taken as live loses frames.
#[track_caller]
fn assert_reads_every_frame(url: String) {
    let frames = Frames::open(Source::Stream(url.clone()), build_options()).unwrap();
    let frames = frames.inspect(|_| sleep(Duration::from_millis(3))).collect::<Result<Vec<_>, _>>();
    let frames = frames.unwrap_or_else(|error| panic!("{url}: {error}"));
    assert_eq!(get_indices(&frames), Vec::from_iter(0..60), "{url}");
    assert_eq!(get_milliseconds(&frames)[59], 5900, "{url}");
}

/// Answers each request with `headers` and `body`, and closes the connection.
fn spawn_response_server(headers: String, body: Vec<u8>) -> SocketAddr {
    spawn_server(move |_, socket| {
        Request::read(&socket)?;
        write_response(&socket, "200 OK", &headers, &body)
    })
}

fn encode_chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

#[test]
fn a_static_file_without_range_support_gives_every_frame() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!(
        "{PATTERN_INPUT} -c:v libx264 a.ts a.mkv -qp 0 index-last.mp4 \
         -g 10 -hls_time 1 -hls_list_size 0 list.m3u8"
    ));
    let address = spawn_file_server(directory.0.path());
    for name in ["a.ts", "a.mkv", "index-last.mp4", "list.m3u8"] {
        assert_reads_every_frame(format!("HTTP://{address}/it's/{name}"));
    }
    directory.write_file("phone.mp4", rotate_mp4(directory.read_file("index-last.mp4")));
    assert_eq!(read_url(format!("http://{address}/phone.mp4")).0[0].image.dimensions(), (96, 128));
}

#[test]
fn a_static_file_of_unknown_length_gives_every_frame() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -c:v libx264 a.ts"));
    let bytes = directory.read_file("a.ts");
    let chunks = [encode_chunk(&bytes), encode_chunk(&[])].concat();
    for (headers, body) in [(CHUNKED, chunks), ("", bytes.clone())] {
        assert_reads_every_frame(format!(
            "http://{}/",
            spawn_response_server(headers.into(), body)
        ));
    }
    let address = spawn_server(move |_, mut socket| socket.write_all(&bytes));
    assert_reads_every_frame(format!("tcp://{address}"));
}

#[test]
fn a_download_that_ends_early_gives_its_frames_and_then_an_error() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -movflags faststart a.mp4 -c:v libx264 a.ts"));
    // The cut is between two frames, so that only the transport can show it.
    let ts = directory.read_file("a.ts");
    let packet_count = ts.len() / 188 / 2;
    let is_frame_start = |packet: &[u8]| packet[1..3] == [0x41, 0x00];
    let length =
        188 * (packet_count + ts.chunks(188).skip(packet_count).position(is_frame_start).unwrap());
    let (mp4, ts_start) = (directory.read_file("a.mp4"), ts[..length].to_vec());
    let declare_length = |bytes: &[u8]| format!("Content-Length: {}\r\n", bytes.len());
    let cases = [
        ("MP4", spawn_response_server(declare_length(&mp4), mp4[..mp4.len() / 3].into())),
        ("MPEG-TS", spawn_response_server(declare_length(&ts), ts_start.clone())),
        ("chunked", spawn_response_server(CHUNKED.into(), encode_chunk(&ts_start))),
        // Closing a socket whose request is unread sends a TCP reset.
        (
            "reset",
            spawn_server(move |_, socket| {
                socket.peek(&mut [0])?;
                write_response(&socket, "200 OK", "", &ts_start)?;
                sleep(Duration::from_millis(300));
                Ok(())
            }),
        ),
    ];
    for (case, address) in cases {
        let (frames, error) = read_url(format!("http://{address}/video"));
        assert!((5..55).contains(&frames.len()), "{case}: {} frames, {error:?}", frames.len());
        assert!(matches!(error, Some(VideoError::Damaged(_))), "{case}: {error:?}");
    }
}

#[test]
fn a_missing_segment_or_file_is_an_error_that_quotes_no_secret() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -g 10 -hls_time 1 -hls_list_size 0 list.m3u8"));
    std::fs::remove_file(directory.get_path("list2.ts")).unwrap();
    let address = spawn_file_server(directory.0.path());
    for (name, frame_count, cause) in [("list.m3u8", 50, "a segment"), ("absent.mp4", 0, "404")] {
        let (frames, error) =
            read_url(format!("http://me:SECRET@{address}/key=SECRET/{name}?token=SECRET"));
        let message = format!("{0} {0:?}", error.unwrap());
        assert_eq!(frames.len(), frame_count);
        assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
    }
}

fn create_camera() -> RtspCamera {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(RtspCamera::FRAME_ARGUMENTS);
    RtspCamera::new(directory.read_file("frame.h264"))
}

#[test]
fn rtsp_uses_tcp_where_udp_is_blocked_and_udp_where_tcp_is_refused() {
    let camera = create_camera();
    for (scheme, is_udp_only) in [("rtsp", false), ("RTSPT", false), ("rtsp", true)] {
        let (camera, options) = (RtspCamera { is_udp_only, ..camera.clone() }, build_options());
        let stop = options.stop.clone();
        let address = spawn_server(move |_, socket| {
            camera.serve_client(socket, |_| !stop.load(Ordering::Relaxed))
        });
        let source = Source::Stream(format!("{scheme}://me:SECRET/1@{address}/main"));
        let mut frames = Frames::open(source, options.clone()).unwrap();
        assert_eq!(frames.next().unwrap().unwrap().image.dimensions(), (64, 32));
        options.stop.store(true, Ordering::Relaxed);
        assert!(frames.next().is_none());
    }
}

#[test]
fn a_wrong_rtsp_password_fails_at_once_and_a_short_recording_is_an_error() {
    let camera = RtspCamera { duration_seconds: Some(60), ..create_camera() };
    let address = spawn_server(move |_, socket| camera.serve_client(socket, |index| index < 10));
    let (_, error) = read_url(format!("rtsp://me:wrong@{address}/main"));
    assert!(matches!(&error, Some(VideoError::ConnectionFailed(cause)) if cause.contains("401")));
    let (frames, error) = read_url(format!("rtsp://me:SECRET%2F1@{address}/main"));
    assert!(frames.len() >= 9 && matches!(error, Some(VideoError::Damaged(_))), "{error:?}");
}

/// Checks that a slow consumer skips frames of the live stream that `serve_client` sends while its
/// callback returns `true`. The stream then drops, refuses one connection, returns, and drops for good.
fn assert_drops_frames_and_reconnects(
    url_prefix: &str,
    serve_client: impl Fn(TcpStream, &dyn Fn() -> bool) -> std::io::Result<()> + Send + Sync + 'static,
) {
    let should_disconnect = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    let flags = should_disconnect.clone();
    let address = spawn_server(move |index, socket| match index {
        0 | 2 => serve_client(socket, &|| !flags[index / 2].load(Ordering::Relaxed)),
        _ => Ok(()),
    });
    let events = Arc::new(Mutex::new(Vec::new()));
    let recorded_events = events.clone();
    let record_event =
        move |event: &StreamEvent| recorded_events.lock().unwrap().push(event.clone());
    let options = Options { on_event: Some(Arc::new(record_event)), ..build_options() };
    let (mut frames, mut error) = (Vec::<Frame>::new(), None);
    for result in Frames::open(Source::Stream(format!("{url_prefix}{address}")), options).unwrap() {
        match result {
            Ok(frame) => frames.push(frame),
            Err(actual) => error = Some(actual),
        }
        let has_skipped = frames.last().is_some_and(|last| last.index >= frames.len() as u64);
        should_disconnect[0].store(has_skipped, Ordering::Relaxed);
        should_disconnect[1].store(events.lock().unwrap().len() >= 3, Ordering::Relaxed);
        assert!(has_skipped || frames.len() < 500, "the stream was not recognised as live");
        sleep(if has_skipped { Duration::ZERO } else { 3 * FRAME_INTERVAL });
    }
    assert!(
        matches!(error, Some(VideoError::RetriesExhausted { attempt_count: 2, .. })),
        "{error:?} after frames {:?}",
        get_indices(&frames)
    );
    assert!(frames.is_sorted_by(|a, b| a.index < b.index && a.time <= b.time));
    let events = events.lock().unwrap();
    let attempts = events.iter().map(|event| match event {
        StreamEvent::Disconnected { attempt, retry_delay, .. } => Some((*attempt, *retry_delay)),
        StreamEvent::Reconnected { .. } => None,
    });
    let [first, second] = [0, 1].map(|index| Some((index + 1, RETRY_DELAYS[index])));
    assert_eq!(attempts.collect::<Vec<_>>(), [first, second, None, first, second]);
    let StreamEvent::Reconnected { frame_index, gap_seconds } = events[2] else { unreachable!() };
    let position = frames.iter().position(|frame| frame.index == frame_index).unwrap();
    assert!((frames[position].time - frames[position - 1].time - gap_seconds).abs() < 1e-6);
}

#[test]
fn an_rtsp_camera_drops_late_frames_and_reconnects() {
    let camera = create_camera();
    assert_drops_frames_and_reconnects("rtsp://me:SECRET%2F1@", move |socket, should_send| {
        camera.serve_client(socket, |_| should_send())
    });
}

#[test]
fn an_mjpeg_camera_drops_late_frames_and_reconnects() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -frames:v 1 frame.jpg"));
    let jpeg = directory.read_file("frame.jpg");
    let headers =
        format!("--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", jpeg.len());
    let part = [headers.as_bytes(), &jpeg, b"\r\n"].concat();
    assert_drops_frames_and_reconnects("http://", move |mut socket, should_send| {
        Request::read(&socket)?;
        let content_type = "Content-Type: multipart/x-mixed-replace; boundary=frame\r\n";
        write_response(&socket, "200 OK", content_type, &[])?;
        send_paced_frames(|_| socket.write_all(&part).map(|()| should_send()))
    });
}

#[test]
fn a_tcp_stream_at_playback_speed_drops_late_frames_and_reconnects() {
    assert_drops_frames_and_reconnects("tcp://", |mut socket, should_send| {
        socket.write_all(b"YUV4MPEG2 W64 H32 F25:1 C420\n")?;
        let frame = [b"FRAME\n".as_slice(), &[128; 64 * 32 * 3 / 2]].concat();
        send_paced_frames(|_| socket.write_all(&frame).map(|()| should_send()))
    });
}

#[test]
fn a_live_playlist_ends_without_an_error_at_its_end_tag() {
    let directory = TestDirectory::new();
    directory.run_ffmpeg(&format!("{PATTERN_INPUT} -t 3 -g 10 -hls_time 1 list.m3u8"));
    let playlist = String::from_utf8(directory.read_file("list.m3u8")).unwrap();
    directory.write_file("live.m3u8", playlist.replace("#EXT-X-ENDLIST", ""));
    let url = format!("http://{}/live.m3u8", spawn_file_server(directory.0.path()));
    let mut frames = Frames::open(Source::Stream(url), build_options()).unwrap();
    frames.next().unwrap().unwrap();
    std::fs::rename(directory.get_path("list.m3u8"), directory.get_path("live.m3u8")).unwrap();
    assert_eq!(frames.map(|frame| frame.unwrap().index).last(), Some(29));
}

#[test]
fn a_silent_server_stalls() {
    let address =
        spawn_server(|_, mut socket| std::io::copy(&mut socket, &mut std::io::sink()).map(drop));
    let options = Options { stall_timeout: Duration::from_millis(200), ..Options::default() };
    let (frames, error) = read_source(Source::Stream(format!("tcp://{address}")), options);
    assert!(frames.is_empty() && matches!(error, Some(VideoError::Stalled(_))), "{error:?}");
}
