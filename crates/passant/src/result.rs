//! The result format. `docs/results.md` describes it as JSON.

use indexmap::IndexMap;
use serde::Serialize;

/// The result for one input.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "the fields are those of the documented JSON")]
pub enum Record {
    /// The size is that of the upright image.
    Described { source: String, width: u32, height: u32, people: Vec<Person> },
    /// One frame of a video, from 0, at `time` seconds after the first.
    Frame { source: String, frame: u64, time: f64, width: u32, height: u32, people: Vec<Person> },
    /// The input could not be read, or a video not to its end.
    Failed { source: String, error: String },
}

impl Record {
    /// Its people; none if it is an error.
    pub fn people(&self) -> &[Person] {
        match self {
            Self::Described { people, .. } | Self::Frame { people, .. } => people,
            Self::Failed { .. } => &[],
        }
    }
}

/// One person. What cannot be known is `None`, never a guess.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Person {
    /// In a video, the same number from frame to frame, counting from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track: Option<u64>,
    /// The body, as `[x0, y0, x1, y1]` in pixels.
    #[serde(rename = "box")]
    pub body: Option<[u32; 4]>,
    /// A detector's confidence; a crop has none.
    pub score: Option<f32>,
    /// The face, as `[x0, y0, x1, y1]` in pixels.
    pub face: Option<[u32; 4]>,
    /// The head, whether or not the face is visible. A crop has none.
    pub head: Option<[u32; 4]>,
    /// Apparent age.
    pub age: Option<Age>,
    /// Apparent gender.
    pub gender: Option<Gender>,
    /// The probability of each attribute. It is NaN, and `null` in JSON, for one that is out of the frame.
    pub attributes: Option<IndexMap<String, f32>>,
    /// The attributes that pass their thresholds.
    pub present: Option<Vec<String>>,
}

/// Where an estimate comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// A crop of the face.
    Face,
    /// A crop of the whole person.
    Body,
}

/// An estimate of apparent age, to a tenth of a year.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Age {
    /// The estimate.
    pub years: f32,
    /// The lower end of an 80% interval, if the model has one.
    pub low: Option<f32>,
    /// Its upper end.
    pub high: Option<f32>,
    /// What was looked at.
    pub from: Origin,
}

/// The two labels that the training data has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum GenderLabel {
    Female,
    Male,
}

/// An estimate of apparent gender.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Gender {
    /// The likelier label.
    pub label: GenderLabel,
    /// The probability of female.
    pub female: f32,
    /// What was looked at.
    pub from: Origin,
}

impl Age {
    pub(crate) fn new(years: f32, interval: Option<[f32; 2]>, from: Origin) -> Self {
        let tenths = |years: f32| (years * 10.0).round() / 10.0;
        let end = |index: usize| interval.map(|ends| tenths(ends[index]));
        Self { years: tenths(years), low: end(0), high: end(1), from }
    }
}

impl Gender {
    pub(crate) fn new(female: f32, from: Origin) -> Self {
        let label = if female > 0.5 { GenderLabel::Female } else { GenderLabel::Male };
        Self { label, female: thousandths(female), from }
    }
}

pub(crate) fn thousandths(probability: f32) -> f32 {
    (probability * 1000.0).round() / 1000.0
}
