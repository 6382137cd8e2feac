//! Checks of a data set before training.

use std::collections::{BTreeMap, BTreeSet};

use passant_imaging::PixelBudget;

use crate::error::{DataError, Result};
use crate::prefetch::map_in_chunks;
use crate::{Dataset, Sample, Split};

/// The duplicates and leaks of a data set. Samples are identified by their index.
#[derive(Debug)]
pub struct Audit {
    /// Groups of identical samples.
    pub duplicates: Vec<Vec<usize>>,
    /// The groups of `duplicates` whose labels disagree.
    pub conflicts: Vec<Vec<usize>>,
    /// The groups of `duplicates` that span several splits.
    pub leaks: Vec<Vec<usize>>,
    /// The IDs of the people who are in several splits.
    pub shared_people: Vec<String>,
}

impl Dataset {
    /// Finds duplicates and leaks.
    pub fn audit(&self) -> Result<Audit> {
        let duplicates = self.find_duplicates()?;
        let select_groups = |differ: fn(&Sample, &Sample) -> bool| -> Vec<_> {
            let has_difference = |group: &&Vec<usize>| {
                group.iter().any(|&i| differ(&self.samples[group[0]], &self.samples[i]))
            };
            duplicates.iter().filter(has_difference).cloned().collect()
        };
        let mut splits = BTreeMap::<&str, BTreeSet<Split>>::new();
        for (person, split) in self.samples.iter().filter_map(|s| s.person.as_deref().zip(s.split))
        {
            splits.entry(person).or_default().insert(split);
        }
        splits.retain(|_, person_splits| person_splits.len() > 1);
        Ok(Audit {
            conflicts: select_groups(|a, b| {
                a.labels.iter().zip(&b.labels).any(|(a, b)| (a - b).abs() > 0.0)
            }),
            leaks: select_groups(|a, b| a.split != b.split),
            shared_people: splits.into_keys().map(String::from).collect(),
            duplicates,
        })
    }

    /// Decodes every sample on several threads, and yields each one's error, if any, in order.
    pub fn validate_images(&self) -> impl Iterator<Item = Option<DataError>> + use<> {
        let budget = PixelBudget::default();
        map_in_chunks(self.samples.clone(), move |sample| sample.load(&budget, |_| ()).err())
    }
}
