//! Each model's largest errors, as thumbnails.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use passant_datasets::{Dataset, Sample};
use passant_imaging::{Filter, PixelBudget, RgbImage};
use passant_metrics::{AgeAnswer, Answers, AttributeAnswers, BoxAnswer, Subject};

use crate::Entry;
use crate::html::{Html, render_element, render_section, render_with_note};

const MAX_THUMBNAILS: usize = 10;
const THUMBNAIL_HEIGHT: u32 = 128;

/// The size of the error, the sample's index, and a caption.
type Misprediction = (f32, usize, String);

pub(crate) fn render_error_gallery(data: &Dataset, models: &[Entry]) -> Html {
    let mut galleries = Vec::new();
    for (model, answers) in models {
        let kinds = match answers {
            Answers::Attributes(answers) => vec![("attributes", find_attribute_errors(answers))],
            Answers::AgeGender { samples, .. } => {
                let collect_errors = |find: fn(&AgeAnswer) -> Option<(f32, String)>| {
                    samples
                        .iter()
                        .enumerate()
                        .filter_map(|(i, s)| {
                            find(s).map(|(error_size, caption)| (error_size, i, caption))
                        })
                        .collect()
                };
                vec![
                    ("age", collect_errors(find_age_error)),
                    ("gender", collect_errors(find_gender_error)),
                ]
            }
            Answers::Boxes { samples, thresholds } => Subject::ALL
                .map(|s| (s.name(), find_box_errors(samples, s, thresholds[s as usize])))
                .into(),
        };
        for (kind, mut errors) in kinds.into_iter().filter(|(_, errors)| !errors.is_empty()) {
            errors.sort_by(|a, b| b.0.total_cmp(&a.0));
            // One image of each person, or a single track would fill the gallery.
            let mut seen = HashSet::new();
            errors.retain(|(_, index, _)| {
                seen.insert(data.samples[*index].person.as_deref().ok_or(*index))
            });
            galleries.push(render_element("h3", Html::text(&format!("{model}: {kind}"))));
            galleries.extend(
                errors
                    .iter()
                    .take(MAX_THUMBNAILS)
                    .map(|(_, index, caption)| render_thumbnail(&data.samples[*index], caption)),
            );
        }
    }
    let description =
        "Some of these are label errors. These images are under the data's own terms.";
    render_section("Largest errors", description, galleries.into_iter().collect())
}

fn find_attribute_errors(answers: &AttributeAnswers) -> Vec<Misprediction> {
    let AttributeAnswers { names, truth, probability, decided } = answers;
    let find_error = |row: usize| {
        let find_wrong_columns = |label: f32| {
            (0..names.len())
                .filter(move |&i| truth[[row, i]] == label && decided[[row, i]] != (label > 0.5))
        };
        let error_size: f32 = find_wrong_columns(0.0)
            .chain(find_wrong_columns(1.0))
            // `min` gives the largest error, 1, to an attribute that was reported as not visible.
            .map(|i| (truth[[row, i]] - probability[[row, i]]).abs().min(1.0))
            .sum();
        let format_names = |heading: &str, label| {
            let names: Vec<_> = find_wrong_columns(label).map(|i| names[i].as_str()).collect();
            if names.is_empty() {
                String::new()
            } else {
                format!("{heading}: {}. ", names.join(", "))
            }
        };
        (error_size > 0.0).then(|| {
            (error_size, row, format_names("Missed", 1.0) + &format_names("False positive", 0.0))
        })
    };
    (0..truth.nrows()).filter_map(find_error).collect()
}

fn find_box_errors(samples: &[BoxAnswer], subject: Subject, threshold: f32) -> Vec<Misprediction> {
    let find_error = |(index, sample): (usize, &BoxAnswer)| {
        let reported =
            sample.outcomes(subject).into_iter().filter(|(score, _)| *score >= threshold);
        let (true_positives, false_positives): (Vec<_>, Vec<_>) =
            reported.partition(|(_, is_true_positive)| *is_true_positive);
        let (false_negative_count, false_positive_count) =
            (sample.count(subject) - true_positives.len(), false_positives.len());
        (false_negative_count + false_positive_count > 0).then(|| {
            (
                (false_negative_count + false_positive_count) as f32,
                index,
                format!("{false_negative_count} missed, {false_positive_count} false"),
            )
        })
    };
    samples.iter().enumerate().filter_map(find_error).collect()
}

fn find_age_error(answer: &AgeAnswer) -> Option<(f32, String)> {
    let [low, high] = answer.true_age;
    let label = if low == high { low.to_string() } else { format!("{low} to {high}") };
    Some((
        answer.error().filter(|&error| error > 0.0)?,
        format!("Labelled {label}, predicted {:.0}", answer.years),
    ))
}

fn find_gender_error(answer: &AgeAnswer) -> Option<(f32, String)> {
    let error_size = (answer.female - answer.true_female).abs();
    let [label, predicted] =
        if answer.true_female > 0.5 { ["female", "male"] } else { ["male", "female"] };
    (error_size > 0.5).then(|| {
        (
            error_size,
            format!("Labelled {label}, predicted {predicted} ({:.0}%)", 100.0 * error_size),
        )
    })
}

fn render_thumbnail(sample: &Sample, caption: &str) -> Html {
    let shrink = |crop: &RgbImage| {
        let width =
            (crop.width() * THUMBNAIL_HEIGHT / crop.height()).clamp(1, 2 * THUMBNAIL_HEIGHT);
        passant_imaging::to_jpeg(&passant_imaging::resize(
            crop,
            width,
            THUMBNAIL_HEIGHT,
            Filter::Bilinear,
        ))
    };
    let image = match sample.load(&PixelBudget::default(), shrink) {
        Ok(jpeg) => Html::trusted(format!(
            "<img alt=\"\" src=\"data:image/jpeg;base64,{}\">",
            BASE64_STANDARD.encode(jpeg)
        )),
        Err(_) => Html::text("(the image cannot be read)"),
    };
    let name = sample.image.file_name().unwrap_or_default().to_string_lossy();
    render_element(
        "figure",
        [image, render_element("figcaption", render_with_note(caption, &name))]
            .into_iter()
            .collect(),
    )
}
