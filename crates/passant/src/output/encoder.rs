//! The formats of results and summaries.

use std::path::Path;

use serde::Serialize;

use super::csv::CsvLayout;
use super::paths::has_extension;
use super::table::TableLayout;
use crate::input::Input;
use crate::pipeline::TrackRecord;
use crate::{Crop, Person, Record};

/// A format of results. `docs/results.md` describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Aligned text for a terminal.
    Table,
    /// One line of JSON for each record.
    Jsonl,
    /// One row for each person.
    Csv,
    /// MOTChallenge rows.
    Mot,
}

impl Format {
    /// CSV for a name that ends in `.csv`, otherwise JSON lines.
    pub fn from_path(path: &Path) -> Self {
        if has_extension(path, &["csv"]) { Self::Csv } else { Self::Jsonl }
    }
}

/// Turns records into the bytes of one format.
#[derive(Clone, Debug)]
pub struct RecordEncoder(Layout);

#[derive(Clone, Debug)]
enum Layout {
    Table(TableLayout),
    Jsonl,
    Csv(CsvLayout),
    Mot,
}

impl RecordEncoder {
    /// The columns suit the names of `inputs`, the kinds of input in `crops` (`None` for a photo or a
    /// video) and the describer's attributes. Shards get equal CSV columns from equal `crops`.
    pub fn new(
        format: Format,
        inputs: &[Input],
        crops: &[Option<Crop>],
        attribute_names: &[&str],
    ) -> Self {
        let has_photos = crops.contains(&None);
        let has_bodies = crops.iter().any(|&crop| crop != Some(Crop::Face));
        let attribute_names = if has_bodies { attribute_names } else { &[] };
        Self(match format {
            Format::Table => {
                Layout::Table(TableLayout::new(inputs.iter().map(Input::get_source), has_photos))
            }
            Format::Jsonl => Layout::Jsonl,
            Format::Csv => Layout::Csv(CsvLayout::for_records(attribute_names, has_photos)),
            Format::Mot => Layout::Mot,
        })
    }

    /// What precedes the first record. It may be empty.
    pub fn encode_header(&self) -> Vec<u8> {
        match &self.0 {
            Layout::Table(table) => table.format_header().into_bytes(),
            Layout::Csv(csv) => csv.encode_header(),
            Layout::Jsonl | Layout::Mot => Vec::new(),
        }
    }

    /// Any number of whole lines.
    pub fn encode_record(&self, record: &Record) -> Vec<u8> {
        match &self.0 {
            Layout::Table(table) => table.format_record(record).into_bytes(),
            Layout::Jsonl => encode_json_line(record),
            Layout::Csv(csv) => csv.encode_record(record),
            Layout::Mot => format_mot_rows(record).into_bytes(),
        }
    }
}

/// Turns finished tracks into CSV or JSON lines.
#[derive(Clone, Debug)]
pub struct TrackEncoder(Option<CsvLayout>);

impl TrackEncoder {
    /// Any `format` but CSV gives JSON lines.
    pub fn new(format: Format, attribute_names: &[&str]) -> Self {
        Self((format == Format::Csv).then(|| CsvLayout::for_tracks(attribute_names)))
    }

    /// What precedes the first track. It may be empty.
    pub fn encode_header(&self) -> Vec<u8> {
        self.0.as_ref().map_or_default(CsvLayout::encode_header)
    }

    /// One line.
    pub fn encode_track(&self, track: &TrackRecord) -> Vec<u8> {
        self.0.as_ref().map_or_else(|| encode_json_line(track), |csv| csv.encode_track(track))
    }
}

fn encode_json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a result is plain data");
    line.push(b'\n');
    line
}

/// `frame,id,left,top,width,height,score,-1,-1,-1` for each body. Frames and pixels count from 1.
/// A person without a track has the id -1, as in the benchmark's detection files.
fn format_mot_rows(record: &Record) -> String {
    let frame_number = if let Record::Frame { frame, .. } = record { frame + 1 } else { 1 };
    let format_row = |person: &Person| {
        let [x0, y0, x1, y1] = person.body?;
        let (left, top, width, height) = (x0 + 1, y0 + 1, x1 - x0, y1 - y0);
        let id = person.track.map_or(-1, u64::cast_signed);
        let score = person.score.unwrap_or(1.0);
        Some(format!("{frame_number},{id},{left},{top},{width},{height},{score},-1,-1,-1\n"))
    };
    record.people().iter().filter_map(format_row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mot_rows_count_frames_and_pixels_from_one_and_omit_lone_faces() {
        let body = Some([0, 10, 30, 110]);
        let people = vec![
            Person { track: Some(7), body, score: Some(0.825), ..Person::default() },
            Person { track: Some(8), face: body, ..Person::default() },
        ];
        let source = "walk.mp4".into();
        let record = Record::Frame { source, frame: 0, time: 0.0, width: 64, height: 128, people };
        assert_eq!(format_mot_rows(&record), "1,7,1,11,30,100,0.825,-1,-1,-1\n");
    }
}
