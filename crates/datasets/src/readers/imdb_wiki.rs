//! The face crops of IMDB-WIKI (Rothe et al., 2018), from `wiki.mat` or `imdb.mat`. Its labels were
//! scraped and are noisy, so it has no test split.

use std::path::Path;

use super::{find_first_directory, get_file_name, get_parent};
use crate::error::{DataError, Result};
use crate::mat::{self, Parsed, Value};
use crate::splits::hold_out;
use crate::{Dataset, Sample, Split};

const DAYS_PER_YEAR: f64 = 365.2425;
const MIN_FACE_SCORE: f32 = 1.0;
const MAX_AGE_YEARS: f64 = 100.0;

pub(super) fn read(file: &Path) -> Result<Dataset> {
    let part = if get_file_name(file).eq_ignore_ascii_case("imdb.mat") { "imdb" } else { "wiki" };
    let crop_directory = format!("{part}_crop");
    let images = find_first_directory(get_parent(file), &[&crop_directory, "."]);
    // The release with whole photos has the same table, in a directory named like `part`.
    if images.canonicalize().is_ok_and(|path| get_file_name(&path) == part) {
        let cause = format!(
            "expected the face crops in a directory `{crop_directory}`: unpack {crop_directory}.tar"
        );
        return Err(DataError::file(file, cause));
    }
    parse_table(&mat::read(file)?, part, &images).map_err(|cause| DataError::file(file, cause))
}

fn parse_table(file: &Value, part: &str, images: &Path) -> Parsed<Dataset> {
    let table = file.field(part)?;
    let paths = table.texts("full_path")?;
    let read_column = |name| table.get_numbers(name, paths.len());
    let (birth_days, photo_years) = (read_column("dob")?, read_column("photo_taken")?);
    let (scores, second_scores) = (read_column("face_score")?, read_column("second_face_score")?);
    let is_male = read_column("gender")?;

    let parse_row = |(index, path): (usize, &&str)| {
        // `dob` counts days from the year 0. Only the photo's year is known, so take its middle.
        let age =
            f64::from(photo_years[index]) + 0.5 - f64::from(birth_days[index]) / DAYS_PER_YEAR;
        let has_one_face = scores[index] >= MIN_FACE_SCORE && second_scores[index].is_nan();
        (has_one_face && (0.0..=MAX_AGE_YEARS).contains(&age)).then(|| Sample {
            image: images.join(path),
            split: Some(Split::Train),
            // A file name starts with the ID of the person's page.
            person: get_file_name(Path::new(path)).split('_').next().map(String::from),
            labels: vec![age.floor() as f32, age.floor() as f32, 1.0 - is_male[index]],
            ..Sample::default()
        })
    };
    let mut samples: Vec<_> = paths.iter().enumerate().filter_map(parse_row).collect();
    hold_out(&mut samples, 0.05, Split::Validation);
    let skipped_count = paths.len() - samples.len();
    let mut set = Dataset::ages("IMDB-WIKI", "academic research only", samples);
    if skipped_count > 0 {
        set.notes.push(format!(
            "leaving out {skipped_count} images without exactly one face with a `face_score` of \
             {MIN_FACE_SCORE} or more, or without an age from 0 to {MAX_AGE_YEARS}"
        ));
    }
    Ok(set)
}
