//! Parsers for the values in a table's cells. An error completes the sentence
//! "`column` is `cell`, ...".

use unicode_normalization::UnicodeNormalization;

pub(super) type CellResult<T> = Result<T, String>;

/// The upper end of an open range such as `70+`, and the highest age that is accepted.
const MAX_AGE_YEARS: f32 = 120.0;
/// Trailing characters that do not distinguish values. `+` and `-` do, as in `A+`.
pub(super) const TRAILING_PUNCTUATION: [char; 6] = ['.', ',', ';', ':', '!', ' '];

/// Whether a cell is empty, or holds what a spreadsheet or statistics package writes for empty.
pub(super) fn is_unknown(cell: &str) -> bool {
    let words =
        ["", "na", "n/a", "#n/a", "nan", "null", "?", "-", "\u{2013}", "\u{2014}", "unknown"];
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A number with a decimal point or comma.
pub(super) fn parse_number(cell: &str) -> Option<f32> {
    let parse_localised = |_| cell.replacen(',', ".", 1).replacen('\u{2212}', "-", 1).parse();
    cell.parse().or_else(parse_localised).ok().filter(|number: &f32| number.is_finite())
}

/// 1, 0, or NaN for unknown.
pub(super) fn parse_label(cell: &str) -> CellResult<f32> {
    match cell.to_lowercase().as_str() {
        "yes" | "y" | "true" => Ok(1.0),
        "no" | "n" | "false" => Ok(0.0),
        other if is_unknown(other) => Ok(f32::NAN),
        other => {
            parse_number(other).filter(|&value| value == 0.0 || value == 1.0).ok_or_else(|| {
                "which is neither yes nor no: write 1 or 0, or leave the cell empty if unknown"
                    .into()
            })
        }
    }
}

/// 1 for female, 0 for male, NaN for unknown.
pub(super) fn parse_gender(cell: &str) -> CellResult<f32> {
    match cell.to_lowercase().as_str() {
        "f" | "female" | "woman" | "w" => Ok(1.0),
        "m" | "male" | "man" => Ok(0.0),
        other if other == "u" || is_unknown(other) => Ok(f32::NAN),
        other if parse_number(other).is_some() => {
            Err("and data sets disagree on what such numbers mean: write M or F".into())
        }
        _ => Err("which is not known here: write M or F, or leave the cell empty".into()),
    }
}

/// The lowest and highest age of `31`, `20-29`, `25;32`, `70+` or `more than 70`.
pub(super) fn parse_age(cell: &str) -> CellResult<[f32; 2]> {
    if is_unknown(cell) {
        return Ok([f32::NAN; 2]);
    }
    let text = cell.to_lowercase().replace(" to ", "-");
    let open = text.strip_suffix('+').or(text.strip_prefix("more than"));
    let ends = match (parse_number(&text), open, text.split_once(['-', '\u{2013}', ';'])) {
        (Some(years), ..) => Some((years, years)),
        (_, Some(low), _) => parse_number(low.trim()).zip(Some(MAX_AGE_YEARS)),
        (_, _, Some((low, high))) => parse_number(low.trim()).zip(parse_number(high.trim())),
        _ => None,
    };
    match ends {
        Some((low, high)) if 0.0 <= low && low <= high && high <= MAX_AGE_YEARS => Ok([low, high]),
        Some(_) => Err("which is not from 0 to 120 years. Leave the cell empty if unknown".into()),
        None => Err("which is neither years nor a range such as 3-9. If a spreadsheet turned a \
                     range into a date, format the column as text and enter it again"
            .into()),
    }
}

/// The key under which spellings count as one value: `Red`, `red.`; `light blue`, `light-blue`; and
/// the Unicode forms of a word (NFC, NFD, full-width).
pub(super) fn normalise_value(cell: &str) -> String {
    let lowercase = cell.trim_end_matches(TRAILING_PUNCTUATION).to_lowercase();
    let is_separator = |c: char| c.is_whitespace() || c == '_' || c == '-';
    let mut key: Vec<_> = lowercase.nfkc().map(|c| if is_separator(c) { ' ' } else { c }).collect();
    key.dedup_by(|a, b| *a == ' ' && *b == ' ');
    key.into_iter().collect()
}
