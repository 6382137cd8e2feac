//! AVIF images. The container is parsed here, because ffmpeg before 7.1 ignores its grids,
//! transforms and alpha; ffmpeg only decodes the AV1 payloads.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};

use heifer::Image;
use heifer::heifer_isobmff::boxes::{ColorInfo, Property};
use heifer::heifer_isobmff::{HeifFile, ItemId};

use super::count_pixels;
use super::heif::{convert_container_error, find_nclx, read_size};
use crate::content::Format::Heif;
use crate::{ImageError, MAX_PIXELS};

const ALPHA_TYPE: &str = "urn:mpeg:mpegB:cicp:systems:auxiliary:alpha";
const TEMPORAL_DELIMITER: [u8; 2] = [0x12, 0];

/// Decodes an image with its alpha plane, and applies its crop, rotation and mirroring.
pub fn decode_item(file: &HeifFile, id: ItemId) -> Result<Image, ImageError> {
    let list_properties = |id| file.item_properties(id).into_iter().flatten();
    let mut image = decode_tiles(file, id)?;
    let is_alpha = |property: &Property| matches!(property, Property::AuxiliaryType(name) if name == ALPHA_TYPE);
    let mut auxiliary_ids = file.referencing_items(id, b"auxl").into_iter();
    if let Some(alpha_id) = auxiliary_ids.find(|&id| list_properties(id).any(is_alpha)) {
        let alpha = decode_tiles(file, alpha_id)?;
        if (alpha.width, alpha.height) != (image.width, image.height) {
            return Err(Heif.report_unsupported("an alpha plane of another size"));
        }
        for (pixel, grey) in
            image.data.as_chunks_mut::<4>().0.iter_mut().zip(alpha.data.as_chunks::<4>().0)
        {
            pixel[3] = grey[1];
        }
    }
    for property in list_properties(id) {
        image = match *property {
            Property::CleanAperture { width, height, horiz_offset, vert_offset } => {
                let (x, width) = locate_aperture(image.width, width, horiz_offset);
                let (y, height) = locate_aperture(image.height, height, vert_offset);
                image.crop(x, y, width, height)
            }
            Property::Rotation(quarter_turns) => image.rotate_ccw(quarter_turns),
            Property::Mirror(is_vertical) => image.mirror(is_vertical),
            _ => image,
        };
    }
    Ok(image)
}

/// The start and length of a crop that is given as fractions, with an offset from the centre.
fn locate_aperture(full_length: u32, length: (u32, u32), offset: (i32, u32)) -> (u32, u32) {
    let length = f64::from(length.0) / f64::from(length.1);
    let start = (f64::from(full_length) - length) / 2.0 + f64::from(offset.0) / f64::from(offset.1);
    (start.round() as u32, length.round() as u32)
}

/// Decodes a grid's tiles, or a coded item as its only tile, to 16-bit RGBA.
fn decode_tiles(file: &HeifFile, id: ItemId) -> Result<Image, ImageError> {
    let [width, height] = read_size(file, id)?;
    count_pixels(Heif, [width, height])?;
    let (tile_ids, column_count) = match file.referenced_items(id, b"dimg") {
        [] => (&[id][..], 1),
        tile_ids => (tile_ids, file.grid(id).map_err(convert_container_error)?.columns.max(1)),
    };
    let tile_size @ [tile_width, tile_height] = read_size(file, tile_ids[0])?;
    let (column_count, tile_count) = (u64::from(column_count), tile_ids.len() as u64);
    let tile_pixel_count = count_pixels(Heif, tile_size)?;
    if column_count * u64::from(tile_width) < width.into()
        || tile_count / column_count * u64::from(tile_height) < height.into()
        || tile_count * tile_pixel_count > 2 * MAX_PIXELS
    {
        return Err(Heif.report_damage("the grid's tiles do not match its size"));
    }
    let stream = build_ivf_stream(file, tile_ids).map_err(convert_container_error)?;
    let rgb = run_ffmpeg(&stream, &build_scale_filter(find_nclx(file, id), tile_size))?;
    if rgb.len() as u64 != 6 * tile_count * tile_pixel_count {
        return Err(Heif.report_damage("its AV1 data is invalid"));
    }

    let mut image = Image::filled(width, height, 16, [u16::MAX; 4]);
    let [tile_width, tile_height] = tile_size.map(|side| side as usize);
    for (y, row) in image.data.chunks_exact_mut(4 * width as usize).enumerate() {
        for (column, span) in row.chunks_mut(4 * tile_width).enumerate() {
            let tile_index = y / tile_height * column_count as usize + column;
            let source = &rgb[6 * tile_width * (tile_index * tile_height + y % tile_height)..];
            for (pixel, bytes) in
                span.as_chunks_mut::<4>().0.iter_mut().zip(source.as_chunks::<6>().0)
            {
                let colour = [0, 2, 4].map(|i| u16::from_le_bytes([bytes[i], bytes[i + 1]]));
                pixel[..3].copy_from_slice(&colour);
            }
        }
    }
    Ok(image)
}

/// Wraps each item as one frame of an IVF stream at 25 frames a second.
fn build_ivf_stream(
    file: &HeifFile,
    ids: &[ItemId],
) -> Result<Vec<u8>, heifer::heifer_isobmff::Error> {
    let mut stream = b"DKIF\0\0\x20\0AV01".to_vec();
    stream.extend([0, 25, 1, ids.len() as u32, 0].map(u32::to_le_bytes).as_flattened());
    for (timestamp, &id) in (0u64..).zip(ids) {
        let data = file.item_data(id)?;
        stream.extend(((TEMPORAL_DELIMITER.len() + data.len()) as u32).to_le_bytes());
        stream.extend(timestamp.to_le_bytes());
        stream.extend(TEMPORAL_DELIMITER);
        stream.extend_from_slice(&data);
    }
    Ok(stream)
}

/// The container's matrix and range override those of the bitstream.
fn build_scale_filter(nclx: Option<&ColorInfo>, [width, height]: [u32; 2]) -> String {
    let mut filter = format!("scale={width}:{height}:flags=bilinear+accurate_rnd+full_chroma_int");
    if let Some(&ColorInfo::Nclx { matrix, full_range, .. }) = nclx {
        let matrix = match matrix {
            1 => "bt709",
            5 | 6 => "bt601",
            9 | 10 => "bt2020",
            _ => "auto",
        };
        let range = if full_range { "pc" } else { "tv" };
        filter += &format!(":in_color_matrix={matrix}:in_range={range}");
    }
    filter
}

fn run_ffmpeg(stream: &[u8], filter: &str) -> Result<Vec<u8>, ImageError> {
    let mut child = Command::new("ffmpeg")
        .args(["-v", "error", "-xerror", "-f", "ivf", "-i", "pipe:0", "-vf", filter])
        .args(["-pix_fmt", "rgb48le", "-f", "rawvideo", "pipe:1"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => ImageError::MissingAv1Decoder { cause: "ffmpeg is not on PATH" },
            _ => error.into(),
        })?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let output = std::thread::scope(|scope| {
        // A failed write means that ffmpeg has exited, which its status reports.
        scope.spawn(move || stdin.write_all(stream));
        child.wait_with_output()
    })?;
    let log = String::from_utf8_lossy(&output.stderr);
    // ffmpeg's built-in `av1` decoder works only through hardware acceleration.
    let missing_decoder =
        ["Decoder (codec av1) not found", "no decoder found", "hardware accelerated"];
    if output.status.success() {
        Ok(output.stdout)
    } else if missing_decoder.iter().any(|text| log.contains(text)) {
        Err(ImageError::MissingAv1Decoder { cause: "the ffmpeg on PATH has none" })
    } else {
        Err(Heif.report_damage("its AV1 data is invalid"))
    }
}
