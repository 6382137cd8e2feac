//! Public names of URLs.

use std::path::Path;

use passant_video::{Options, Source, VideoError, get_public_name};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::read_source;

#[test]
fn a_public_name_keeps_the_host_and_path() {
    for (name, expected) in [
        ("rtsp://me:p@s/s@camera:554/1?token=x", "rtsp://camera:554/1"),
        ("HTTP://me:pw@Host/List.m3u8?token=T", "http://Host/List.m3u8"),
        ("http://host:81/v?user=me@example.com&password=pw", "http://host:81/v"),
        ("rtspt://me:pw@[::1]:554/a/b", "rtspt://[::1]:554/a/b"),
        ("rtsp://camera/user=admin&password=pw&channel=1", "rtsp://camera/"),
        ("https://host/a.mp4;jsessionid=pw", "https://host/a.mp4"),
        ("https://host/@me/clip@2x.mp4", "https://host/@me/clip@2x.mp4"),
        ("https://host/2026/12:30:05.mp4", "https://host/2026/12:30:05.mp4"),
        ("rtmp://host/live/stream-key", "rtmp://host/live/"),
        ("udp://@:1234", "udp://:1234"),
        ("rtsp://me:password-without-host", "rtsp://redacted"),
        ("a@b?.mp4", "a@b?.mp4"),
        ("clips/user=admin.mp4", "clips/user=admin.mp4"),
    ] {
        assert_eq!(get_public_name(name), expected);
    }
}

#[test]
fn any_scheme_spelling_is_a_stream_and_a_path_is_not() {
    for name in ["RTSP://camera", "rtspt://camera", "rstp://camera", "http:/host", "/dev/video0"] {
        assert!(Source::parse_stream(Path::new(name)).is_some(), "{name}");
    }
    for name in ["clip.mp4", "http", "rtsp:clip.mp4", "clips/a://b.mp4"] {
        assert!(Source::parse_stream(Path::new(name)).is_none(), "{name}");
    }
}

#[test]
fn an_invalid_url_is_refused_without_a_connection() {
    for url in ["rstp://127.0.0.1/a", "http://me:pw/a", "http://127.0.0.1/a\nfile b"] {
        let (_, error) = read_source(Source::Stream(url.into()), Options::default());
        assert!(matches!(error, Some(VideoError::InvalidUrl(_))), "{url}: {error:?}");
    }
}

/// Three runs of the marker `Q`, which no other part of a URL contains, joined by `separators`.
fn generate_secret(separators: &'static str) -> impl Strategy<Value = String> {
    let separator = || select(separators.chars().collect::<Vec<_>>());
    ("Q[a-z0-9]{0,3}", separator(), "Q[a-z0-9]{0,3}", separator())
        .prop_map(|(a, first, b, second)| format!("{a}{first}{b}{second}Q"))
}

proptest! {
    #![proptest_config(Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_url_form_leaks_its_secret(
        scheme in select(vec![
            "http://", "HTTP://", "Https://", "rtsp://", "rtspt://", "RTSPS://", "rtmp://", "srt://",
            "rstp://", "rtsp:/", " rtsp://", "cache:http://", "--input=http://",
        ]),
        user_info in select(vec!["", "me:{}@", ":{}@", "me@example.com:{}@", "Q@"]),
        host in select(vec!["camera", "camera:554", "cam.example.com", "127.0.0.1:81", "[::1]:554"]),
        resource in select(vec![
            "", "/list.m3u8", "/a?token={}", "?passphrase={}", "/a?{}", "/a#{}",
            "/a?user=me@example.com&password={}", "/user=admin&password={}", "/a;auth={}/b.ts",
            "/user=admin_password={}_channel=1.sdp", "/user=me@example.com&password={}",
            "/a%3Ftoken%3D{}", "/token/{}/list.m3u8", "/proxy/rtsp://me:{}@camera/1",
        ]),
        password in generate_secret("@/?#:&=%;'!$+ .-"),
        token in generate_secret("@/?#:&=%;'!$+ .-"),
    ) {
        let (user_info, resource) = (user_info.replace("{}", &password), resource.replace("{}", &token));
        let url = format!("{scheme}{user_info}{host}{resource}");
        let name = get_public_name(&url);
        prop_assert!(!name.contains(['Q', 'q']), "{url} gives {name}");
    }
}
