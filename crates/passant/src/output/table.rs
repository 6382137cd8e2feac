//! Records as an aligned table for a terminal.

use crate::{Age, Gender, GenderLabel, Person, Record};

/// `text` with its control characters escaped, so that it cannot control a terminal.
pub fn escape_control_characters(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

#[derive(Clone, Debug)]
pub(super) struct TableLayout {
    source_width: usize,
    /// Whether there is a column for each person's box or track. Crops need none.
    has_location_column: bool,
}

impl TableLayout {
    /// The sources are known in advance, so rows are aligned and still appear as they are ready.
    pub fn new(sources: impl Iterator<Item = String>, has_location_column: bool) -> Self {
        let widths = sources.map(|source| escape_control_characters(&source).chars().count());
        Self { source_width: widths.fold("source".len(), usize::max), has_location_column }
    }

    pub fn format_header(&self) -> String {
        let columns = format_columns("age", "gender", "attributes");
        self.format_line("source", &(self.format_location("box") + &columns))
    }

    pub fn format_record(&self, record: &Record) -> String {
        let (source, frame) = match record {
            Record::Failed { source, error } => {
                return self.format_line(source, &format!("error: {error}"));
            }
            Record::Described { source, people, .. } if people.is_empty() => {
                return self.format_line(source, "nobody");
            }
            Record::Described { source, .. } => (source, None),
            Record::Frame { source, frame, time, .. } => (source, Some((frame, time))),
        };
        let format_row = |person: &Person| {
            let [x0, y0, x1, y1] = person.body.or(person.face).unwrap_or_default();
            let location = match (frame, person.track) {
                (Some((_, time)), Some(track)) => format!("{time:.2}s track {track}"),
                (Some((page_index, _)), None) => format!("p{} {x0},{y0},{x1},{y1}", page_index + 1),
                (None, _) => format!("{x0},{y0},{x1},{y1}"),
            };
            self.format_line(source, &(self.format_location(&location) + &format_person(person)))
        };
        record.people().iter().map(format_row).collect()
    }

    fn format_location(&self, location: &str) -> String {
        if self.has_location_column { format!("{location:19}  ") } else { String::new() }
    }

    fn format_line(&self, source: &str, columns: &str) -> String {
        let [source, columns] = [source, columns].map(escape_control_characters);
        format!("{source:0$}  {columns}\n", self.source_width)
    }
}

fn format_columns(age: &str, gender: &str, attributes: &str) -> String {
    format!("{age:14}  {gender:11}  {attributes}")
}

fn format_person(person: &Person) -> String {
    let age = match person.age {
        Some(Age { years, low: Some(low), high: Some(high), .. }) => {
            format!("{years:.0} ({low:.0} to {high:.0})")
        }
        Some(Age { years, .. }) => format!("{years:.0}"),
        None => "-".into(),
    };
    let gender = match person.gender {
        Some(Gender { label: GenderLabel::Female, female, .. }) => {
            format!("female {:.0}%", 100.0 * female)
        }
        Some(Gender { female, .. }) => format!("male {:.0}%", 100.0 * (1.0 - female)),
        None => "-".into(),
    };
    let attributes = match person.present.as_deref() {
        Some([]) => "none".into(),
        Some(names) => names.join(", "),
        None => "-".into(),
    };
    format_columns(&age, &gender, &attributes)
}
