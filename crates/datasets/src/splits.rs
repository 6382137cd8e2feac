//! Deterministic splits that keep each person in one split.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use passant_metrics::{FAIRFACE_BINS, age_bin};
use sha2::{Digest, Sha256};

use crate::error::{DataError, Result};
use crate::{Dataset, Sample, Split, Task};

/// The fraction of the people that [`Dataset::complete_splits`] holds out.
const VALIDATION_FRACTION: f64 = 0.15;

/// The training samples of one person, or of one image if people have no IDs.
type Group<'a> = Vec<&'a mut Sample>;

/// Moves `fraction` of the groups in the training split to `target`.
pub(crate) fn hold_out(samples: &mut [Sample], fraction: f64, target: Split) {
    let groups = group_training_samples(samples, target);
    let held_count = compute_held_count(groups.len(), fraction);
    groups.into_iter().take(held_count).flatten().for_each(|sample| sample.split = Some(target));
}

/// The groups are sorted by a hash of their names, so their order does not depend on the order of
/// the rows, the location of the set, or the version of a random number generator.
fn group_training_samples(samples: &mut [Sample], target: Split) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::<_, Group>::new();
    for sample in samples.iter_mut().filter(|sample| sample.split == Some(Split::Train)) {
        let file_name = sample.image.file_name().unwrap_or_default().to_string_lossy();
        let name = sample.person.as_deref().unwrap_or(&file_name);
        let hash: [u8; 32] = Sha256::digest(format!("passant {} {name}", target.name())).into();
        let image = sample.person.is_none().then(|| sample.image.clone());
        groups.entry((hash, image)).or_default().push(sample);
    }
    groups.into_values().collect()
}

/// `fraction` of `group_count`, with at least one group on each side if there are two.
fn compute_held_count(group_count: usize, fraction: f64) -> usize {
    ((group_count as f64 * fraction).round() as usize).max(1).min(group_count.saturating_sub(1))
}

/// Moves as many groups to the validation split as [`hold_out`] would, in proportion to the labels.
fn hold_out_stratified(samples: &mut [Sample], task: Task) {
    let groups = group_training_samples(samples, Split::Validation);
    let list_group_strata = |group: &Group| -> Vec<usize> {
        let strata = group.iter().flat_map(|sample| list_strata(&sample.labels, task));
        BTreeSet::from_iter(strata).into_iter().collect()
    };
    let is_held = select_stratified(&groups.iter().map(list_group_strata).collect::<Vec<_>>());
    for (group, _) in groups.into_iter().zip(is_held).filter(|(_, is_held)| *is_held) {
        group.into_iter().for_each(|sample| sample.split = Some(Split::Validation));
    }
}

/// The indices of a sample's strata: one for each known label's value, with ages in bins.
fn list_strata(labels: &[f32], task: Task) -> impl Iterator<Item = usize> {
    let known = labels.iter().enumerate().filter(|(_, label)| !label.is_nan());
    known.filter_map(move |(column, &label)| match (task, column) {
        (Task::AgeGender, 0) => Some(2 + age_bin(label, &FAIRFACE_BINS)),
        (Task::AgeGender, 1) => None,
        (Task::AgeGender, _) => Some(usize::from(label > 0.5)),
        _ => Some(2 * column + usize::from(label > 0.5)),
    })
}

/// Whether each group is held out, given the strata of each. Strata are served from the rarest to
/// the most common, as in iterative stratification (Sechidis et al., 2011).
fn select_stratified(group_strata: &[Vec<usize>]) -> Vec<bool> {
    let stratum_count = group_strata.iter().flatten().max().map_or(0, |last| last + 1);
    let mut members = vec![Vec::new(); stratum_count];
    for (group, strata) in group_strata.iter().enumerate() {
        strata.iter().for_each(|&stratum| members[stratum].push(group));
    }
    let mut selection = Selection {
        group_strata,
        is_held: vec![false; group_strata.len()],
        training_counts: members.iter().map(Vec::len).collect(),
        remaining: compute_held_count(group_strata.len(), VALIDATION_FRACTION),
    };
    // With many columns, rare strata alone could fill the split. So up to half of it first covers
    // the frequent strata in column order, where a user's own columns precede predicted ones.
    let reserved_count = selection.remaining / 2;
    for (stratum, groups) in members.iter().enumerate() {
        let is_frequent = groups.len() as f64 * VALIDATION_FRACTION >= 1.0;
        let is_covered = selection.training_counts[stratum] < groups.len();
        if is_frequent
            && !is_covered
            && selection.remaining > reserved_count
            && let Some(&group) = groups.iter().find(|&&group| selection.is_redundant(group))
        {
            selection.hold_group(group);
        }
    }
    let mut order: Vec<_> = (0..stratum_count).collect();
    order.sort_by_key(|&stratum| members[stratum].len());

    // Moving a member of an already served stratum would skew that stratum.
    let mut is_served = vec![false; group_strata.len()];
    for stratum in order {
        let groups = &members[stratum];
        let quota = compute_held_count(groups.len(), VALIDATION_FRACTION);
        for (served, quota) in [(false, quota), (true, quota.min(1))] {
            for &group in groups.iter().filter(|&&group| is_served[group] == served) {
                let held_count = groups.len() - selection.training_counts[stratum];
                if held_count < quota && selection.is_redundant(group) {
                    selection.hold_group(group);
                }
            }
        }
        groups.iter().for_each(|&group| is_served[group] = true);
    }
    // Rounding and unlabelled groups can leave the split short.
    for requires_redundancy in [true, false] {
        for group in 0..group_strata.len() {
            if !requires_redundancy || selection.is_redundant(group) {
                selection.hold_group(group);
            }
        }
    }
    selection.is_held
}

struct Selection<'a> {
    group_strata: &'a [Vec<usize>],
    is_held: Vec<bool>,
    /// For each stratum, the number of its groups that are not held out.
    training_counts: Vec<usize>,
    /// The number of groups that are still to be held out.
    remaining: usize,
}

impl Selection<'_> {
    /// Whether every stratum of `group` has another group in the training split.
    fn is_redundant(&self, group: usize) -> bool {
        self.group_strata[group].iter().all(|&stratum| self.training_counts[stratum] > 1)
    }

    /// Holds `group` out, unless the validation split is full.
    fn hold_group(&mut self, group: usize) {
        if self.remaining > 0 && !std::mem::replace(&mut self.is_held[group], true) {
            self.remaining -= 1;
            self.group_strata[group].iter().for_each(|&stratum| self.training_counts[stratum] -= 1);
        }
    }
}

impl Dataset {
    /// Assigns samples without a split to training. If the validation split is empty, moves 15% of
    /// the people to it.
    pub fn complete_splits(&mut self) -> Result<()> {
        for sample in &mut self.samples {
            sample.split.get_or_insert(Split::Train);
        }
        if self.count(Split::Validation) == 0 {
            match self.stratify_validation {
                true => hold_out_stratified(&mut self.samples, self.task),
                false => hold_out(&mut self.samples, VALIDATION_FRACTION, Split::Validation),
            }
        }
        if self.count(Split::Train) == 0 || self.count(Split::Validation) == 0 {
            return Err(DataError::Unusable(format!(
                "{} needs images of at least two people outside its test split: one to train \
                 on and one to validate with",
                self.name()
            )));
        }
        Ok(())
    }

    /// The split that a user means by `name`. FairFace's own `val` is its test split.
    pub fn parse_split(&self, name: &str) -> Option<Split> {
        if name == "val" && self.name() == "FairFace" {
            Some(Split::Test)
        } else {
            Split::parse(name)
        }
    }

    /// The number of samples in a split.
    pub fn count(&self, split: Split) -> usize {
        self.samples.iter().filter(|sample| sample.split == Some(split)).count()
    }

    /// A predicate that is true for samples whose person appears only in the test split.
    pub fn build_unseen_filter(&self) -> impl Fn(&Sample) -> bool + use<> {
        let all = self.samples.iter().chain(&self.missing);
        let outside = all.filter(|sample| sample.split.is_some_and(|split| split != Split::Test));
        let seen: HashSet<_> = outside.filter_map(|sample| sample.person.clone()).collect();
        move |sample| !sample.person.as_ref().is_some_and(|person| seen.contains(person))
    }
}
