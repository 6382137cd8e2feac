//! Colour conversion to sRGB. Like a viewer, it ignores a profile that it cannot use.

use std::sync::{Arc, Mutex, PoisonError};

use image::DynamicImage;
use moxcms::{
    CicpColorPrimaries, CicpProfile, ColorProfile, DataColorSpace, Layout, MatrixCoefficients,
    TransferCharacteristics, Transform8BitExecutor, TransformOptions,
};

use crate::RgbImage;

/// The luminance of diffuse white in HDR content, from ITU-R BT.2408.
const REFERENCE_WHITE_NITS: f32 = 203.0;
/// Linear values above this fraction of reference white are compressed into the remaining range.
const TONE_MAP_KNEE: f32 = 0.85;
const PROFILE_CACHE_CAPACITY: usize = 8;

/// The meaning of an image's samples.
#[derive(Clone, Default)]
pub enum ColourSpace {
    /// sRGB, whether declared or assumed.
    #[default]
    Srgb,
    Rgb(Arc<ColorProfile>, Arc<Transform8BitExecutor>),
    /// A grey profile's curve, applied to all three channels.
    Grey(Box<ColourSpace>),
    Cmyk(Arc<Transform8BitExecutor>),
    /// The profile gives the primaries, and the transfer function is PQ or HLG.
    Hdr(Arc<ColorProfile>, TransferCharacteristics),
}

impl ColourSpace {
    /// The colour space of an ICC profile. Building a transform takes longer than decoding a small
    /// image, and one camera's files share a profile, so recent results are cached.
    pub fn from_icc(icc: Option<&[u8]>) -> Self {
        static CACHE: Mutex<Vec<(Vec<u8>, ColourSpace)>> = Mutex::new(Vec::new());
        let lock_cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(icc) = icc else { return Self::Srgb };
        if let Some((_, space)) = lock_cache().iter().find(|(key, _)| key == icc) {
            return space.clone();
        }
        let space = ColorProfile::new_from_slice(icc).map_or(Self::Srgb, Self::from_profile);
        let mut cache = lock_cache();
        cache.truncate(PROFILE_CACHE_CAPACITY - 1);
        cache.insert(0, (icc.to_vec(), space.clone()));
        space
    }

    /// The colour space of ITU-T H.273 code points, as in PNG's `cICP` and HEIF's `nclx`.
    pub fn from_code_points(primaries: u16, transfer: u16) -> Self {
        // Players show the SDR video curves (1, 6, 14, 15) on an sRGB display without conversion.
        let transfer = u8::try_from(transfer)
            .ok()
            .filter(|code| !matches!(code, 0..=3 | 6 | 13..=15))
            .and_then(|code| code.try_into().ok());
        let primaries = u8::try_from(primaries)
            .ok()
            .filter(|code| *code > 3)
            .and_then(|code| code.try_into().ok());
        if primaries.is_none() && transfer.is_none() {
            return Self::Srgb;
        }
        Self::from_profile(ColorProfile::new_from_cicp(CicpProfile {
            color_primaries: primaries.unwrap_or(CicpColorPrimaries::Bt709),
            transfer_characteristics: transfer.unwrap_or(TransferCharacteristics::Srgb),
            matrix_coefficients: MatrixCoefficients::Identity,
            full_range: true,
        }))
    }

    pub fn from_profile(mut profile: ColorProfile) -> Self {
        use TransferCharacteristics::{Hlg, Smpte2084};
        if let Some(transfer @ (Smpte2084 | Hlg)) =
            profile.cicp.map(|cicp| cicp.transfer_characteristics)
        {
            return Self::Hdr(Arc::new(profile), transfer);
        }
        if profile.color_space == DataColorSpace::Gray {
            let curve = profile.gray_trc;
            profile = ColorProfile::new_srgb();
            profile.cicp = None;
            [profile.red_trc, profile.green_trc, profile.blue_trc] =
                [(); 3].map(|()| curve.clone());
            return Self::Grey(Box::new(Self::from_profile(profile)));
        }
        let (srgb, options) = (ColorProfile::new_srgb(), TransformOptions::default());
        let create =
            |layout| profile.create_transform_8bit(layout, &srgb, Layout::Rgb, options).ok();
        match profile.color_space {
            // moxcms names every four-channel layout `Rgba`.
            DataColorSpace::Cmyk => create(Layout::Rgba).map_or(Self::Srgb, Self::Cmyk),
            DataColorSpace::Rgb => match create(Layout::Rgb) {
                Some(transform) if !is_identity(&*transform) => {
                    Self::Rgb(Arc::new(profile), transform)
                }
                _ => Self::Srgb,
            },
            _ => Self::Srgb,
        }
    }

    /// Converts grey or RGB `pixels`, and drops their alpha channel.
    pub fn convert_to_srgb(&self, pixels: DynamicImage) -> RgbImage {
        match self {
            Self::Srgb | Self::Cmyk(_) => pixels.into_rgb8(),
            Self::Grey(space) => {
                // A grey profile on a colour image is left over from an earlier version of the file.
                let rgb = pixels.to_rgb8();
                let is_neutral = rgb.pixels().all(|pixel| pixel.0 == [pixel[0]; 3]);
                if is_neutral { space.convert_to_srgb(pixels) } else { rgb }
            }
            Self::Rgb(profile, _) if pixels.as_flat_samples_u16().is_some() => {
                let (srgb, options) = (ColorProfile::new_srgb(), TransformOptions::default());
                let mut image = pixels.into_rgb16();
                let row_length = 3 * image.width() as usize;
                if let Ok(transform) =
                    profile.create_transform_16bit(Layout::Rgb, &srgb, Layout::Rgb, options)
                {
                    transform_rows(&*transform, &mut image, row_length);
                }
                DynamicImage::from(image).into_rgb8()
            }
            Self::Rgb(_, transform) => {
                let mut image = pixels.into_rgb8();
                let row_length = 3 * image.width() as usize;
                transform_rows(&**transform, &mut image, row_length);
                image
            }
            Self::Hdr(profile, transfer) => tone_map(pixels, profile, *transfer),
        }
    }

    /// Converts interleaved CMYK samples, in which 0 is no ink, to interleaved sRGB samples.
    pub fn convert_cmyk(&self, inks: &[u8]) -> Vec<u8> {
        let mut rgb = vec![0; inks.len() / 4 * 3];
        if let Self::Cmyk(transform) = self
            && transform.transform(inks, &mut rgb).is_ok()
        {
            return rgb;
        }
        for (pixel, &[cyan, magenta, yellow, black]) in
            rgb.as_chunks_mut::<3>().0.iter_mut().zip(inks.as_chunks().0)
        {
            *pixel = [cyan, magenta, yellow]
                .map(|ink| ((u32::from(255 - ink) * u32::from(255 - black) + 127) / 255) as u8);
        }
        rgb
    }
}

fn transform_rows<T: Copy + Default>(
    transform: &dyn moxcms::TransformExecutor<T>,
    samples: &mut [T],
    row_length: usize,
) {
    let mut source = vec![T::default(); row_length];
    for row in samples.chunks_exact_mut(row_length) {
        source.copy_from_slice(row);
        transform.transform(&source, row).expect("both rows hold the same number of RGB pixels");
    }
}

/// Whether `transform` changes a lattice of colours by no more than rounding, as the many
/// variants of the sRGB profile do.
fn is_identity(transform: &Transform8BitExecutor) -> bool {
    const LEVELS: [u8; 6] = [0, 16, 64, 128, 192, 255];
    let source: Vec<u8> = (0..216)
        .flat_map(|index| [index / 36, index / 6 % 6, index % 6].map(|i| LEVELS[i]))
        .collect();
    let mut converted = vec![0; source.len()];
    // Near black, a small error in the matrix is several sRGB codes, so compare in gamma 2.
    let is_close = |(a, b): (&u8, &u8)| {
        a.abs_diff(*b) <= 1 || u32::from(*a).pow(2).abs_diff(u32::from(*b).pow(2)) <= 36
    };
    transform.transform(&source, &mut converted).is_ok()
        && source.iter().zip(&converted).all(is_close)
}

/// The PQ EOTF or the inverse HLG OETF of ITU-R BT.2100, from 0 to 1. The versions in moxcms
/// include a display mapping for each channel, which shifts hues.
fn linearise_hdr(transfer: TransferCharacteristics, code: f64) -> f64 {
    match transfer {
        TransferCharacteristics::Hlg if code <= 0.5 => code * code / 3.0,
        TransferCharacteristics::Hlg => {
            (((code - 0.559_910_73) / 0.178_832_77).exp() + 0.284_668_92) / 12.0
        }
        _ => {
            let power = code.powf(32.0 / 2523.0);
            ((128.0 * power - 107.0).max(0.0) / (2413.0 - 2392.0 * power)).powf(16384.0 / 2610.0)
        }
    }
}

/// Maps PQ or HLG so that reference white is near sRGB white. Highlights are compressed by one
/// factor for all channels, which preserves their hue.
fn tone_map(
    pixels: DynamicImage,
    profile: &ColorProfile,
    transfer: TransferCharacteristics,
) -> RgbImage {
    let build_table = |size: usize, function: &dyn Fn(f64) -> f64| -> Vec<f32> {
        (0..size).map(|index| function(index as f64 / (size - 1) as f64) as f32).collect()
    };
    let linear_table = build_table(4096, &|code| linearise_hdr(transfer, code));
    let srgb_table =
        build_table(4096, &|linear| 255.0 * TransferCharacteristics::Srgb.gamma(linear));
    let matrix = profile.transform_matrix(&ColorProfile::new_srgb()).to_f32().v;
    let dot = |a: [f32; 3], b: [f32; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

    let source = pixels.into_rgb16();
    let mut image = RgbImage::new(source.width(), source.height());
    for (pixel, codes) in image.pixels_mut().zip(source.pixels()) {
        let linear = codes.0.map(|code| linear_table[usize::from(code >> 4)]);
        let peak_nits = match transfer {
            // The OOTF of ITU-R BT.2100 for a 1000-nit display.
            TransferCharacteristics::Hlg => 1000.0 * dot(linear, [0.2627, 0.678, 0.0593]).powf(0.2),
            _ => 10_000.0,
        };
        let rgb = matrix.map(|row| (dot(row, linear) * peak_nits / REFERENCE_WHITE_NITS).max(0.0));
        let brightest = rgb.into_iter().fold(TONE_MAP_KNEE, f32::max);
        let (excess, headroom) = (brightest - TONE_MAP_KNEE, 1.0 - TONE_MAP_KNEE);
        let gain = (TONE_MAP_KNEE + headroom * excess / (headroom + excess)) / brightest;
        pixel.0 = rgb.map(|value| {
            (srgb_table[((value * gain * 4095.0 + 0.5) as usize).min(4095)] + 0.5) as u8
        });
    }
    image
}
