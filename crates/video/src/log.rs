//! Parses ffmpeg's log: the metadata of each frame, the properties of the input, and errors.

use crate::header::{StreamHeader, parse_size};

/// Log contexts of containers and protocols. An error from one of them means that data is missing,
/// whereas decoders also log errors for intact video, such as a clip that starts in an open GOP.
const DEMUXER_CONTEXTS: [&str; 18] = [
    "in#", "mov,", "matroska", "mpegts", "mpjpeg", "avi", "flv", "asf", "mxf", "ogg", "nut", "ivf",
    "yuv4mpeg", "hls", "dash", "concat", "rtsp", "http",
];
/// Messages that mean lost or corrupt frames, at any log level.
const DATA_LOSS_MESSAGES: [&str; 5] = [
    "corrupt decoded frame",
    "concealing ",
    "Failed to open segment",
    "Failed to open fragment",
    "ends prematurely",
];
/// Messages for a packet that gave no frame.
const DECODING_FAILURES: [&str; 3] =
    ["Error while decoding", "Decoding error", "Error submitting packet to decoder"];
/// Parts of ffmpeg's messages, most specific first, and the cause that is reported for a stream.
/// ffmpeg's own text is never reported for a stream, since it may quote any part of the URL.
const STREAM_ERROR_CAUSES: [(&str, &str); 24] = [
    ("Failed to open segment", "a segment of the playlist cannot be downloaded"),
    ("Failed to open fragment", "a segment of the playlist cannot be downloaded"),
    ("Failed to reload playlist", "the playlist cannot be reloaded"),
    ("401 Unauthorized", "401 Unauthorized: check the user name and password"),
    ("403 Forbidden", "403 Forbidden"),
    ("404 Not Found", "404 Not Found"),
    ("400 Bad Request", "400 Bad Request"),
    ("4XX Client Error", "the server rejected the request"),
    ("5XX Server Error", "the server reported an internal error"),
    ("Failed to resolve hostname", "the host name cannot be resolved"),
    ("Connection refused", "connection refused"),
    ("Connection reset", "connection reset by the server"),
    ("timed out", "the connection timed out"),
    ("No route to host", "no route to the host"),
    ("Network is unreachable", "the network is unreachable"),
    ("ertificate", "the server's TLS certificate is not trusted"),
    ("ends prematurely", "the connection closed before the end of the data"),
    ("partial file", "the MP4 is incomplete, or needs range requests that the server refuses"),
    ("Protocol not found", "this ffmpeg does not support the protocol"),
    ("No such file", "no such file or device"),
    ("Permission denied", "permission denied"),
    ("resource busy", "the device is busy"),
    ("End of file", "the connection was closed"),
    ("Invalid data found", "the data is not valid video"),
];

/// One line of the log, written as `[context @ address] [level] text`.
pub(crate) struct LogLine<'a> {
    /// The component that wrote the line. It is empty for the ffmpeg program itself.
    context: &'a str,
    /// It is empty if another thread's unfinished line preceded this one.
    level: &'a str,
    pub text: &'a str,
}

impl<'a> LogLine<'a> {
    pub fn parse(line: &'a str) -> Self {
        let mut parsed = Self { context: "", level: "", text: line.trim_end() };
        while parsed.level.is_empty()
            && let Some((tag, text)) =
                parsed.text.strip_prefix('[').and_then(|t| t.split_once("] "))
        {
            match tag.split_once(" @ ") {
                Some((context, _)) => parsed.context = context,
                None => parsed.level = tag,
            }
            parsed.text = text;
        }
        parsed
    }

    pub fn is_error(&self) -> bool {
        matches!(self.level, "error" | "fatal" | "panic")
    }

    /// The word that follows `name`.
    fn get_field(&self, name: &str) -> Option<&'a str> {
        self.text.split_once(name)?.1.split_whitespace().next()
    }

    fn contains_any(&self, messages: &[&str]) -> bool {
        messages.iter().any(|message| self.text.contains(message))
    }
}

/// What the `showinfo` filter logs about a frame before ffmpeg writes its pixels.
pub(crate) struct FrameMetadata {
    pub timestamp_seconds: Option<f64>,
    pub size: [u32; 2],
    /// The declared frames per second, after skipping.
    pub rate: Option<f64>,
    /// Whether ffmpeg has just rebuilt its filter graph, which restarts the count of skipped frames.
    pub is_first_of_graph: bool,
}

/// How the end of an HTTP response is marked.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum HttpBody {
    /// By the end of the connection alone. This is also the value for other protocols.
    #[default]
    Unsized,
    /// By a length in the headers.
    Sized,
    /// By a final chunk, which has not arrived.
    Chunked,
    /// By a final chunk, which has arrived.
    ChunkedComplete,
}

/// What the log has shown so far.
#[derive(Default)]
pub(crate) struct LogState {
    /// The demuxer's name. For a URL it is known only at the `trace` log level.
    pub format: String,
    pub is_input_open: bool,
    pub header: Option<StreamHeader>,
    /// The duration that a URL's container or protocol declares.
    pub duration_seconds: Option<f64>,
    /// That of the last HTTP response.
    pub http_body: HttpBody,
    /// Whether ffmpeg has reached the end of an HTTP body whose length it does not know.
    has_read_unsized_body: bool,
    /// Whether ffmpeg chose the format by the file's extension alone.
    pub is_format_guessed: bool,
    pub has_playlist_reload_failed: bool,
    pub first_error: Option<String>,
    /// The first message that shows lost or corrupt frames.
    pub first_data_loss: Option<String>,
    /// An index into `STREAM_ERROR_CAUSES`.
    cause_index: Option<usize>,
    /// Whether the description of the input, which quotes its metadata, has ended.
    is_decoding: bool,
    has_frames: bool,
    rate: Option<f64>,
}

impl LogState {
    /// Records `line`, and returns the frame that it announces.
    pub fn parse_line(&mut self, line: &str) -> Option<FrameMetadata> {
        let line = LogLine::parse(line);
        match line.level {
            "trace" | "debug" | "verbose" => self.parse_protocol_line(&line),
            "info" if !self.is_decoding => self.parse_input_description(&line),
            _ => self.parse_error_line(&line),
        }
        if self.is_decoding { self.parse_filter_line(&line) } else { None }
    }

    /// The cause of a stream's failure, in words that contain no part of its URL.
    pub fn get_stream_error_cause(&self) -> Option<&'static str> {
        self.cause_index.map(|index| STREAM_ERROR_CAUSES[index].1)
    }

    /// The declared seconds between the frames that are read, or 0.
    pub fn get_frame_interval(&self) -> f64 {
        self.rate.map_or(0.0, f64::recip)
    }

    /// Whether the input is a playlist of segments.
    pub fn is_segmented(&self) -> bool {
        matches!(self.format.as_str(), "hls" | "dash")
    }

    fn parse_protocol_line(&mut self, line: &LogLine) {
        if let Some(header) = line.text.strip_prefix("header='") {
            let header = header.to_ascii_lowercase();
            if header.starts_with("http/") {
                self.http_body = HttpBody::Unsized;
            } else if header.starts_with("content-length:")
                || (header.starts_with("content-range:") && !header.contains('*'))
            {
                self.http_body = HttpBody::Sized;
            } else if header.starts_with("transfer-encoding: chunked")
                && self.http_body == HttpBody::Unsized
            {
                self.http_body = HttpBody::Chunked;
            }
        } else if line.text.ends_with("Chunked encoding data size: 0") {
            self.has_read_unsized_body = true;
            if self.http_body == HttpBody::Chunked {
                self.http_body = HttpBody::ChunkedComplete;
            }
        } else if self.format.is_empty() && line.text.contains(" probed with size=") {
            self.format = line.get_field("Format ").unwrap_or_default().into();
        }
    }

    fn parse_input_description(&mut self, line: &LogLine) {
        if let Some(format) = line.text.strip_prefix("Input #0, ") {
            self.is_input_open = true;
            if self.format.is_empty() {
                self.format = format.split(", from").next().unwrap_or_default().into();
            }
        } else if line.text == "Stream mapping:" {
            self.is_decoding = true;
        } else if self.is_input_open && self.header.is_none() {
            self.header = StreamHeader::parse(line.text);
        }
    }

    fn parse_error_line(&mut self, line: &LogLine) {
        // ffmpeg logs both of these errors at the normal end of a body of unknown length.
        if self.http_body != HttpBody::Chunked
            && line.text.ends_with(&format!("should be {}", u64::MAX))
        {
            self.has_read_unsized_body = true;
            return;
        }
        if self.has_read_unsized_body && line.text.ends_with("Input/output error") {
            return;
        }
        if line.is_error() && self.first_error.is_none() {
            self.first_error = Some(line.text.into());
        }
        if self.first_data_loss.is_none() && self.is_data_loss(line) {
            self.first_data_loss = Some(line.text.into());
        }
        if line.level != "info" {
            self.is_format_guessed |= line.text.contains("detected only with low score of 1,");
            self.has_playlist_reload_failed |= line.text.contains("Failed to reload playlist");
            let index = STREAM_ERROR_CAUSES.iter().position(|(text, _)| line.text.contains(text));
            self.cause_index = self.cause_index.into_iter().chain(index).min();
        }
    }

    fn is_data_loss(&self, line: &LogLine) -> bool {
        let is_transport_stream = self.format == "mpegts" || self.is_segmented();
        if line.contains_any(&DECODING_FAILURES) {
            // A recording without an index may start between key frames.
            self.has_frames || ["mov,", "matroska"].iter().any(|name| self.format.starts_with(name))
        } else if line.text.contains("corrupt input packet") {
            // MPEG-TS also logs this where two intact recordings are joined.
            !is_transport_stream
        } else {
            let is_from_demuxer = line.context.is_empty()
                || DEMUXER_CONTEXTS.iter().any(|name| line.context.starts_with(name));
            line.contains_any(&DATA_LOSS_MESSAGES) || (line.is_error() && is_from_demuxer)
        }
    }

    /// Fields are searched anywhere in the line, since ffmpeg's threads interleave partial lines.
    fn parse_filter_line(&mut self, line: &LogLine) -> Option<FrameMetadata> {
        let parse_seconds = |name| Some(line.get_field(name)?.parse::<i64>().ok()? as f64 / 1e6);
        if line.text.contains(" pts_time:") && line.text.contains(" fmt:rgb") {
            let size = parse_size(line.get_field(" s:")?)?;
            let frame_number = line.text.rsplit_once(" pts:")?.0.rsplit([' ', ':']).next();
            self.has_frames = true;
            return Some(FrameMetadata {
                timestamp_seconds: parse_seconds(" pts:"),
                size,
                rate: self.rate,
                is_first_of_graph: frame_number == Some("0"),
            });
        }
        if line.text.contains("config in time_base:") {
            let (numerator, denominator) = line.get_field("frame_rate:")?.split_once('/')?;
            let rate = numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?;
            self.rate = rate.is_normal().then_some(rate);
        } else if let Some(duration) = parse_seconds("lavf.concatdec.duration=") {
            self.duration_seconds = (duration > 0.0).then_some(duration);
        }
        None
    }
}
