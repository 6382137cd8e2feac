//! The meaning of a column name, by its words: `Race/Ethnicity`, `person_id`, `PersonID`.

/// Words that name the category of race or ethnicity.
const ETHNICITY_CATEGORIES: [&str; 13] = [
    "race",
    "races",
    "racial",
    "ancestry",
    "caste",
    "nationality",
    "ethnie",
    "etnia",
    "raza",
    "raça",
    "razza",
    "rasse",
    "skintone",
];
/// Words that name one ethnic group. `black` and `white` are absent because they are colours too.
const ETHNIC_GROUPS: [&str; 9] = [
    "asian",
    "african",
    "caucasian",
    "hispanic",
    "latino",
    "latina",
    "latinx",
    "arab",
    "indigenous",
];
/// Words that precede `id` in the name of a column that identifies a person.
const PERSON_WORDS: [&str; 7] =
    ["person", "subject", "identity", "pedestrian", "individual", "participant", "track"];

/// The lower-case words of `text`, split at other characters and at camel-case boundaries.
pub fn split_words(text: &str) -> Vec<String> {
    let (mut spaced, mut follows_lowercase) = (String::new(), false);
    for character in text.chars() {
        spaced.extend((follows_lowercase && character.is_uppercase()).then_some(' '));
        spaced.extend(character.to_lowercase());
        follows_lowercase = character.is_lowercase();
    }
    let words = spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.map(String::from).collect()
}

/// Whether a column called `name` holds each person's race or ethnicity.
pub(super) fn is_ethnicity_category(name: &str) -> bool {
    let words = split_words(name);
    let is_category =
        |word: &String| word.contains("ethnic") || ETHNICITY_CATEGORIES.contains(&word.as_str());
    let is_skin_tone = |[first, second]: &[String; 2]| {
        first == "skin" && ["tone", "colour", "color"].contains(&second.as_str())
    };
    words.iter().any(is_category) || words.array_windows().any(is_skin_tone)
}

/// Whether a column name or a cell contains the name of an ethnic group.
pub(super) fn names_ethnic_group(text: &str) -> bool {
    split_words(text).iter().any(|word| ETHNIC_GROUPS.contains(&word.as_str()))
}

/// For a column that identifies a person, its precedence; the lowest wins. A plain `id` is last,
/// because beside `person_id` it numbers the rows.
pub(super) fn rank_person_id(name: &str) -> Option<usize> {
    let joined = split_words(name).concat();
    match joined.as_str() {
        _ if name.contains(|c: char| c.is_ascii_digit()) => None,
        "pid" | "identity" => Some(0),
        "id" => Some(PERSON_WORDS.len()),
        _ => PERSON_WORDS.iter().position(|word| joined.strip_suffix("id") == Some(word)),
    }
}
