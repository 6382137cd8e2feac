//! Conversion of HDR and wide-gamut frames to sRGB.
//!
//! ffmpeg's own tone mapping needs the optional zimg library, which some builds lack.

/// The luminance of diffuse white in HDR video, in cd/m² (ITU-R BT.2408).
const REFERENCE_WHITE_NITS: f32 = 203.0;
/// The peak luminance of the HLG reference display, and its system gamma (ITU-R BT.2100).
const HLG_PEAK_NITS: f32 = 1000.0;
const HLG_SYSTEM_GAMMA: f32 = 1.2;
const BT2020_LUMINANCE: [f32; 3] = [0.2627, 0.6780, 0.0593];
/// Linear light up to this fraction of reference white is unchanged by tone mapping.
const KNEE: f32 = 0.75;
/// The tables have an entry for each 16-bit value.
const TABLE_MAX: f32 = u16::MAX as f32;
/// ffmpeg converts nominal white in YUV to 255 << 8 in 16-bit RGB, not to 65535.
const WHITE_SAMPLE: f32 = 65_280.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Primaries {
    /// Also the standard-definition primaries, which players do not convert.
    #[default]
    Bt709,
    DisplayP3,
    Bt2020,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Transfer {
    /// Any standard-dynamic-range curve. Players send these values to an sRGB display unchanged.
    #[default]
    Sdr,
    Hlg,
    Pq,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ColourSpace {
    pub primaries: Primaries,
    pub transfer: Transfer,
}

impl ColourSpace {
    /// From ffmpeg's names for the tags.
    pub fn from_tags(primaries: &str, transfer: &str) -> Self {
        let transfer = match transfer {
            "arib-std-b67" => Transfer::Hlg,
            "smpte2084" => Transfer::Pq,
            _ => Transfer::Sdr,
        };
        let primaries = match primaries {
            "bt2020" => Primaries::Bt2020,
            "smpte431" | "smpte432" => Primaries::DisplayP3,
            "unknown" if transfer != Transfer::Sdr => Primaries::Bt2020,
            _ => Primaries::Bt709,
        };
        Self { primaries, transfer }
    }

    pub fn is_srgb(self) -> bool {
        self == Self::default()
    }
}

/// Converts 16-bit RGB in one colour space to 8-bit sRGB.
pub(crate) struct ColourConverter {
    transfer: Transfer,
    /// From a sample to linear light: scene light for HLG, else display light with white at 1.
    decoding_table: Vec<f32>,
    /// From HLG scene luminance to the gain that gives display light (the OOTF).
    hlg_gain_table: Vec<f32>,
    /// From the source's linear RGB to that of BT.709.
    gamut_matrix: [[f32; 3]; 3],
    /// From linear light to an sRGB sample.
    encoding_table: Vec<u8>,
}

impl ColourConverter {
    pub fn new(ColourSpace { primaries, transfer }: ColourSpace) -> Self {
        let table_inputs = (0..=u16::MAX).map(|index| f32::from(index) / TABLE_MAX);
        let decode = match transfer {
            Transfer::Sdr => decode_srgb,
            Transfer::Hlg => decode_hlg,
            Transfer::Pq => decode_pq,
        };
        let compute_hlg_gain = |luminance: f32| {
            luminance.powf(HLG_SYSTEM_GAMMA - 1.0) * HLG_PEAK_NITS / REFERENCE_WHITE_NITS
        };
        let gamut_matrix = match primaries {
            Primaries::Bt709 => [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
            Primaries::DisplayP3 => {
                [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0982]]
            }
            Primaries::Bt2020 => {
                [[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1188]]
            }
        };
        Self {
            transfer,
            decoding_table: (0..=u16::MAX)
                .map(|sample| decode((f32::from(sample) / WHITE_SAMPLE).min(1.0)))
                .collect(),
            hlg_gain_table: table_inputs.clone().map(compute_hlg_gain).collect(),
            gamut_matrix,
            encoding_table: table_inputs.map(|x| (255.0 * encode_srgb(x)).round() as u8).collect(),
        }
    }

    /// Converts `rgb48le` pixels to `rgb24`.
    pub fn convert_pixels(&self, bytes: &[u8]) -> Vec<u8> {
        let pixels = bytes.as_chunks::<2>().0.as_chunks::<3>().0;
        let converted: Vec<_> = pixels.iter().map(|pixel| self.convert_pixel(pixel)).collect();
        converted.into_flattened()
    }

    fn convert_pixel(&self, pixel: &[[u8; 2]; 3]) -> [u8; 3] {
        // The cast saturates, which clips colours outside the sRGB gamut.
        let compute_index = |value: f32| usize::from((value * TABLE_MAX + 0.5) as u16);
        let source =
            pixel.map(|sample| self.decoding_table[usize::from(u16::from_le_bytes(sample))]);
        let weigh_channels = |[r, g, b]: [f32; 3]| r * source[0] + g * source[1] + b * source[2];
        let linear = self.gamut_matrix.map(weigh_channels);
        let mut gain = match self.transfer {
            Transfer::Hlg => self.hlg_gain_table[compute_index(weigh_channels(BT2020_LUMINANCE))],
            _ => 1.0,
        };
        // One gain for all three channels preserves hue and saturation.
        let peak = gain * linear[0].max(linear[1]).max(linear[2]);
        if self.transfer != Transfer::Sdr && peak > KNEE {
            gain *= compress_highlight(peak) / peak;
        }
        linear.map(|value| self.encoding_table[compute_index(value * gain)])
    }
}

/// Maps linear light above `KNEE` into `KNEE..1`: a Reinhard curve with a slope of 1 at the knee.
fn compress_highlight(value: f32) -> f32 {
    let (excess, headroom) = (value - KNEE, 1.0 - KNEE);
    KNEE + headroom * excess / (excess + headroom)
}

/// The PQ EOTF of SMPTE ST 2084, relative to reference white.
fn decode_pq(signal: f32) -> f32 {
    let (m1, m2) = (2610.0 / 16384.0, 2523.0 / 32.0);
    let (c1, c2, c3) = (107.0 / 128.0, 2413.0 / 128.0, 2392.0 / 128.0);
    let power = signal.powf(1.0 / m2);
    ((power - c1).max(0.0) / (c2 - c3 * power)).powf(1.0 / m1) * 10_000.0 / REFERENCE_WHITE_NITS
}

/// The inverse HLG OETF of ITU-R BT.2100.
fn decode_hlg(signal: f32) -> f32 {
    let (a, b, c) = (0.178_832_77, 0.284_668_92, 0.559_910_7);
    if signal <= 0.5 { signal * signal / 3.0 } else { (((signal - c) / a).exp() + b) / 12.0 }
}

fn decode_srgb(signal: f32) -> f32 {
    if signal <= 0.04045 { signal / 12.92 } else { ((signal + 0.055) / 1.055).powf(2.4) }
}

fn encode_srgb(linear: f32) -> f32 {
    if linear <= 0.003_130_8 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}
