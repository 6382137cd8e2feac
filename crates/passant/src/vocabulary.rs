//! The semantics of attribute names: the body part that shows each, and which are mutually exclusive.
//! An unknown name is reported as its model predicts it.

use passant_datasets::{Column, split_words};
use passant_models_par::Attribute;

use crate::crop_regions::BodyPart;

/// An attribute belongs to the first part that lists one of the words of its name.
const PART_KEYWORDS: [(BodyPart, &str); 4] = [
    (BodyPart::Feet, "footwear shoe shoes boot boots sandals sneaker sneakers"),
    (BodyPart::Torso, "upper"),
    (BodyPart::Legs, "lower trousers pants jeans shorts skirt dress carrying bag handbag"),
    (BodyPart::Head, "hair bald hat glasses sunglasses kerchief"),
];

/// In each rule, at most one of the alternatives between `|` can be present.
const EXCLUSION_RULES: [&str; 10] = [
    "long_hair | short_hair | bald",
    "long_sleeves | short_sleeves | sleeveless",
    "upper_casual | upper_formal",
    "lower_casual | lower_formal",
    "upper_thin_stripes | upper_thick_stripes | upper_plaid",
    "jeans trousers suit_trousers | capri_trousers | shorts hot_pants | short_skirt | long_skirt",
    "jeans | suit_trousers",
    "shoes leather_shoes | sneakers | sandals | boots",
    "no_accessory | hat hair_band kerchief scarf sunglasses",
    "carrying_nothing | backpack messenger_bag plastic_bag luggage_case suitcase folder baby_buggy carrying_other",
];

/// An attribute's index, and its half-open range of years.
pub(crate) type AgeBand = (usize, [f32; 2]);

/// One model's attributes, by their indices.
#[derive(Default)]
pub(crate) struct AttributeSchema {
    pub parts: Vec<Option<BodyPart>>,
    /// For each exclusion rule, the attribute indices of each alternative.
    pub exclusive: Vec<Vec<Vec<usize>>>,
    /// In ascending order.
    pub age_bands: Vec<AgeBand>,
    /// The gender attribute's index, and whether it means female.
    pub gender: Option<(usize, bool)>,
}

impl AttributeSchema {
    pub fn new(attributes: &[Attribute]) -> Self {
        let find_index =
            |name: &str| attributes.iter().position(|a| a.names().any(|other| other == name));
        let find_part = |attribute: &Attribute| {
            let words: Vec<_> = attribute.names().flat_map(split_words).collect();
            let has_keyword = |(_, keywords): &(BodyPart, &str)| {
                keywords.split(' ').any(|keyword| words.iter().any(|word| word == keyword))
            };
            PART_KEYWORDS.into_iter().find(has_keyword).map(|(part, _)| part)
        };
        let parse_rule = |rule: &str| {
            rule.split(" | ")
                .map(|names| names.split(' ').filter_map(find_index).collect())
                .collect()
        };
        let parse_gender = |(index, attribute): (usize, &Attribute)| {
            Some((index, attribute.names().find_map(Column::means_female)?))
        };
        let parse_band = |(index, attribute): (usize, &Attribute)| {
            Some((index, attribute.names().find_map(Column::age_band)?))
        };
        let mut age_bands: Vec<_> = attributes.iter().enumerate().filter_map(parse_band).collect();
        age_bands.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));
        Self {
            parts: attributes.iter().map(find_part).collect(),
            exclusive: EXCLUSION_RULES.map(parse_rule).into(),
            age_bands,
            gender: attributes.iter().enumerate().find_map(parse_gender),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_part_is_matched_by_whole_words() {
        let names =
            ["footwearSneaker", "upperBodySuit", "Skirt&Dress", "HAT", "wheelchair", "flower"];
        let parts =
            AttributeSchema::new(&names.map(|name| Attribute::from(&Column::new(name)))).parts;
        assert_eq!(
            parts,
            [
                Some(BodyPart::Feet),
                Some(BodyPart::Torso),
                Some(BodyPart::Legs),
                Some(BodyPart::Head),
                None,
                None
            ]
        );
    }
}
