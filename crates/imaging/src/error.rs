//! Why an image or a box cannot be used.

/// Why an image or a box cannot be used. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
#[non_exhaustive]
pub enum ImageError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a JPEG, PNG, WebP, HEIC, AVIF, BMP, TIFF or GIF image")]
    NotAnImage,
    #[error("this is a video or an animation: pass a single frame as an image")]
    Video,
    #[error("the {0} data ends early")]
    Truncated(&'static str),
    #[error("the {format} data cannot be decoded: {cause}")]
    Damaged { format: &'static str, cause: String },
    #[error("{format} with {feature} is not supported: convert the file to JPEG or PNG")]
    Unsupported { format: &'static str, feature: String },
    #[error("AVIF needs ffmpeg with an AV1 decoder (libdav1d or libaom-av1): {cause}")]
    MissingAv1Decoder { cause: &'static str },
    #[error("{width} x {height} pixels is above the limit of 250 megapixels")]
    TooLarge { width: u32, height: u32 },
    #[error("the encoded image is above the limit of 1 GiB")]
    TooManyBytes,
    #[error("the image cannot be encoded: {0}")]
    Encoding(String),
    #[error("the box {0:?} is inverted or empty: give x0, y0, x1, y1 with x0 < x1 and y0 < y1")]
    InvertedBox([f32; 4]),
    #[error("the box {0:?} is in fractions of the image: give pixels")]
    FractionalBox([f32; 4]),
    #[error("the box {corners:?} lies outside the {width} x {height} image")]
    BoxOutside { corners: [f32; 4], width: u32, height: u32 },
}
