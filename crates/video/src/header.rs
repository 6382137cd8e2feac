//! The properties of a video stream, and the filter graph that displays it correctly.

use std::num::NonZeroU32;

use crate::colour::{ColourSpace, Primaries, Transfer};

/// Codecs that draw a text file as an image. ffmpeg selects them by the file's extension.
const TEXT_CODECS: [&str; 4] = ["ansi", "bintext", "idf", "xbin"];
/// Codecs that flag interlacing on each frame, so the stream header may not show it.
const PER_FRAME_INTERLACED_CODECS: [&str; 3] = ["dvvideo", "mpeg2video", "vc1"];

/// What ffmpeg logs about the video stream after it has opened the input.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StreamHeader {
    pub codec: String,
    /// The width and height before rotation.
    pub size: Option<[u32; 2]>,
    /// Whether the pixels are YUV and no tag gives their matrix.
    is_matrix_unknown: bool,
    is_interlaced: bool,
    pub colour_space: ColourSpace,
}

impl StreamHeader {
    /// Parses a line such as
    /// `Stream #0:0: Video: hevc (Main 10), yuv420p10le(tv, bt2020nc/bt2020/smpte2084), 1920x1080`.
    pub fn parse(text: &str) -> Option<Self> {
        let (_, description) =
            text.trim_start().strip_prefix("Stream #0:")?.split_once(" Video: ")?;
        if description.contains("(attached pic)") {
            return None;
        }
        let words: Vec<_> = description.split([' ', ',', '(', ')']).collect();
        let has_word_prefix = |prefixes: &[&str]| {
            words.iter().any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
        };
        // ffmpeg prints matrix/primaries/transfer, or one name if all three are the same.
        let tags = words.iter().find_map(|&word| match word.split('/').collect::<Vec<_>>()[..] {
            [matrix, primaries, transfer] => Some([matrix, primaries, transfer]),
            ["bt709" | "bt470bg" | "smpte170m" | "smpte240m"] => Some([word; 3]),
            _ => None,
        });
        let [matrix, primaries, transfer] = tags.unwrap_or(["unknown"; 3]);
        Some(Self {
            codec: words[0].into(),
            // A codec tag such as 0x31637661 parses with a width of 0.
            size: words.iter().filter_map(|word| parse_size(word)).find(|size| size[0] > 0),
            is_matrix_unknown: matches!(matrix, "unknown" | "reserved")
                && has_word_prefix(&["yuv", "yuyv", "uyvy", "nv1", "nv2", "p01", "none"]),
            is_interlaced: words.contains(&"first")
                || PER_FRAME_INTERLACED_CODECS.contains(&words[0]),
            colour_space: ColourSpace::from_tags(primaries, transfer),
        })
    }

    pub fn is_text(&self) -> bool {
        TEXT_CODECS.contains(&self.codec.as_str())
    }

    /// The filters that give one in `every` frames as progressive RGB with square pixels, and log
    /// each one's timestamp and size.
    pub fn build_filter_graph(&self, every: NonZeroU32) -> String {
        // The deinterlacer delays each frame by one, so progressive video does not pass through it.
        let deinterlacer = match self.is_interlaced {
            // Of yadif, bwdif and w3fdif, it changes the ages and genders in validation photos least.
            true => "yadif=mode=send_frame:deint=interlaced,",
            false => "",
        };
        let pixel_format = if self.colour_space.is_srgb() { "rgb24" } else { "rgb48le" };
        format!(
            "metadata=print:key=lavf.concatdec.duration,{deinterlacer}framestep={every},\
             scale='iw*if(gt(sar,0),sar,1)':ih:in_color_matrix={},setsar=1,\
             format={pixel_format},settb=AVTB,showinfo=checksum=0",
            self.select_matrix()
        )
    }

    /// Without a tag ffmpeg assumes BT.601, whereas players assume BT.709 above standard definition.
    fn select_matrix(&self) -> &'static str {
        let is_high_definition =
            self.size.is_none_or(|[width, height]| width >= 1280 || height > 576);
        let ColourSpace { primaries, transfer } = self.colour_space;
        if !self.is_matrix_unknown {
            "auto"
        } else if primaries == Primaries::Bt2020 || transfer != Transfer::Sdr {
            "bt2020"
        } else if is_high_definition {
            "bt709"
        } else {
            "auto"
        }
    }
}

/// Parses `WIDTHxHEIGHT`.
pub(crate) fn parse_size(text: &str) -> Option<[u32; 2]> {
    let (width, height) = text.split_once('x')?;
    Some([width.parse().ok()?, height.parse().ok()?])
}
