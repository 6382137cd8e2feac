//! The errors of reading and writing video.

/// Why a video cannot be read or written. The caller adds its name: no message contains a URL.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum VideoError {
    #[error("video needs the ffmpeg program, 5.1 or later, which is not on the PATH: install it")]
    NoFfmpeg,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("ffmpeg failed: {0}")]
    Failed(String),
    #[error("not a video format that ffmpeg reads")]
    UnknownFormat,
    #[error("the input has no video stream")]
    NoVideoStream,
    #[error("the video is cut off or damaged: {0}")]
    Damaged(String),
    #[error("the video has no frames")]
    Empty,
    #[error("frames of {0} x {1} pixels are above the limit of 40 megapixels")]
    TooLarge(u32, u32),
    #[error("the URL is invalid: {0}")]
    InvalidUrl(&'static str),
    #[error("the stream cannot be opened: {0}")]
    ConnectionFailed(String),
    #[error("the stream has sent no frame for {0} seconds")]
    Stalled(u64),
    #[error(
        "the live stream disconnected, and {attempt_count} attempts to reconnect failed: {cause}"
    )]
    RetriesExhausted { attempt_count: usize, cause: String },
}
