//! Changing the crop regions of a corpus after its sets have been joined.

use std::collections::HashMap;
use std::path::PathBuf;

use passant_datasets::{Dataset, Sample};

use crate::Corpus;

fn build_key(sample: &Sample) -> Option<(PathBuf, [u32; 4])> {
    Some((sample.image.clone(), sample.region?.corners().map(f32::to_bits)))
}

impl Corpus {
    /// Calls `update` on each set, and copies the new regions to [`Self::joined`], whose samples do
    /// not record their set's view. `update` must keep the number and order of the samples.
    pub fn update_regions(&mut self, update: impl Fn(&mut Dataset)) {
        let mut new_regions = HashMap::new();
        for set in &mut self.sets {
            let keys: Vec<_> = set.samples.iter().map(build_key).collect();
            update(set);
            let pairs = keys.into_iter().zip(&set.samples);
            new_regions.extend(pairs.filter_map(|(key, sample)| Some((key?, sample.region))));
        }
        for sample in &mut self.joined.samples {
            if let Some(&region) = build_key(sample).and_then(|key| new_regions.get(&key)) {
                sample.region = region;
            }
        }
    }
}
