//! The samples, input size and learning rate of each step of a run.

use indexmap::IndexMap;
use passant_datasets::{Dataset, Plan, Sample};
use passant_imaging::Preprocess;

use crate::Recipe;

/// Epochs and steps count from 0. The validation samples are indexed after the training samples.
pub(crate) struct Schedule<'a> {
    recipe: &'a Recipe,
    /// The sample indices of each person, for the training split and the validation split.
    people: [Vec<Vec<usize>>; 2],
    /// The number of samples in an epoch, for each of the two splits.
    sample_counts: [usize; 2],
    /// The finished model's input.
    pub input: Preprocess,
}

/// The indices of each person's `samples`, starting at `first_index`. Without `per_person`, each
/// sample is its own group.
fn group_by_person(samples: &[Sample], first_index: usize, recipe: &Recipe) -> Vec<Vec<usize>> {
    let mut people = IndexMap::<_, Vec<_>>::new();
    for (index, sample) in (first_index..).zip(samples) {
        let person = sample.person.as_ref().filter(|_| recipe.per_person > 0);
        people.entry(person.ok_or(index)).or_default().push(index);
    }
    people.into_values().collect()
}

/// The subset of one person's `samples` that `epoch` uses. They are evenly spaced, since adjacent
/// samples are often consecutive frames.
fn select_epoch_samples(
    samples: &[usize],
    epoch: usize,
    recipe: &Recipe,
) -> impl Iterator<Item = usize> {
    let (total_count, selected_count) =
        (samples.len(), samples.len().min(recipe.per_person.max(1)));
    (0..selected_count)
        .map(move |index| samples[(epoch + index * total_count / selected_count) % total_count])
}

impl<'a> Schedule<'a> {
    pub fn new(recipe: &'a Recipe, [train, validation]: [&Dataset; 2], input: Preprocess) -> Self {
        let people = [(train, 0), (validation, train.samples.len())]
            .map(|(split, first_index)| group_by_person(&split.samples, first_index, recipe));
        let sample_counts = people.each_ref().map(|split| {
            split.iter().flat_map(|person| select_epoch_samples(person, 0, recipe)).count()
        });
        Self { recipe, people, sample_counts, input }
    }

    /// How many of the first `steps` steps are averaged.
    pub fn count_averaged_steps(&self, steps: usize) -> usize {
        steps.saturating_sub(
            self.count_steps_before(self.recipe.epochs - self.recipe.average_epochs),
        )
    }

    /// Whether `epoch` also trains on the validation samples.
    pub fn is_refit_epoch(&self, epoch: usize) -> bool {
        epoch + self.recipe.refit_epochs >= self.recipe.epochs
    }

    pub fn count_samples(&self, epoch: usize) -> usize {
        self.sample_counts[..=self.is_refit_epoch(epoch).into()].iter().sum()
    }

    pub fn count_steps(&self, epoch: usize) -> usize {
        self.count_samples(epoch).div_ceil(self.recipe.batch_size)
    }

    pub fn count_steps_before(&self, epoch: usize) -> usize {
        (0..epoch).map(|epoch| self.count_steps(epoch)).sum()
    }

    pub fn build_plan(&self, epoch: usize) -> Plan {
        let Recipe { batch_size, augment, seed, .. } = *self.recipe;
        let people = self.people[..=self.is_refit_epoch(epoch).into()].iter().flatten();
        let indices =
            people.flat_map(|person| select_epoch_samples(person, epoch, self.recipe)).collect();
        Plan::shuffled_from(indices, batch_size, augment, [seed.into(), epoch as u64])
    }

    pub fn get_input(&self, epoch: usize) -> Preprocess {
        let scale = if epoch < self.recipe.small_epochs { self.recipe.small_scale } else { 1.0 };
        let scale_side = |side: u32| ((side as f32 * scale).round() as u32).max(32);
        Preprocess {
            width: scale_side(self.input.width),
            height: scale_side(self.input.height),
            ..self.input
        }
    }

    /// The fraction of the peak learning rates at `step` within `epoch`. Every epoch covers an
    /// equal interval of the schedule, whatever its step count.
    pub fn get_rate_factor(&self, epoch: usize, step: usize) -> f64 {
        let epoch_length = self.count_steps(0) as f64;
        let position = epoch as f64 * epoch_length
            + step as f64 * (epoch_length / self.count_steps(epoch) as f64);
        let end = self.recipe.epochs as f64 * epoch_length;
        let warmup_steps = (self.recipe.warmup * end).round();
        if position < warmup_steps {
            ((position + 1.0) / warmup_steps).min(1.0)
        } else {
            0.5 + 0.5
                * (std::f64::consts::PI * (position - warmup_steps) / (end - warmup_steps).max(1.0))
                    .cos()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_warms_up_then_decays_and_only_the_last_epochs_refit_at_full_size() {
        let recipe = Recipe {
            epochs: 10,
            batch_size: 10,
            warmup: 0.2,
            small_epochs: 5,
            refit_epochs: 4,
            average_epochs: 2,
            ..Recipe::default()
        };
        let input = Preprocess::imagenet(128, 256);
        let split = Dataset::ages("", "", vec![Sample::default(); 100]);
        let schedule = Schedule::new(&recipe, [&split; 2], input);
        assert_eq!([5, 6].map(|epoch| schedule.count_steps(epoch)), [10, 20]);
        assert_eq!(schedule.count_steps_before(10), 140);
        assert_eq!(
            [99, 100, 101, 140].map(|steps| schedule.count_averaged_steps(steps)),
            [0, 0, 1, 40]
        );
        assert_eq!([4, 5].map(|epoch| schedule.get_input(epoch).height), [192, 256]);
        let factors =
            [(0, 0), (1, 9), (6, 0)].map(|(epoch, step)| schedule.get_rate_factor(epoch, step));
        assert_eq!(factors, [0.05, 1.0, 0.5]);
        assert!(schedule.get_rate_factor(9, 19) < 1e-3);
    }

    #[test]
    fn per_person_selection_rotates_through_all_images() {
        for (image_count, per_person) in
            (1..30).flat_map(|count| (1..6).map(move |limit| (count, limit)))
        {
            let recipe = Recipe { per_person, ..Recipe::default() };
            let named = Sample { person: Some("a".into()), ..Sample::default() };
            let samples = [vec![named; image_count], vec![Sample::default(); 7]].concat();
            let people = group_by_person(&samples, 0, &recipe);
            let select = |epoch| {
                let indices =
                    people.iter().flat_map(|person| select_epoch_samples(person, epoch, &recipe));
                indices.collect::<std::collections::HashSet<_>>()
            };
            let covered = (0..image_count.div_ceil(per_person)).map(select).reduce(|a, b| &a | &b);
            assert_eq!(select(3).len(), image_count.min(per_person) + 7);
            assert_eq!(covered.unwrap().len(), samples.len());
        }
    }
}
