//! Attributes, and the decisions that are made about them.

use ndarray::ArrayView1;
use passant_datasets::{Column, Dataset};
use passant_nn::sigmoid;
use serde::{Deserialize, Serialize};

/// One output of the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attribute {
    /// The name in results.
    pub name: String,
    /// The column name in the training data, if that differs.
    pub column: Option<String>,
    /// Exactly one attribute of a group is present.
    pub group: Option<String>,
    /// It is present above this probability, in the model's default threshold set.
    pub threshold: f32,
}

impl From<&Column> for Attribute {
    fn from(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            column: None,
            group: column.group.clone(),
            threshold: 0.5,
        }
    }
}

impl Attribute {
    /// Its own name, then the one in the training data.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.column).map(String::as_str)
    }

    /// Whether it is the gender: `Some(true)` if it means female, `Some(false)` if male.
    pub(crate) fn means_female(&self) -> Option<bool> {
        self.names().find_map(Column::means_female)
    }
}

/// PETA's and PA-100K's names for the same thing.
const SYNONYMS: [[&str; 2]; 6] = [
    ["personalLarger60", "AgeOver60"],
    ["upperBodyShortSleeve", "ShortSleeve"],
    ["upperBodyLongSleeve", "LongSleeve"],
    ["upperBodyLogo", "UpperLogo"],
    ["upperBodyPlaid", "UpperPlaid"],
    ["carryingMessengerBag", "ShoulderBag"],
];

/// An attribute and the column of a data set that labels it, by their indices.
pub(crate) struct ColumnMapping {
    pub attribute: usize,
    pub column: usize,
    /// Whether the column is the attribute's negation, as `Female` is of `male`.
    pub is_opposite: bool,
}

impl ColumnMapping {
    /// Matches by either of an attribute's names, then by their synonyms, and gender by its meaning.
    pub fn find_all(attributes: &[Attribute], data: &Dataset) -> Vec<Self> {
        let find = |attribute: &Attribute| {
            let synonyms = SYNONYMS
                .into_iter()
                .filter(|pair| attribute.names().any(|name| pair.contains(&name)));
            let mut names = attribute.names().chain(synonyms.flatten());
            let by_name = names.find_map(|name| data.column(name));
            by_name.map(|column| (column, false)).or_else(|| {
                let (means_female, mut columns) =
                    (attribute.means_female()?, data.columns.iter().enumerate());
                columns.find_map(|(index, column)| {
                    Some((index, Column::means_female(&column.name)? != means_female))
                })
            })
        };
        let mapping = |(attribute, matched): (usize, Option<_>)| {
            matched.map(|(column, is_opposite)| Self { attribute, column, is_opposite })
        };
        attributes.iter().map(find).enumerate().filter_map(mapping).collect()
    }

    /// Complements a label or a probability if the column is the attribute's opposite.
    pub fn apply_polarity(&self, value: f32) -> f32 {
        if self.is_opposite { 1.0 - value } else { value }
    }
}

/// The prediction for one crop, in the order of its attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// From 0 to 1.
    pub probabilities: Vec<f32>,
    /// The decisions.
    pub present: Vec<bool>,
    /// The probability of female, if an attribute is the gender.
    pub female: Option<f32>,
}

pub(crate) fn logit(probability: f32) -> f32 {
    (probability / (1.0 - probability)).ln()
}

/// Turns logits into decisions.
pub(crate) struct AttributeDecoder {
    thresholds: Vec<f32>,
    groups: Vec<Vec<usize>>,
    gender: Option<(usize, bool)>,
}

impl AttributeDecoder {
    pub fn new(attributes: &[Attribute], thresholds: &[f32]) -> Self {
        let mut groups = std::collections::BTreeMap::<_, Vec<usize>>::new();
        for (index, attribute) in attributes.iter().enumerate() {
            if let Some(group) = &attribute.group {
                groups.entry(group).or_default().push(index);
            }
        }
        Self {
            thresholds: thresholds.iter().copied().map(logit).collect(),
            groups: groups.into_values().collect(),
            gender: attributes.iter().enumerate().find_map(|(i, a)| Some((i, a.means_female()?))),
        }
    }

    /// Of a group, only the attribute with the largest margin over its threshold is present.
    pub fn decide_row(&self, logits: ArrayView1<f32>) -> Vec<bool> {
        let margin = |index: usize| logits[index] - self.thresholds[index];
        let mut present: Vec<_> = (0..logits.len()).map(|index| margin(index) > 0.0).collect();
        for group in &self.groups {
            let best = group.iter().max_by(|&&a, &&b| margin(a).total_cmp(&margin(b)));
            group.iter().for_each(|index| present[*index] = Some(index) == best);
        }
        present
    }

    pub fn predict(&self, logits: ArrayView1<f32>) -> Prediction {
        let female = |(i, means_female): (usize, bool)| {
            sigmoid(if means_female { logits[i] } else { -logits[i] })
        };
        Prediction {
            probabilities: logits.iter().copied().map(sigmoid).collect(),
            present: self.decide_row(logits),
            female: self.gender.map(female),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_column_name_takes_precedence_over_a_synonym() {
        let attributes = [Attribute::from(&Column::new("upperBodyLogo"))];
        let find_column = |names: &[&str]| {
            let columns = names.iter().copied().map(Column::new).collect();
            ColumnMapping::find_all(&attributes, &Dataset::attributes("", "", columns, Vec::new()))
                .first()
                .map(|mapping| mapping.column)
        };
        assert_eq!(
            [
                find_column(&["Hat", "UpperLogo"]),
                find_column(&["UpperLogo", "Hat", "upperBodyLogo"]),
                find_column(&["UpperPlaid"])
            ],
            [Some(1), Some(2), None]
        );
    }

    #[test]
    fn a_group_keeps_only_the_largest_margin_and_gender_polarity_follows_the_name() {
        let attribute = |name, group: Option<&str>| Attribute {
            group: group.map(Into::into),
            ..Attribute::from(&Column::new(name))
        };
        let decoder = AttributeDecoder::new(
            &[
                attribute("red", Some("colour")),
                attribute("blue", Some("colour")),
                attribute("personalMale", None),
            ],
            &[0.8, 0.2, 0.5],
        );
        let prediction =
            decoder.predict(ndarray::array![logit(0.9), logit(0.6), logit(0.75)].view());
        assert_eq!(prediction.present, [false, true, true]);
        assert!((prediction.female.unwrap() - 0.25).abs() < 1e-6);
    }
}
