//! Several data sets joined into one for training.

use std::collections::HashSet;
use std::path::Path;

use passant_datasets::{DataError, Dataset, Split};
use passant_imaging::Preprocess;
use passant_nn::Model;

use crate::schedule::Schedule;
use crate::{DistributedContext, Recipe, Run, Teacher, TrainError};

/// The training, validation and test data of a run.
#[derive(Debug)]
pub struct Corpus {
    /// The concatenated sets: every sample has a split, repeats are applied and leaks are removed.
    pub joined: Dataset,
    /// Messages for the user, such as the number of dropped duplicates.
    pub notes: Vec<String>,
    /// The model to distil from, in addition to the labels.
    pub teacher: Option<Teacher>,
    /// The separate sets, for their test scores.
    pub(crate) sets: Vec<Dataset>,
}

impl Corpus {
    /// Concatenates `sets`, each with the number of times that an epoch repeats its training
    /// samples. Sets from [`Dataset::unlabelled`] need a teacher.
    pub fn new(mut sets: Vec<(Dataset, usize)>) -> Result<Self, DataError> {
        sets.sort_by_key(|(set, _)| set.columns.is_empty());
        let (mut joined, mut separate_sets) = (None::<Dataset>, Vec::new());
        for (mut set, repeat) in sets {
            match &joined {
                Some(joined) if set.columns.is_empty() => set.age_bins.clone_from(&joined.age_bins),
                _ => set.complete_splits()?,
            }
            let mut repeated = set.clone();
            (1..repeat)
                .for_each(|_| repeated.samples.extend(set.select_split(Split::Train).samples));
            match &mut joined {
                Some(joined) => joined.append(repeated)?,
                None => joined = Some(repeated),
            }
            separate_sets.push(set);
        }
        let mut joined =
            joined.ok_or(DataError::Unusable("there is no data to train on".into()))?;
        let notes = drop_leaks(&mut joined)?;
        Ok(Self { joined, notes, teacher: None, sets: separate_sets })
    }

    /// Whether `run_directory` has a checkpoint of other samples, splits or labels than these. Every
    /// process must call it, and gets the main process's result.
    pub fn differs_from_checkpoint(
        &self,
        distributed: &DistributedContext,
        run_directory: &Path,
    ) -> Result<bool, TrainError> {
        let path = run_directory.join(Run::CHECKPOINT);
        // An unreadable checkpoint is reported when the run is opened.
        let differs = distributed.is_main_process()
            && crate::checkpoint::read(&path).is_ok_and(|(header, _)| {
                header.identity["data"] != crate::run::compute_fingerprint(&self.joined)
            });
        Ok(distributed.all_gather_integers([i64::from(differs)])?.contains(&[1]))
    }

    /// The number of images that a complete run trains on, scaled to the size of `input`, and the
    /// number that the teacher is run on.
    pub fn estimate_workload(&self, input: Preprocess, recipe: &Recipe) -> [f64; 2] {
        let splits = [Split::Train, Split::Validation].map(|split| self.joined.select_split(split));
        let schedule = Schedule::new(recipe, splits.each_ref(), input);
        let compute_area = |input: Preprocess| f64::from(input.width * input.height);
        let sample_count = |epoch| schedule.count_samples(epoch) as f64;
        let student_workload = |epoch| {
            sample_count(epoch) * compute_area(schedule.get_input(epoch)) / compute_area(input)
        };
        let teacher_workload = match recipe.live_teacher {
            true => (0..recipe.epochs).map(sample_count).sum(),
            false => splits.iter().map(|split| split.samples.len() as f64).sum(),
        };
        [(0..recipe.epochs).map(student_workload).sum(), teacher_workload]
    }

    /// The training samples, then the validation samples.
    pub(crate) fn collect_train_and_validation(&self) -> Dataset {
        let mut data = self.joined.select_split(Split::Train);
        data.samples.extend(self.joined.select_split(Split::Validation).samples);
        data
    }

    pub(crate) fn check_teacher(&self, student: &dyn Model) -> Result<(), TrainError> {
        match (&self.teacher, self.sets.iter().find(|set| set.columns.is_empty())) {
            (Some(teacher), _) => teacher.match_student_outputs(student).map(drop),
            (None, Some(set)) => Err(TrainError::Recipe(format!(
                "{} is unlabelled, and so needs a teacher",
                set.name()
            ))),
            (None, None) => Ok(()),
        }
    }
}

/// Drops samples that have a duplicate in a later split, so that no scored image is trained on or
/// used for model selection. A split that has only such duplicates is intentional, and is kept.
fn drop_leaks(data: &mut Dataset) -> Result<Vec<String>, DataError> {
    let leaks = data.find_split_leaks()?;
    let flagged: Vec<_> = data.samples.drain(..).zip(leaks).collect();
    let splits_with_unique_samples: HashSet<_> =
        flagged.iter().filter(|(_, is_leak)| !is_leak).map(|(sample, _)| sample.split).collect();
    let (mut dropped, mut has_kept_duplicates) = (HashSet::new(), false);
    for (sample, is_leak) in flagged {
        if is_leak && splits_with_unique_samples.contains(&sample.split) {
            dropped.insert(sample.image);
        } else {
            has_kept_duplicates |= is_leak;
            data.samples.push(sample);
        }
    }
    let mut notes = Vec::new();
    if has_kept_duplicates {
        notes.push(
            "the splits hold the same images, so the scores say nothing about new ones".into(),
        );
    }
    if !dropped.is_empty() {
        let count = dropped.len();
        notes.push(format!("leaving out {count} images that have a duplicate in a held-out split"));
    }
    Ok(notes)
}

#[cfg(test)]
mod tests {
    use passant_datasets::Sample;

    use super::*;

    #[test]
    fn workload_accounts_for_per_person_limit_small_epochs_refits_and_live_teacher() {
        let build_sample = |split, person: &str| Sample {
            split: Some(split),
            person: Some(person.into()),
            ..Sample::default()
        };
        let samples = [
            vec![build_sample(Split::Train, "a"); 10],
            vec![build_sample(Split::Validation, "b"); 3],
        ]
        .concat();
        let corpus = Corpus {
            joined: Dataset::ages("", "", samples),
            notes: Vec::new(),
            teacher: None,
            sets: Vec::new(),
        };
        let cached = Recipe {
            epochs: 3,
            per_person: 4,
            small_epochs: 1,
            small_scale: 0.5,
            refit_epochs: 1,
            ..Recipe::default()
        };
        let live = Recipe { live_teacher: true, ..cached.clone() };
        let workloads = [cached, live]
            .map(|recipe| corpus.estimate_workload(Preprocess::imagenet(64, 64), &recipe));
        assert_eq!(workloads, [[1.0 + 4.0 + 7.0, 13.0], [12.0, 4.0 + 4.0 + 7.0]]);
    }
}
