//! The HEIF container, which holds HEVC (HEIC) or AV1 (AVIF) images.

use std::sync::Arc;

use heifer::heifer_isobmff::boxes::{ColorInfo, Property};
use heifer::heifer_isobmff::{self as isobmff, BoxIter, HeifFile, ItemId};

use super::{PendingFrame, PendingFrames, av1};
use crate::colour::ColourSpace;
use crate::content::Format::Heif;
use crate::render::{Samples, StoredImage, scale_to_16_bits};
use crate::{ImageError, MAX_PIXELS};

/// Lists the primary image, then the file's other independent images. Tiles, thumbnails, gain
/// maps, depth maps, and stereo or alternative versions of an image are not pages.
pub fn locate_images(bytes: Vec<u8>) -> Result<PendingFrames, ImageError> {
    let bytes = Arc::new(bytes);
    let file = HeifFile::parse(&bytes).map_err(convert_container_error)?;
    let variant_ids = list_variant_ids(&bytes).unwrap_or_default();
    let mut ids = file.top_level_image_ids();
    ids.retain(|id| *id != file.primary_id && !variant_ids.contains(id));
    let frames = [file.primary_id].into_iter().chain(ids).map(|id| {
        let bytes = Arc::clone(&bytes);
        PendingFrame::new(Heif, read_upright_size(&file, id)?, move || decode_image(&bytes, id))
    });
    Ok(Box::new(frames.collect::<Vec<_>>().into_iter()))
}

pub(super) fn read_size(file: &HeifFile, id: ItemId) -> Result<[u32; 2], ImageError> {
    let size = file.image_size(id).map_err(convert_container_error)?;
    size.map(Into::into).ok_or_else(|| Heif.report_damage(format!("item {id} has no size")))
}

/// The size after the item's crop and rotation.
fn read_upright_size(file: &HeifFile, id: ItemId) -> Result<[u32; 2], ImageError> {
    let stored_size = read_size(file, id)?;
    super::count_pixels(Heif, stored_size)?;
    let properties = file.item_properties(id).map_err(convert_container_error)?;
    Ok(properties.fold(stored_size, |size, property| match *property {
        Property::CleanAperture { width, height, .. } => {
            [width, height].map(|(numerator, denominator)| {
                (f64::from(numerator) / f64::from(denominator)).round() as u32
            })
        }
        Property::Rotation(1 | 3) => [size[1], size[0]],
        _ => size,
    }))
}

/// The item itself, or its first tile if it is a grid.
fn get_coded_item(file: &HeifFile, id: ItemId) -> ItemId {
    file.referenced_items(id, b"dimg").first().copied().unwrap_or(id)
}

/// The `nclx` colour property of an item or of its first tile.
pub(super) fn find_nclx<'a>(file: &'a HeifFile, id: ItemId) -> Option<&'a ColorInfo> {
    let ids = [id, get_coded_item(file, id)];
    ids.into_iter().flat_map(|id| file.item_properties(id)).flatten().find_map(|property| {
        match property {
            Property::Color(nclx @ ColorInfo::Nclx { .. }) => Some(nclx),
            _ => None,
        }
    })
}

/// The orientation comes from the `irot` and `imir` properties; EXIF only repeats it.
fn decode_image(bytes: &[u8], id: ItemId) -> Result<StoredImage, ImageError> {
    let file = HeifFile::parse(bytes).map_err(convert_container_error)?;
    let coded_id = get_coded_item(&file, id);
    if !file
        .referenced_items(coded_id, b"dimg")
        .iter()
        .all(|&input| get_coded_item(&file, input) == input)
    {
        return Err(Heif.report_unsupported("deeply nested derived images"));
    }
    let colour_space = match (file.icc_profile(id).ok().flatten(), find_nclx(&file, id)) {
        (None, Some(&ColorInfo::Nclx { primaries, transfer, .. })) => {
            ColourSpace::from_code_points(primaries, transfer)
        }
        (icc, _) => ColourSpace::from_icc(icc),
    };
    let is_hdr = matches!(colour_space, ColourSpace::Hdr(..));
    let is_av1 = file.item(coded_id).is_ok_and(|item| item.item_type.0 == *b"av01");
    let (size, samples) = if id == file.primary_id && !is_av1 && !is_hdr {
        // Phone photos take this path, which needs half the memory.
        let options = heifer::Options { max_pixels: MAX_PIXELS, ..Default::default() };
        let image = heifer::decode_rgba8(bytes, &options).map_err(convert_error)?;
        ([image.width, image.height], Samples::U8(image.data))
    } else {
        let image = match is_av1 {
            true => av1::decode_item(&file, id)?,
            false => heifer::decode_item(&file, id, 0).map_err(convert_error)?,
        };
        let (size, max_value) = ([image.width, image.height], image.max_value());
        let scale = |sample| scale_to_16_bits(sample, max_value);
        match is_hdr {
            true => (size, Samples::U16(image.data.into_iter().map(scale).collect())),
            false => (size, Samples::U8(image.to_rgba8())),
        }
    };
    super::count_pixels(Heif, size)?;
    let pixels = samples.into_image(size, 4).ok_or_else(|| Heif.report_truncation())?;
    let is_premultiplied = !file.referenced_items(id, b"prem").is_empty();
    Ok(StoredImage { is_premultiplied, ..StoredImage::new(pixels, colour_space) })
}

/// The members of `ster` (stereo pair) and `altr` (alternatives) entity groups.
fn list_variant_ids(bytes: &[u8]) -> Option<Vec<ItemId>> {
    let find_box = |data, name: &[u8; 4]| {
        BoxIter::new(data).map_while(Result::ok).find(|child| child.header.box_type.0 == *name)
    };
    let groups = find_box(find_box(bytes, b"meta")?.content.get(4..)?, b"grpl")?;
    let groups = BoxIter::new(groups.content).map_while(Result::ok);
    let variants = groups.filter(|group| matches!(&group.header.box_type.0, b"ster" | b"altr"));
    // The identifiers follow the version, the group's identifier and the member count.
    let fields = variants.flat_map(|group| group.content.as_chunks().0.iter().skip(3));
    Some(fields.copied().map(u32::from_be_bytes).collect())
}

pub(super) fn convert_container_error(error: isobmff::Error) -> ImageError {
    match error {
        isobmff::Error::UnexpectedEof => Heif.report_truncation(),
        other => Heif.report_damage(other),
    }
}

fn convert_error(error: heifer::Error) -> ImageError {
    match error {
        heifer::Error::Container(error) => convert_container_error(error),
        heifer::Error::Unsupported(feature) => Heif.report_unsupported(feature),
        other => Heif.report_damage(other),
    }
}
