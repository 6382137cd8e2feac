//! Sequences in the MOTChallenge layout.
//!
//! A sequence is a directory with `gt/gt.txt`, and its frames as one video file or as the images in
//! `img1/`, whose rate is `frameRate` in `seqinfo.ini`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use passant_metrics::tracking::{BoxRole, GroundTruthTrackBox};
use passant_metrics::{area, intersection};

use crate::csv_table::{Row, parse_rows};
use crate::error::{DataError, Result};
use crate::text::read_text;

const GROUND_TRUTH_FILE: &str = "gt/gt.txt";
const INFO_FILE: &str = "seqinfo.ini";
const COLUMN_NAMES: [&str; 8] = ["frame", "id", "x", "y", "width", "height", "flag", "class"];
const PEDESTRIAN_CLASS: f64 = 1.0;
/// Person on a vehicle, static person, distractor and reflection.
const DISTRACTOR_CLASSES: [f64; 4] = [2.0, 7.0, 8.0, 12.0];
/// Rows of this length are MOT15's, which end in world coordinates instead of class and visibility.
const MOT15_COLUMN_COUNT: usize = 10;

/// One labelled sequence.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// The directory that holds it.
    pub directory: PathBuf,
    info: BTreeMap<String, String>,
    /// By frame index, from 0.
    ground_truth: BTreeMap<u64, Vec<GroundTruthTrackBox>>,
}

/// The sequence directories at `path`, in sorted order: `path` itself, its children, or else those
/// of its `train` directory, which is where the official archives have their labelled sequences.
pub fn find_sequences(path: &Path) -> Vec<PathBuf> {
    let is_sequence = |directory: &Path| {
        [GROUND_TRUTH_FILE, INFO_FILE].iter().any(|name| directory.join(name).is_file())
    };
    if is_sequence(path) {
        return vec![path.into()];
    }
    let list_sequences = |parent: &Path| -> Vec<_> {
        list_directory(parent)
            .unwrap_or_default()
            .into_iter()
            .filter(|path| is_sequence(path))
            .collect()
    };
    let children = list_sequences(path);
    if children.is_empty() { list_sequences(&path.join("train")) } else { children }
}

impl Sequence {
    /// Reads the labels of the sequence in `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let info_path = directory.join(INFO_FILE);
        let info = if info_path.exists() { read_text(&info_path)? } else { String::new() };
        let entries = info.lines().filter_map(|line| line.split_once('='));
        Ok(Self {
            directory: directory.into(),
            info: entries.map(|(k, v)| (k.trim().to_lowercase(), v.trim().to_owned())).collect(),
            ground_truth: read_ground_truth(&directory.join(GROUND_TRUTH_FILE))?,
        })
    }

    /// The number of frames up to the last one with a box.
    pub fn count_labelled_frames(&self) -> u64 {
        self.ground_truth.last_key_value().map_or(0, |(index, _)| index + 1)
    }

    /// The boxes of the frame at `index`, from 0, in pixels from 0, clipped to an image of `size`.
    /// Boxes that lie outside the image are omitted.
    pub fn get_ground_truth(&self, index: u64, size: [u32; 2]) -> Vec<GroundTruthTrackBox> {
        let bounds = [0.0, 0.0, size[0] as f32, size[1] as f32];
        let boxes = self.ground_truth.get(&index).into_iter().flatten();
        boxes
            .map(|truth| GroundTruthTrackBox {
                corners: intersection(truth.corners, bounds),
                ..*truth
            })
            .filter(|truth| area(truth.corners) > 0.0)
            .collect()
    }

    /// The frame size that the labels refer to, if `seqinfo.ini` states it.
    pub fn get_frame_size(&self) -> Option<[u32; 2]> {
        let [width, height] = ["imwidth", "imheight"].map(|key| self.info.get(key)?.parse().ok());
        Some([width?, height?])
    }

    /// The number of frames, if `seqinfo.ini` states it.
    pub fn get_length(&self) -> Option<u64> {
        self.info.get("seqlength")?.parse().ok()
    }

    /// The frames per second of the images.
    pub fn get_frame_rate(&self) -> Result<f64> {
        let rate = self.info.get("framerate").and_then(|value| value.parse::<f64>().ok());
        rate.filter(|rate| rate.is_finite() && *rate > 0.0).ok_or_else(|| {
            let cause = "a sequence of images needs a line such as `frameRate=30` in this file";
            DataError::file(&self.directory.join(INFO_FILE), cause)
        })
    }

    /// The files in the sequence's directory itself, in sorted order.
    pub fn list_files(&self) -> Result<Vec<PathBuf>> {
        Ok(list_directory(&self.directory)?.into_iter().filter(|path| path.is_file()).collect())
    }

    /// The images of the frames, in the order of the numbers in their names, which must be consecutive.
    pub fn list_images(&self) -> Result<Vec<PathBuf>> {
        let directory = self.directory.join(self.info.get("imdir").map_or("img1", String::as_str));
        let mut images = Vec::new();
        for path in list_directory(&directory)? {
            if passant_imaging::has_image_extension(&path) {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                let digits = stem.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
                let number = digits.parse::<u64>().map_err(|_| {
                    DataError::file(&path, "the name of a frame's image must end in its number")
                })?;
                images.push((number, path));
            }
        }
        images.sort();
        if let Some([(number, _), (_, path)]) = images.array_windows().find(|[a, b]| b.0 - a.0 != 1)
        {
            let cause = format!("expected frame {number} to be followed by the next number");
            return Err(DataError::file(path, cause));
        }
        Ok(images.into_iter().map(|(_, path)| path).collect())
    }
}

/// The entries of `directory` that are not hidden, in sorted order.
fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory).map_err(DataError::io(directory))? {
        let entry = entry.map_err(DataError::io(directory))?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn read_ground_truth(path: &Path) -> Result<BTreeMap<u64, Vec<GroundTruthTrackBox>>> {
    let text = read_text(path)?;
    let separator = b";\t,".iter().find(|&&byte| text.contains(char::from(byte))).unwrap_or(&b' ');
    let (mut frames, mut scored_keys) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for Row { line, cells } in parse_rows(&text, *separator) {
        let mut fields: Vec<_> = cells.iter().collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        let is_header = frames.is_empty() && cells[0].to_lowercase().starts_with("frame");
        if is_header || cells[0].starts_with('#') {
            continue;
        }
        let (frame, truth) =
            parse_row(&fields).map_err(|cause| DataError::row(path, line, cause))?;
        if truth.role == BoxRole::Scored && !scored_keys.insert((frame, truth.id)) {
            let cause = format!("frame {} already has a box with id {}", frame + 1, truth.id);
            return Err(DataError::row(path, line, cause));
        }
        frames.entry(frame).or_default().push(truth);
    }
    if scored_keys.is_empty() {
        return Err(DataError::file(path, "no row is a pedestrian, with flag 1 and class 1"));
    }
    Ok(frames)
}

/// The frame index, from 0, and the box of one row.
fn parse_row(fields: &[&str]) -> Result<(u64, GroundTruthTrackBox), String> {
    if !(6..=MOT15_COLUMN_COUNT).contains(&fields.len()) {
        let names = COLUMN_NAMES[..6].join(",");
        return Err(format!(
            "expected 6 to 10 values, starting with {names}, got {}",
            fields.len()
        ));
    }
    let column_count = if fields.len() == MOT15_COLUMN_COUNT { 7 } else { COLUMN_NAMES.len() };
    let mut values = [1.0; COLUMN_NAMES.len()];
    for (column, field) in fields.iter().enumerate().take(column_count) {
        let number = field.parse::<f64>().ok().filter(|number| number.is_finite());
        values[column] = number
            .ok_or_else(|| format!("{} must be a number, got `{field}`", COLUMN_NAMES[column]))?;
    }
    let [frame, id, x, y, width, height, flag, class] = values;
    for (name, value, minimum) in [("frame", frame, 1.0), ("id", id, 0.0)] {
        if value < minimum || value.fract() != 0.0 {
            return Err(format!("{name} must be an integer from {minimum}, got {value}"));
        }
    }
    if width < 0.0 || height < 0.0 {
        return Err(format!("width and height must not be negative, got {width} and {height}"));
    }
    let role = if DISTRACTOR_CLASSES.contains(&class) {
        BoxRole::Distractor
    } else if flag != 0.0 && (class == PEDESTRIAN_CLASS || class == -1.0) {
        BoxRole::Scored
    } else {
        BoxRole::Unscored
    };
    let corners = [x, y, x + width, y + height].map(|value| (value - 1.0) as f32);
    Ok((frame as u64 - 1, GroundTruthTrackBox { id: id as u64, corners, role }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_sequence(ground_truth: &str) -> Result<Sequence> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("gt")).unwrap();
        std::fs::write(directory.path().join(GROUND_TRUTH_FILE), ground_truth).unwrap();
        Sequence::open(directory.path())
    }

    #[test]
    fn boxes_count_from_zero_are_clipped_and_get_their_roles() {
        let rows = "2,5,-9,11,30,200,1,1,0.5\n2,6,1,1,9,9,0,7,1\n2,7,1,1,9,9,0,3,1\n\
                    2,8,1,1,9,9,0,1,1\n2,9,101,1,9,9,1,1,1\n";
        let boxes = open_sequence(rows).unwrap().get_ground_truth(1, [100, 100]);
        assert_eq!((boxes[0].id, boxes[0].corners), (5, [0.0, 10.0, 20.0, 100.0]));
        let roles: Vec<_> = boxes.iter().map(|truth| truth.role).collect();
        assert_eq!(
            roles,
            [BoxRole::Scored, BoxRole::Distractor, BoxRole::Unscored, BoxRole::Unscored]
        );
    }

    #[test]
    fn other_spellings_of_a_row_give_the_same_box() {
        let read = |text| open_sequence(text).unwrap().get_ground_truth(0, [100, 100]);
        for text in [
            "1,2,3,4,5,6",
            "1,2,3,4,5,6,1,7,8,0\n",
            "1 2 3 4 5 6 1 -1 -1\n",
            "\u{feff}frame;id;x;y;w;h\r\n1.0; 2;3;4;5;6;1;1;1;\r\n\r\n",
        ] {
            assert_eq!(read(text), read("1,2,3,4,5,6,1,1,1\n"), "{text}");
        }
    }

    #[test]
    fn an_invalid_row_is_an_error_that_names_the_cause() {
        for (text, expected) in [
            ("0,1,1,1,9,9", "row 1: frame must be an integer from 1, got 0"),
            ("1,-1,1,1,9,9", "row 1: id must be an integer from 0, got -1"),
            ("1,1,1,1,9,9\n1,1,5,5,9,9", "row 2: frame 1 already has a box with id 1"),
            ("1,1,1,1,nan,9", "width must be a number, got `nan`"),
            ("1,1,1,1,9", "expected 6 to 10 values"),
            ("1,1,1,1,9,9,1,3,1", "no row is a pedestrian"),
        ] {
            let message = open_sequence(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
