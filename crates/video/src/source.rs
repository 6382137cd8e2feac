//! Where a video comes from, and how ffmpeg is told to open it.

use std::ffi::OsString;
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::VideoError;
use crate::classify::{Content, classify_prefix, read_prefix};
use crate::ffmpeg::{Ffmpeg, build_file_url, contains_text};
use crate::url::StreamUrl;

/// The protocols that a URL's own protocol may open. `file` is absent, so that a remote playlist
/// cannot name a local file.
const NETWORK_PROTOCOLS: &str =
    "pipe,cache,crypto,data,http,https,httpproxy,tcp,tls,udp,rtp,srtp,ffrtmphttp,ffrtmpcrypt";

/// The origin of a video.
pub enum Source {
    /// A file. Whatever it contains, ffmpeg may not open the network for it.
    File(PathBuf),
    /// A URL, or a camera device such as `/dev/video0`.
    Stream(String),
    /// A pipe, of which no frame is dropped.
    Pipe(Box<dyn Read + Send>),
}

impl Source {
    /// The stream that `name` is the URL or the device of, if it is one.
    pub fn parse_stream(name: &Path) -> Option<Self> {
        let name = name.to_string_lossy();
        let is_url = StreamUrl::parse(&name).is_some_and(|url| url.has_network_scheme());
        let is_device = name.starts_with("/dev/video") || name.starts_with("/dev/v4l/");
        (is_url || is_device).then(|| Self::Stream(name.into()))
    }

    /// A video that can be read only once, such as standard input.
    pub fn from_pipe(bytes: impl Read + Send + 'static) -> Self {
        Self::Pipe(Box::new(bytes))
    }
}

/// How a video reaches ffmpeg, which decides whether it can be live.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    /// A file or a pipe.
    Local,
    /// A camera device, or a protocol such as RTSP that is live unless it declares a duration.
    RealTime,
    /// HTTP or TCP, which carry both files and live streams.
    ByteStream,
}

/// The input of one ffmpeg process.
pub(crate) struct Input {
    /// The options up to and including `-i`.
    pub arguments: Vec<OsString>,
    pub stdin: Option<Box<dyn Read + Send>>,
    pub transport: Transport,
}

impl Input {
    fn new(options: &str, name: impl Into<OsString>, transport: Transport) -> Self {
        let options = options.split_whitespace().chain(["-i"]).map(OsString::from);
        Self { arguments: options.chain([name.into()]).collect(), stdin: None, transport }
    }

    fn with_stdin(self, stdin: impl Read + Send + 'static) -> Self {
        Self { stdin: Some(Box::new(stdin)), ..self }
    }

    pub fn from_file(path: &Path) -> Result<Self, VideoError> {
        let mut options = "-protocol_whitelist file,crypto,data".to_owned();
        // Reading the prefix of a FIFO would consume it.
        if path.metadata()?.is_file() {
            match classify_prefix(&read_prefix(std::fs::File::open(path)?)?) {
                Content::Empty => return Err(VideoError::Empty),
                Content::Text => return Err(VideoError::UnknownFormat),
                // An interrupted recorder writes no end tag. ffmpeg would then start at the last
                // segments and wait for more.
                Content::Playlist => options += " -live_start_index 0 -m3u8_hold_counters 3",
                _ => {}
            }
        }
        Ok(Self::new(&options, build_file_url(path), Transport::Local))
    }

    pub fn from_pipe(mut pipe: Box<dyn Read + Send>) -> Result<Self, VideoError> {
        let prefix = read_prefix(&mut pipe)?;
        if prefix.is_empty() {
            return Err(VideoError::Empty);
        }
        // The index of an MP4 may follow its data. A fragmented one (`mvex`) may never end.
        let needs_seeking = crate::mp4::starts_with_box(&prefix) && !contains_text(&prefix, "mvex");
        let (options, name) = match needs_seeking {
            true => ("-protocol_whitelist pipe,cache -read_ahead_limit -1", "cache:pipe:0"),
            false => ("-protocol_whitelist pipe", "pipe:0"),
        };
        Ok(Self::new(options, name, Transport::Local).with_stdin(Cursor::new(prefix).chain(pipe)))
    }

    /// Any local user can read a process's arguments, so a URL is passed on standard input, as a
    /// script of one entry for ffmpeg's concat demuxer.
    pub fn from_stream(name: &str, stall_timeout: Duration) -> Result<Self, VideoError> {
        let Some(url) = StreamUrl::parse(name) else {
            return Ok(Self::new("-f v4l2", name, Transport::RealTime));
        };
        let mut script = format!("ffconcat version 1.0\nfile {}\n", quote_url(&url)?);
        match url.scheme.as_str() {
            // TCP passes firewalls and loses no packets. ffmpeg uses UDP if the server refuses it.
            "rtsp" => script += "option rtsp_flags prefer_tcp\n",
            "rtspt" => script += "option rtsp_transport tcp\n",
            "rtspu" => script += "option rtsp_transport udp\n",
            _ if url.is_http() => {
                script += &format!("option rw_timeout {}\n", stall_timeout.as_micros());
            }
            _ => {}
        }
        let options = format!(
            "-f concat -safe 0 -auto_convert 0 -segment_time_metadata 1 \
             -protocol_whitelist {NETWORK_PROTOCOLS},{}",
            url.scheme
        );
        let transport =
            if url.is_real_time() { Transport::RealTime } else { Transport::ByteStream };
        Ok(Self::new(&options, "pipe:0", transport).with_stdin(Cursor::new(script)))
    }

    /// Reads an HTTP response of known length as a pipe, in which ffmpeg can seek backwards.
    pub fn from_download(name: &str, stall_timeout: Duration) -> Result<Self, VideoError> {
        let url = StreamUrl::parse(name).expect("only a URL has an HTTP response");
        Self::from_pipe(Box::new(Download::spawn(&quote_url(&url)?, stall_timeout)?))
    }
}

/// `url` with its credentials, as one token of ffmpeg's scripts.
fn quote_url(url: &StreamUrl) -> Result<String, VideoError> {
    Ok(format!("'{}'", url.build_private_url()?.replace('\'', r"'\''")))
}

/// The bytes of an HTTP response of known length, which ffmpeg copies without parsing them.
/// ffmpeg's `cache` protocol cannot wrap the URL directly: a failed seek corrupts its HTTP client.
struct Download(Ffmpeg);

impl Download {
    fn spawn(quoted_url: &str, stall_timeout: Duration) -> Result<Self, VideoError> {
        let mut ffmpeg = Ffmpeg::spawn("quiet", |command| {
            command.args(["-protocol_whitelist", &format!("concatf,{NETWORK_PROTOCOLS}")]);
            command.args(["-rw_timeout", &stall_timeout.as_micros().to_string()]);
            command.args(["-f", "data", "-i", "concatf:pipe:0", "-map", "0", "-c", "copy"]);
            command.args(["-f", "data", "pipe:1"]).stderr(Stdio::null());
            command.stdin(Stdio::piped()).stdout(Stdio::piped())
        })?;
        ffmpeg.0.stdin.take().expect("stdin is piped").write_all(quoted_url.as_bytes())?;
        Ok(Self(ffmpeg))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.0.stdout.as_mut().expect("stdout is piped").read(buffer)
    }
}
