//! Lists without a header: PaddleClas's `path<TAB>0,1,...` and ALM's `path 0 1 ...`.

use std::path::{Path, PathBuf};

use super::{
    UNSTATED_TERMS, cells, find_first_directory, get_file_name, get_parent, list_directory, pa100k,
    parse_split_in_name,
};
use crate::error::{DataError, Result};
use crate::image_paths::join_name;
use crate::text::read_text_prefix;
use crate::{Column, Dataset, Options, Sample, Split, read_text};

/// PA-100K's attributes in the order that PaddleClas gives them.
const PADDLE_PA100K: &str = "Hat Glasses ShortSleeve LongSleeve UpperStride UpperLogo UpperPlaid \
    UpperSplice LowerStripe LowerPattern LongCoat Trousers Shorts Skirt&Dress boots HandBag \
    ShoulderBag Backpack HoldObjectsInFront AgeOver60 Age18-60 AgeLess18 Female Front Side Back";

pub(super) fn has_list_name(file: &Path) -> bool {
    get_file_name(file).ends_with(".txt") && parse_split_in_name(file).is_some()
}

/// Whether the first line is an image path and numbers. Headers, YOLO labels, and the split lists
/// of YOLO and VOC are not.
pub(super) fn is_list(file: &Path) -> Result<bool> {
    let text = read_text_prefix(file)?;
    let first = text.lines().find(|line| !line.trim().is_empty()).and_then(parse_line);
    // The prefix may end within a long line, after a separator.
    let is_number = |label: &&str| label.is_empty() || cells::parse_number(label).is_some();
    Ok(first.is_some_and(|(_, labels)| labels.iter().all(is_number)))
}

pub(super) fn read_file(file: &Path, options: &Options) -> Result<Dataset> {
    read(file, &[(file.into(), None)], options)
}

pub(super) fn read_directory(directory: &Path, options: &Options) -> Result<Dataset> {
    let files = list_directory(directory)?.into_iter().filter(|file| has_list_name(file));
    let mut files: Vec<_> = files.map(|file| (parse_split_in_name(&file), file)).collect();
    files.sort();
    if let Some([(_, a), (_, b)]) = files.array_windows().find(|[a, b]| a.0 == b.0) {
        let cause = format!(
            "{} and {} are lists of the same split: keep one",
            get_file_name(a),
            get_file_name(b)
        );
        return Err(DataError::file(directory, cause));
    }
    read(
        directory,
        &files.into_iter().map(|(split, file)| (file, split)).collect::<Vec<_>>(),
        options,
    )
}

/// The path, which may hold spaces, ends with the first word that is named like an image.
fn parse_line(line: &str) -> Option<(&str, Vec<&str>)> {
    let mut ends = line.match_indices([' ', '\t']).map(|(at, _)| at);
    let end = ends.find(|&end| passant_imaging::has_image_extension(line[..end].as_ref()))?;
    let rest = line[end..].trim();
    let labels: Vec<_> = match rest.contains(',') {
        true => rest.split(',').map(str::trim).collect(),
        false => rest.split_whitespace().collect(),
    };
    (!labels.is_empty()).then(|| (line[..end].trim(), labels))
}

fn read(source: &Path, files: &[(PathBuf, Option<Split>)], options: &Options) -> Result<Dataset> {
    let (mut samples, mut is_paddle) = (Vec::<Sample>::new(), true);
    for (file, split) in files {
        let text = read_text(file)?;
        is_paddle &= text.contains(',');
        let mut images = None;
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let build_error = |cause: String| DataError::row(file, index + 1, cause);
            let (path, labels) = parse_line(line)
                .ok_or_else(|| build_error("expected an image's path and its labels".into()))?;
            let label_count = samples.first().map_or(labels.len(), |first| first.labels.len());
            if labels.len() != label_count {
                return Err(build_error(format!(
                    "found {} labels, but the first row has {label_count}",
                    labels.len()
                )));
            }
            let label = |cell: &&str| {
                cells::parse_label(cell)
                    .map_err(|cause| build_error(format!("a label is `{cell}`, {cause}")))
            };
            let root = options.images.as_deref().unwrap_or(get_parent(file));
            let images = images.get_or_insert_with(|| match join_name(root, path).exists() {
                true => root.to_owned(),
                false => find_first_directory(root, &["images", "data", "release_data", ""]),
            });
            samples.push(Sample {
                image: join_name(images, path),
                split: *split,
                row: Some(index + 1),
                labels: labels.iter().map(label).collect::<Result<_>>()?,
                ..Sample::default()
            });
        }
    }

    let label_count = samples.first().map_or(0, |first| first.labels.len());
    // PA-100K's images have six-digit names, and its last three columns are a one-hot viewpoint.
    let is_pa100k = |sample: &Sample| {
        let stem = sample.image.file_stem().unwrap_or_default().as_encoded_bytes();
        stem.len() == 6
            && stem.iter().all(u8::is_ascii_digit)
            && sample.labels[23..].iter().sum::<f32>() <= 1.0
    };
    if is_paddle && label_count == 26 && samples.iter().all(is_pa100k) {
        let columns = PADDLE_PA100K.split_whitespace().map(pa100k::build_column).collect();
        return Ok(Dataset::attributes(
            "PA-100K (PaddleClas lists)",
            pa100k::TERMS,
            columns,
            samples,
        ));
    }
    let columns =
        (1..=label_count).map(|number| Column::new(format!("attribute_{number}"))).collect();
    let mut set = Dataset::attributes(&get_file_name(source), UNSTATED_TERMS, columns, samples);
    set.notes
        .push(format!("lists have no names, so these are attribute_1 to attribute_{label_count}"));
    set.stratify_validation = !options.legacy_split;
    Ok(set)
}
