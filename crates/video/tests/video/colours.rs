//! Colour matrices, ranges, HDR and interlacing.

use passant_imaging::{Rgb, RgbImage};

use crate::{TestDirectory, assert_pixel};

/// sRGB colours of clothing and skin, all below the knee of the tone curve.
const COLOURS: [[u8; 3]; 8] = [
    [200, 40, 40],
    [40, 160, 70],
    [50, 70, 190],
    [210, 190, 60],
    [200, 150, 120],
    [120, 60, 150],
    [128, 128, 128],
    [25, 25, 25],
];
const LOSSLESS_H264: &str = "-c:v libx264 -preset ultrafast -qp 0";

/// Writes `bars.png`, with a vertical bar for each of `colours`.
fn create_bars(colours: &[[u8; 3]]) -> TestDirectory {
    let directory = TestDirectory::new();
    let bars =
        RgbImage::from_fn(16 * colours.len() as u32, 16, |x, _| Rgb(colours[x as usize / 16]));
    bars.save(directory.get_path("bars.png")).unwrap();
    directory
}

#[track_caller]
fn assert_bars(directory: &TestDirectory, name: &str, colours: &[[u8; 3]], tolerance: u8) {
    let image = &directory.read_frames(name)[0].image;
    let bar_width = image.width() / colours.len() as u32;
    for (index, &expected) in (0..).zip(colours) {
        assert_pixel(image, [index * bar_width + bar_width / 2, 8], expected, tolerance, name);
    }
}

#[test]
fn the_matrix_and_range_follow_the_tags_or_else_the_resolution() {
    let directory = create_bars(&COLOURS);
    let cases = [
        ("untagged-hd.mp4", "1280:16:out_color_matrix=bt709", "tv", "unknown"),
        ("untagged-sd.mp4", "640:16:out_color_matrix=bt601", "tv", "unknown"),
        ("untagged-full-hd.mp4", "1280:16:out_color_matrix=bt709", "pc", "unknown"),
        ("bt601-hd.mp4", "1280:16:out_color_matrix=bt601", "tv", "smpte170m"),
        ("bt709-sd.mp4", "640:16:out_color_matrix=bt709", "tv", "bt709"),
        ("bt709-full-sd.mp4", "640:16:out_color_matrix=bt709", "pc", "bt709"),
    ];
    let outputs = cases.map(|(name, scale, range, tag)| {
        format!(
            "-vf scale={scale}:out_range={range},format=yuv420p,setparams=colorspace={tag}:\
             color_primaries=unknown:color_trc=unknown -color_range {range} {LOSSLESS_H264} {name}"
        )
    });
    directory.run_ffmpeg(&format!("-i bars.png {}", outputs.join(" ")));
    for (name, ..) in cases {
        assert_bars(&directory, name, &COLOURS, 5);
    }
}

/// Encodes BT.709 `linear` light, with diffuse white at 1, as 10-bit BT.2020 Y'CbCr (ITU-R BT.2100).
fn encode_bt2020(linear: [f64; 3], transfer: &str) -> [u16; 3] {
    let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
    let luma_weights = [0.2627, 0.6780, 0.0593];
    let wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
        .map(|row| dot(row, linear));
    let signal = wide.map(|value| match transfer {
        "smpte2084" => {
            let power = (value * 0.0203).powf(0.159_301_757_812_5);
            ((0.835_937_5 + 18.851_562_5 * power) / (1.0 + 18.6875 * power)).powf(78.843_75)
        }
        "arib-std-b67" => {
            match value * 0.203 * (dot(luma_weights, wide) * 0.203).powf(-0.2 / 1.2) {
                scene if scene <= 1.0 / 12.0 => (3.0 * scene).sqrt(),
                scene => 0.178_832_77 * (12.0 * scene - 0.284_668_92).ln() + 0.559_910_73,
            }
        }
        _ => 1.055 * value.powf(1.0 / 2.4) - 0.055,
    });
    let luma = dot(luma_weights, signal);
    let [blue, red] = [(signal[2] - luma) / 1.8814, (signal[0] - luma) / 1.4746];
    [64.0 + 876.0 * luma, 512.0 + 896.0 * blue, 512.0 + 896.0 * red].map(|x| x.round() as u16)
}

/// Writes `{transfer}.mp4`, with a vertical bar for each of `linear_colours`.
fn write_bt2020_bars(directory: &TestDirectory, linear_colours: &[[f64; 3]], transfer: &str) {
    let width = 16 * linear_colours.len();
    let samples = (0..3 * 16 * width).map(|index| {
        encode_bt2020(linear_colours[index % width / 16], transfer)[index / (16 * width)]
    });
    directory.write_file("bars.yuv", samples.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let tags = format!("-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}");
    directory.run_ffmpeg(&format!(
        "-f rawvideo -pix_fmt yuv444p10le -s {width}x16 {tags} -i bars.yuv {tags} \
         -pix_fmt yuv420p10le {LOSSLESS_H264} {transfer}.mp4"
    ));
}

#[test]
fn hlg_pq_and_wide_gamut_video_give_the_original_srgb_colours() {
    let directory = TestDirectory::new();
    let decode_srgb = |value: u8| ((f64::from(value) / 255.0 + 0.055) / 1.055).powf(2.4);
    for transfer in ["arib-std-b67", "smpte2084", "bt709"] {
        write_bt2020_bars(&directory, &COLOURS.map(|colour| colour.map(decode_srgb)), transfer);
        assert_bars(&directory, &format!("{transfer}.mp4"), &COLOURS, 4);
    }
}

#[test]
fn hdr_highlights_stay_distinct_and_keep_their_hue() {
    let directory = TestDirectory::new();
    write_bt2020_bars(&directory, &[[1.0; 3], [2.0; 3], [4.0, 1.0, 0.2]], "smpte2084");
    // The curve gives 0.875, 0.958 and 0.982 in linear light. Clipping would make orange yellow.
    assert_bars(&directory, "smpte2084.mp4", &[[240; 3], [250; 3], [253, 136, 63]], 3);
}

#[test]
fn interlaced_video_has_no_combing_and_keeps_its_frame_count() {
    let directory = TestDirectory::new();
    // A vertical edge that moves 4 pixels between fields.
    directory.run_ffmpeg(
        "-f lavfi -i color=black:128x64:r=50:d=0.4,format=yuv420p,geq=16+200*lt(X\\,20+4*N):128:128,\
         tinterlace=interleave_top,setfield=tff \
         -flags +ildct+ilme -c:v libx264 -crf 10 h264.mts -flags +ildct+ilme -c:v mpeg2video -q:v 2 mpeg2.mpg",
    );
    for name in ["h264.mts", "mpeg2.mpg"] {
        let frames = directory.read_frames(name);
        assert_eq!(frames.len(), 10, "{name}");
        let find_edge = |y| (0..128).find(|&x| frames[5].image.get_pixel(x, y)[1] < 128).unwrap();
        let edges = [30, 31, 32, 33].map(find_edge);
        assert!(edges == [60; 4] || edges == [64; 4], "{name}: rows of both fields: {edges:?}");
    }
}
