//! UTKFace (Zhang et al., 2017), whose labels are in the file names, and the split of it that CORAL
//! (Cao et al., 2020) published as `utk_train.csv` and `utk_test.csv`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{RESEARCH_TERMS, get_file_name, get_parent, list_directory};
use crate::csv_table::CsvTable;
use crate::duplicates::hash_file;
use crate::error::{DataError, Result};
use crate::splits::hold_out;
use crate::{Dataset, Options, Protocol, Sample, Split};

const CORAL_AGES: std::ops::RangeInclusive<f32> = 21.0..=60.0;
const CORAL_IMAGE_COUNT: usize = 16_434;
const IMAGE_COUNT: usize = 23_708;

/// The labels in `age_gender_race_stamp.jpg.chip.jpg`. Where a field is missing, nothing says which,
/// so the gender is unknown.
pub(super) fn parse_file_name(name: &str) -> Option<Vec<f32>> {
    let fields: Vec<_> = name.split('_').collect();
    let age = f32::from(fields[0].parse::<u8>().ok()?);
    let female = match fields[1..] {
        ["0", _, _] => 0.0,
        ["1", _, _] => 1.0,
        [_, _, _] | [_, _] => f32::NAN,
        _ => return None,
    };
    let is_stamp = fields.last()?.starts_with(|c: char| c.is_ascii_digit());
    (is_stamp && passant_imaging::has_image_extension(name.as_ref()))
        .then(|| vec![age, age, female])
}

pub(super) fn read(directory: &Path, options: &Options) -> Result<Dataset> {
    let images = super::find_first_directory(directory, &["UTKFace", ""]);
    let find =
        |name| [images.join(name), get_parent(&images).join(name)].into_iter().find(|p| p.exists());
    let (train, test) =
        (read_file_names(find("utk_train.csv"))?, read_file_names(find("utk_test.csv"))?);
    let coral = options.protocol == Protocol::Coral;
    if coral && (train.is_empty() || test.is_empty()) {
        let cause =
            "CORAL's split needs utk_train.csv and utk_test.csv: `cargo xtask data utkface`";
        return Err(DataError::file(directory, cause));
    }

    // Listed files are included whether they exist or not, so that missing ones are noticed.
    let mut files: Vec<_> = train.iter().chain(&test).map(|name| images.join(name)).collect();
    if !coral {
        files.extend(list_directory(&images)?);
    }
    files.sort();
    files.dedup();

    let mut samples = Vec::new();
    for image in files {
        let name = get_file_name(&image);
        let Some(labels) = parse_file_name(&name) else { continue };
        let is_listed_age = !test.is_empty() && CORAL_AGES.contains(&labels[0]);
        let is_test = test.contains(&*name) || (!is_listed_age && is_in_hashed_test_split(&image)?);
        let split = Some(if is_test { Split::Test } else { Split::Train });
        samples.push(Sample { image, split, labels, ..Sample::default() });
    }
    hold_out(&mut samples, 0.1, Split::Validation);

    let mut set = Dataset::ages("UTKFace", RESEARCH_TERMS, samples);
    if test.is_empty() {
        set.sources[0].name += " (hashed split)";
        set.notes.push(format!(
            "utk_test.csv is absent, so the test split is a fifth, by hash, of the {} files here \
             (the whole set has {IMAGE_COUNT}). The built-in model was trained on some of them",
            set.samples.len()
        ));
    } else if !coral && train.len() + test.len() == CORAL_IMAGE_COUNT {
        set.record_unnamed_missing(IMAGE_COUNT, &images);
    }
    Ok(set)
}

fn read_file_names(list: Option<PathBuf>) -> Result<HashSet<String>> {
    let Some(list) = list else { return Ok(HashSet::new()) };
    let table = CsvTable::read(&list, &["file"])?;
    let [file] = table.require_columns(["file"])?;
    Ok(table.rows.iter().map(|row| row.cells[file].to_owned()).collect())
}

/// Whether the file's SHA-256, as an integer, is divisible by 5. Identical files stay together.
fn is_in_hashed_test_split(image: &Path) -> Result<bool> {
    // 256 leaves 1 when divided by 5, so the sum of the bytes leaves what the integer does.
    Ok(hash_file(image)?.into_iter().map(u32::from).sum::<u32>() % 5 == 0)
}
