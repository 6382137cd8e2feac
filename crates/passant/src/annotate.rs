//! Drawing of boxes and captions on an image.

use passant_imaging::{Caption, PixelBox, Rgb, RgbImage};
use passant_metrics::{Corners, area, intersection};

use crate::{GenderLabel, Person};

/// Light enough for black text, and far apart in hue.
const COLOURS: [[u8; 3]; 6] = [
    [255, 214, 64],
    [110, 220, 255],
    [150, 240, 140],
    [255, 160, 190],
    [255, 175, 100],
    [205, 180, 255],
];
/// Attributes that most people have, or that the first line says already.
const OMITTED_ATTRIBUTES: [&str; 9] = [
    "male",
    "female",
    "upper_casual",
    "lower_casual",
    "upper_other",
    "no_accessory",
    "carrying_nothing",
    "carrying_other",
    "shoes",
];
/// The prefixes of the names that are shown only if there is room.
const LOW_PRIORITY_PREFIXES: [&str; 5] =
    ["short_hair", "hair_", "long_sleeves", "trousers", "footwear_"];
const MAX_ATTRIBUTE_COUNT: usize = 4;

/// Draws a box around each person and face. Each caption is as full as there is room for, and one
/// that would cover a face or another caption is left out.
pub fn annotate(image: &mut RgbImage, people: &[Person]) {
    let size = [image.width() as f32, image.height() as f32];
    let height = (size[0].max(size[1]) / 55.0).max(12.0).round();
    let to_floats = |corners: [u32; 4]| corners.map(|corner| corner as f32);
    let colour = |index: usize| {
        Rgb(COLOURS[people[index].track.map_or(index, |t| t as usize) % COLOURS.len()])
    };
    let mut boxes: Vec<(usize, Corners)> = Vec::new();
    for (index, person) in people.iter().enumerate() {
        for (corners, thickness) in [(person.body, height / 7.0), (person.face, height / 14.0)] {
            let region = corners.and_then(|corners| PixelBox::new(to_floats(corners)).ok());
            region
                .into_iter()
                .for_each(|region| region.outline(image, thickness.round(), colour(index)));
        }
        boxes.extend(person.body.or(person.face).map(|corners| (index, to_floats(corners))));
    }
    boxes.sort_by(|a, b| area(b.1).total_cmp(&area(a.1)));
    let mut occupied: Vec<_> =
        people.iter().filter_map(|person| person.face.map(to_floats)).collect();
    // Everyone's first line comes before anyone's attributes.
    for is_headline in [true, false] {
        for &(index, [x0, y0, x1, y1]) in &boxes {
            let lines = if is_headline {
                format_headline(&people[index])
            } else {
                format_attributes(&people[index])
            };
            let is_large = is_headline || y1 - y0 > 8.0 * height;
            let fitting = (1..=lines.len()).rev().filter(|_| is_large).find_map(|count| {
                let caption = Caption { lines: &lines[..count], height };
                let [width, caption_height] = caption.size();
                let tops = if is_headline {
                    [y0 - caption_height, y0, y1 - caption_height]
                } else {
                    [y1, y1 - caption_height, y1]
                };
                let positions = tops
                    .into_iter()
                    .flat_map(|y| [x0, x1 - width].map(|x| [x.min(size[0] - width).max(0.0), y]));
                let is_free = |&[x, y]: &[f32; 2]| {
                    let is_clear = |other: &Corners| {
                        area(intersection([x, y, x + width, y + caption_height], *other)) == 0.0
                    };
                    y >= 0.0 && y + caption_height <= size[1] && occupied.iter().all(is_clear)
                };
                Some((positions.into_iter().find(is_free)?, caption))
            });
            if let Some(([x, y], caption)) = fitting {
                caption.draw(image, [x, y], colour(index));
                occupied.push([x, y, x + caption.size()[0], y + caption.size()[1]]);
            }
        }
    }
}

/// Such as `#3 female, 34`. An age from the body is only a range.
fn format_headline(person: &Person) -> Vec<String> {
    let gender = person.gender.map(|gender| match gender.label {
        GenderLabel::Female => "female".to_owned(),
        GenderLabel::Male => "male".to_owned(),
    });
    let age = person.age.map(|age| match (age.from, age.low, age.high) {
        (crate::Origin::Body, Some(low), Some(high)) => format!("{low:.0}\u{2013}{high:.0}"),
        _ => format!("{:.0}", age.years),
    });
    let description = gender.into_iter().chain(age).collect::<Vec<_>>().join(", ");
    let line = person.track.map_or(description.clone(), |track| format!("#{track} {description}"));
    (!line.is_empty()).then(|| line.trim_end().into()).into_iter().collect()
}

/// The most probable attributes that are present, with the uncommon ones first.
fn format_attributes(person: &Person) -> Vec<String> {
    let Some((present, probabilities)) = person.present.as_ref().zip(person.attributes.as_ref())
    else {
        return Vec::new();
    };
    let is_shown =
        |name: &&String| !OMITTED_ATTRIBUTES.contains(&name.as_str()) && !name.starts_with("age_");
    let mut names: Vec<_> = present.iter().filter(is_shown).collect();
    let is_common = |name: &str| LOW_PRIORITY_PREFIXES.iter().any(|start| name.starts_with(start));
    let get_priority = |name: &String| {
        probabilities.get(name).map_or(0.0, |p| p - if is_common(name) { 0.5 } else { 0.0 })
    };
    names.sort_by(|a, b| get_priority(b).total_cmp(&get_priority(a)));
    names.iter().take(MAX_ATTRIBUTE_COUNT).map(|name| name.replace('_', " ")).collect()
}
