//! Scores by gender, by age and by FairFace's group.

use std::collections::BTreeMap;

use passant_datasets::{Column, Dataset, Sample, Task};
use passant_metrics::{
    AgeAnswer, Answers, FAIRFACE_BINS, Scores, age_bin, bin_name, mean, score_names,
};

use crate::Entry;
use crate::html::{self, Html, render_section, render_table};

/// The slice that a sample is in: a number to sort by, and a name.
type Slice = Option<(u32, String)>;
type Slicer = fn(&Dataset, &Sample) -> Slice;

pub(crate) fn render_slice_tables(data: &Dataset, models: &[Entry]) -> Html {
    let cohort = |_: &Dataset, sample: &Sample| sample.cohort.clone().map(|name| (0, name));
    let slicers: [(_, Slicer); 3] =
        [("gender", get_gender_slice), ("age", get_age_slice), ("group", cohort)];
    let tables = slicers.into_iter().map(|(title, get_slice)| {
        let mut slices = BTreeMap::<_, Vec<usize>>::new();
        for (index, sample) in data.samples.iter().enumerate() {
            get_slice(data, sample)
                .into_iter()
                .for_each(|slice| slices.entry(slice).or_default().push(index));
        }
        let mut rows = Vec::new();
        for ((_, slice), indices) in &slices {
            rows.extend(models.iter().map(|(model, answers)| {
                (slice, indices.len(), *model, compute_slice_scores(answers, indices))
            }));
        }
        let names = score_names(rows.iter().map(|row| &row.3));
        let cells = rows.iter().map(|(slice, count, model, scores)| {
            let score_cells =
                names.iter().map(|name| html::render_number(scores.get(*name).copied()));
            [slice.as_str(), &count.to_string(), model]
                .map(Html::text)
                .into_iter()
                .chain(score_cells)
                .collect()
        });
        match rows.is_empty() {
            true => Html::default(),
            false => render_table(
                [title, "images", "model"].into_iter().chain(names.iter().copied()),
                cells,
            ),
        }
    });
    let description = "By the data's own labels, not by anything that a model infers. bias is the mean of \
                 the estimate minus the true age. Small slices are noisy.";
    render_section("Errors by gender, age and group", description, tables.collect())
}

fn compute_slice_scores(answers: &Answers, indices: &[usize]) -> Scores {
    let slice = answers.select(indices);
    let mut scores = slice.scores();
    if let Answers::AgeGender { samples, .. } = &slice {
        let compute_signed_error =
            |s: &AgeAnswer| Some(f64::from(s.error()?.copysign(s.years - s.true_age[0])));
        scores.extend(
            mean(samples.iter().filter_map(compute_signed_error)).map(|bias| ("bias".into(), bias)),
        );
    }
    scores
}

fn get_gender_slice(data: &Dataset, sample: &Sample) -> Slice {
    let mut labels = data.columns.iter().zip(&sample.labels).filter(|(_, label)| !label.is_nan());
    let is_female = labels
        .find_map(|(column, &label)| Some(Column::means_female(&column.name)? == (label > 0.5)))?;
    Some((0, if is_female { "female" } else { "male" }.into()))
}

fn get_age_slice(data: &Dataset, sample: &Sample) -> Slice {
    if data.task != Task::AgeGender {
        let is_band =
            |column: &Column| column.group.as_ref().is_some_and(|g| g.eq_ignore_ascii_case("age"));
        let mut labels = data.columns.iter().zip(&sample.labels);
        return labels
            .find(|(column, label)| is_band(column) && **label > 0.5)
            .map(|(c, _)| (0, c.name.clone()));
    }
    let years = Some(sample.labels[0]).filter(|years| !years.is_nan())?;
    let edges = data.age_bins.as_deref().unwrap_or(&FAIRFACE_BINS);
    let bin = age_bin(years, edges);
    Some((bin as u32, bin_name(bin, edges)))
}
