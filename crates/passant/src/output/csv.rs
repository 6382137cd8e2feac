//! Records and tracks as CSV.

use serde_json::{Value, json};

use crate::pipeline::TrackRecord;
use crate::{Person, Record};

/// A column's name, and the JSON pointer to its value.
type Column = (&'static str, &'static str);

const IMAGE_COLUMNS: &[Column] =
    &[("source", "/source"), ("width", "/width"), ("height", "/height"), ("error", "/error")];
const PERSON_COLUMNS: &[Column] = &[
    ("x0", "/person/box/0"),
    ("y0", "/person/box/1"),
    ("x1", "/person/box/2"),
    ("y1", "/person/box/3"),
    ("score", "/person/score"),
    ("face_x0", "/person/face/0"),
    ("face_y0", "/person/face/1"),
    ("face_x1", "/person/face/2"),
    ("face_y1", "/person/face/3"),
    ("age", "/person/age/years"),
    ("age_low", "/person/age/low"),
    ("age_high", "/person/age/high"),
    ("age_from", "/person/age/from"),
    ("gender", "/person/gender/label"),
    ("gender_female", "/person/gender/female"),
    ("gender_from", "/person/gender/from"),
    ("present", "/person/present"),
];
const VIDEO_COLUMNS: &[Column] =
    &[("frame", "/frame"), ("time", "/time"), ("track", "/person/track")];
const TRACK_COLUMNS: &[Column] = &[
    ("source", "/source"),
    ("track", "/track"),
    ("first_frame", "/frames/0"),
    ("last_frame", "/frames/1"),
    ("first_time", "/times/0"),
    ("last_time", "/times/1"),
    ("sightings", "/sightings"),
];

/// Fixed columns, then one for the probability of each attribute.
#[derive(Clone, Debug)]
pub(super) struct CsvLayout {
    columns: Vec<Column>,
    attribute_names: Vec<String>,
}

impl CsvLayout {
    /// Crops cannot be video, so a table of crops alone has no video columns.
    pub fn for_records(attribute_names: &[&str], has_video_columns: bool) -> Self {
        let video_columns = if has_video_columns { VIDEO_COLUMNS } else { &[] };
        Self::new([IMAGE_COLUMNS, PERSON_COLUMNS, video_columns].concat(), attribute_names)
    }

    pub fn for_tracks(attribute_names: &[&str]) -> Self {
        Self::new([TRACK_COLUMNS, PERSON_COLUMNS].concat(), attribute_names)
    }

    fn new(columns: Vec<Column>, attribute_names: &[&str]) -> Self {
        let get_column_name = |name: &&str| match columns
            .iter()
            .any(|(fixed_name, _)| fixed_name.eq_ignore_ascii_case(name))
        {
            true => format!("attribute_{name}"),
            false => escape_formula(name),
        };
        Self { attribute_names: attribute_names.iter().map(get_column_name).collect(), columns }
    }

    pub fn encode_header(&self) -> Vec<u8> {
        let fixed_names = self.columns.iter().map(|&(name, _)| name.into());
        encode_line(fixed_names.chain(self.attribute_names.clone()))
    }

    /// One row for each person, or a single row if there is nobody or an error.
    pub fn encode_record(&self, record: &Record) -> Vec<u8> {
        let people =
            if record.people().is_empty() { &[Person::default()] } else { record.people() };
        let mut values = json!(record);
        people.iter().flat_map(|person| self.encode_row(&mut values, person)).collect()
    }

    pub fn encode_track(&self, record: &TrackRecord) -> Vec<u8> {
        self.encode_row(&mut json!(record), &record.track.person)
    }

    fn encode_row(&self, values: &mut Value, person: &Person) -> Vec<u8> {
        values["person"] = json!(person);
        let fixed_cells = (self.columns.iter())
            .map(|(_, pointer)| values.pointer(pointer).map_or_default(format_cell));
        let probabilities = person.attributes.iter().flat_map(|attributes| attributes.values());
        let attribute_cells = probabilities
            .map(|probability| format_cell(&json!(probability)))
            .chain(std::iter::repeat(String::new()));
        encode_line(fixed_cells.chain(attribute_cells.take(self.attribute_names.len())))
    }
}

fn format_cell(value: &Value) -> String {
    match value {
        Value::String(text) => escape_formula(text),
        Value::Array(names) => {
            escape_formula(&names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("|"))
        }
        // Results have three decimals at most, but a JSON value widens them from f32.
        Value::Number(number) => {
            number.as_f64().map_or_default(|n| ((n * 1000.0).round() / 1000.0).to_string())
        }
        _ => String::new(),
    }
}

/// A spreadsheet would evaluate a cell that starts like a formula. A leading quote keeps it text.
fn escape_formula(cell: &str) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if is_formula { format!("'{cell}") } else { cell.into() }
}

fn encode_line(cells: impl Iterator<Item = String>) -> Vec<u8> {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    writer.write_record(cells).expect("writing to memory cannot fail");
    writer.into_inner().expect("writing to memory cannot fail")
}
