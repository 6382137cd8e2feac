//! A model's predictions with their labels, from which any subset can be scored.

use indexmap::IndexMap;
use ndarray::{Array2, Axis};

use crate::detection_scores::DetectionScorer;
use crate::{
    AttributeScores, BoxAnswer, age_bin, attribute_scores, bin_accuracy, binary_accuracy,
    cumulative_score, mean, mean_absolute_error, percent,
};

/// Named scores, in the order that they are reported. One that cannot be measured is absent.
pub type Scores = IndexMap<String, f64>;

/// A model's prediction and the labels for each sample of a data set.
#[derive(Clone, Debug)]
pub enum Answers {
    /// From an attribute model.
    Attributes(AttributeAnswers),
    /// From an age and gender model.
    AgeGender {
        /// One for each sample.
        samples: Vec<AgeAnswer>,
        /// Lower edges, if the set labels ages in bins.
        bins: Option<Vec<f32>>,
    },
    /// From a detector.
    Boxes {
        /// One for each image.
        samples: Vec<BoxAnswer>,
        /// The scores from which it reports a person and a face.
        thresholds: [f32; 2],
    },
}

/// Arrays of `[samples, attributes]`, all of one shape.
#[derive(Clone, Debug)]
pub struct AttributeAnswers {
    /// One for each column.
    pub names: Vec<String>,
    /// 1, 0 or NaN.
    pub truth: Array2<f32>,
    /// From 0 to 1, or NaN if the attribute is reported as not visible.
    pub probability: Array2<f32>,
    /// Whether the model reports the attribute.
    pub decided: Array2<bool>,
}

/// One sample. Whatever is unknown or unanswered is NaN.
#[derive(Clone, Copy, Debug)]
pub struct AgeAnswer {
    /// The lowest and highest true age; they are equal when it is exact.
    pub true_age: [f32; 2],
    /// The estimate.
    pub years: f32,
    /// The 80% interval around it.
    pub interval: [f32; 2],
    /// 1 for female, 0 for male.
    pub true_female: f32,
    /// The probability of female.
    pub female: f32,
}

impl AttributeAnswers {
    /// Panics if the arrays differ in shape.
    pub fn scores(&self) -> AttributeScores {
        attribute_scores(self.truth.view(), self.decided.view()).expect("the arrays share a shape")
    }
}

impl AgeAnswer {
    /// The true age, or NaN if only a range is known.
    pub fn exact_age(&self) -> f32 {
        if self.true_age[0] == self.true_age[1] { self.true_age[0] } else { f32::NAN }
    }

    /// Years from the estimate to the true age or range; `None` if either is unknown.
    pub fn error(&self) -> Option<f32> {
        let [low, high] = self.true_age;
        (!low.is_nan() && !self.years.is_nan())
            .then(|| (low - self.years).max(self.years - high).max(0.0))
    }
}

impl Answers {
    /// The number of samples.
    pub fn count(&self) -> usize {
        match self {
            Self::Attributes(answers) => answers.truth.nrows(),
            Self::AgeGender { samples, .. } => samples.len(),
            Self::Boxes { samples, .. } => samples.len(),
        }
    }

    /// The given samples, which may repeat. Panics if one is out of range.
    pub fn select(&self, rows: &[usize]) -> Self {
        match self {
            Self::Attributes(all) => Self::Attributes(AttributeAnswers {
                names: all.names.clone(),
                truth: all.truth.select(Axis(0), rows),
                probability: all.probability.select(Axis(0), rows),
                decided: all.decided.select(Axis(0), rows),
            }),
            Self::AgeGender { samples, bins } => Self::AgeGender {
                samples: rows.iter().map(|&row| samples[row]).collect(),
                bins: bins.clone(),
            },
            Self::Boxes { samples, thresholds } => Self::Boxes {
                samples: rows.iter().map(|&row| samples[row].clone()).collect(),
                thresholds: *thresholds,
            },
        }
    }

    /// The scores of the task, which `docs/evaluation.md` defines.
    ///
    /// - Attributes: `mA`, `accuracy`, `precision`, `recall`, `f1` and `sample_f1`.
    /// - Age and gender: `mae`, `cs5`, `interval_coverage`, `bin_accuracy`, `gender_accuracy` and,
    ///   if estimates are missing, `age_answered` and `gender_answered`.
    /// - Boxes, prefixed with `person_` and `face_`: `ap50`, `recall`, `recall_from_48px` (20 for
    ///   faces), `precision`, `false_per_image` and `coco_ap`; then `nobody_accuracy`.
    pub fn scores(&self) -> Scores {
        let scores = match self {
            Self::Boxes { samples, thresholds } => {
                let weights = vec![1; samples.len()];
                return DetectionScorer::new(samples, *thresholds).compute_summary(&weights);
            }
            Self::Attributes(answers) => {
                let AttributeScores { mean_accuracy, samples, .. } = answers.scores();
                // If every attribute has one class only, a constant prediction scores 100.
                let samples = samples.filter(|_| mean_accuracy.is_some());
                vec![
                    ("mA", mean_accuracy),
                    ("accuracy", samples.map(|s| s.accuracy)),
                    ("precision", samples.map(|s| s.precision)),
                    ("recall", samples.map(|s| s.recall)),
                    ("f1", samples.map(|s| s.f1)),
                    ("sample_f1", samples.map(|s| s.sample_f1)),
                ]
            }
            Self::AgeGender { samples, bins } => {
                let with_age = || samples.iter().filter(|s| !s.years.is_nan());
                let exact = || with_age().map(|s| (s.exact_age(), s.years));
                // A range that spans two bins says nothing about which is right.
                let binned = |edges: &Vec<f32>| {
                    let fits = |s: &&AgeAnswer| {
                        age_bin(s.true_age[0], edges) == age_bin(s.true_age[1], edges)
                    };
                    bin_accuracy(with_age().filter(fits).map(|s| (s.true_age[0], s.years)), edges)
                };
                let covered = samples
                    .iter()
                    .filter(|s| !s.exact_age().is_nan() && !s.interval[0].is_nan())
                    .map(|s| (s.interval[0]..=s.interval[1]).contains(&s.exact_age()));
                let genders = samples.iter().filter(|s| !s.female.is_nan());
                vec![
                    ("mae", mean_absolute_error(exact())),
                    ("cs5", cumulative_score(exact(), 5.0)),
                    ("interval_coverage", percent(covered)),
                    ("bin_accuracy", bins.as_ref().and_then(binned)),
                    (
                        "gender_accuracy",
                        binary_accuracy(genders.map(|s| (s.true_female, s.female))),
                    ),
                    ("age_answered", compute_answer_rate(samples, |s| (s.true_age[0], s.years))),
                    (
                        "gender_answered",
                        compute_answer_rate(samples, |s| (s.true_female, s.female)),
                    ),
                ]
            }
        };
        scores.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    /// The scores of a detector that [`Self::scores`] omits: COCO's AP at IoUs of 0.5 and 0.75 and
    /// by area, and recall by height. It is empty for other models.
    pub fn compute_breakdown(&self) -> Scores {
        let Self::Boxes { samples, thresholds } = self else { return Scores::new() };
        DetectionScorer::new(samples, *thresholds).compute_breakdown(&vec![1; samples.len()])
    }

    /// A function from `rows` to `self.select(rows).scores()` that matches boxes only once.
    pub fn build_subset_scorer(&self) -> impl Fn(&[usize]) -> Scores {
        let detection_scorer = match self {
            Self::Boxes { samples, thresholds } => Some(DetectionScorer::new(samples, *thresholds)),
            _ => None,
        };
        move |rows: &[usize]| {
            let Some(scorer) = &detection_scorer else { return self.select(rows).scores() };
            let mut weights = vec![0; self.count()];
            rows.iter().for_each(|&row| weights[row] += 1);
            scorer.compute_summary(&weights)
        }
    }

    /// The score that selects a checkpoint; higher is better. It is the mean of mA and sample
    /// F1, or gender accuracy less four points for each year of mean error, or the mean AP50.
    pub fn merit(&self) -> f64 {
        let scores = self.scores();
        let get = |name: &str| scores.get(name).copied();
        match self {
            Self::Boxes { .. } => {
                mean([get("person_ap50"), get("face_ap50")].into_iter().flatten()).unwrap_or(0.0)
            }
            Self::Attributes(_) => {
                mean([get("mA"), get("sample_f1")].into_iter().flatten()).unwrap_or(0.0)
            }
            Self::AgeGender { samples, .. } => {
                let error = mean(samples.iter().filter_map(AgeAnswer::error).map(f64::from));
                get("gender_accuracy").unwrap_or(0.0) - 4.0 * error.unwrap_or(0.0)
            }
        }
    }
}

/// The percentage of labelled samples that have an estimate; `None` if all of them have one.
fn compute_answer_rate(
    samples: &[AgeAnswer],
    get_label_and_estimate: fn(&AgeAnswer) -> (f32, f32),
) -> Option<f64> {
    let labelled = samples.iter().map(get_label_and_estimate).filter(|pair| !pair.0.is_nan());
    percent(labelled.map(|(_, estimate)| !estimate.is_nan())).filter(|&rate| rate < 100.0)
}

/// Every name that any of `all` has, in order of first appearance.
pub fn score_names<'a>(all: impl IntoIterator<Item = &'a Scores>) -> Vec<&'a str> {
    let names = all.into_iter().flat_map(IndexMap::keys).map(String::as_str);
    names.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}
