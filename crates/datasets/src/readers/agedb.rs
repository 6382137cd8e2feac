//! AgeDB (Moschoglou et al., 2017), whose labels are in the file names. It has no split.

use std::path::Path;

use super::{RESEARCH_TERMS, cells, get_file_name, list_directory};
use crate::error::Result;
use crate::{Dataset, Sample};

const IMAGE_COUNT: usize = 16_488;

/// The person and the labels in `id_Name_age_m.jpg`.
pub(super) fn parse_file_name(name: &str) -> Option<(&str, Vec<f32>)> {
    let (id, rest) = name.strip_suffix(".jpg")?.split_once('_')?;
    let (rest, gender) = rest.rsplit_once('_').filter(|(_, gender)| ["m", "f"].contains(gender))?;
    let (person, age) = rest.rsplit_once('_')?;
    let age = f32::from(id.parse::<u32>().and(age.parse::<u8>()).ok()?);
    Some((person.trim(), vec![age, age, cells::parse_gender(gender).ok()?]))
}

pub(super) fn read(directory: &Path) -> Result<Dataset> {
    let sample = |image: &std::path::PathBuf| {
        let name = get_file_name(image);
        let (person, labels) = parse_file_name(&name)?;
        Some(Sample {
            image: image.clone(),
            person: Some(person.into()),
            labels,
            ..Sample::default()
        })
    };
    let mut set = Dataset::ages(
        "AgeDB",
        RESEARCH_TERMS,
        list_directory(directory)?.iter().filter_map(sample).collect(),
    );
    set.record_unnamed_missing(IMAGE_COUNT, directory);
    Ok(set)
}
