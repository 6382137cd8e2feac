//! Samples whose images are identical.

use std::collections::HashMap;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::Dataset;
use crate::error::{DataError, Result};

pub(crate) fn hash_file(path: &Path) -> Result<[u8; 32]> {
    Ok(Sha256::digest(std::fs::read(path).map_err(DataError::io(path))?).into())
}

impl Dataset {
    /// Groups of sample indices whose files are identical and whose regions are equal.
    pub fn find_duplicates(&self) -> Result<Vec<Vec<usize>>> {
        // Only files of equal size need hashing.
        let mut by_size = HashMap::<_, Vec<usize>>::new();
        for (index, sample) in self.samples.iter().enumerate() {
            let size = sample.image.metadata().map_err(DataError::io(&sample.image))?.len();
            let region = sample.region.map(|region| region.corners().map(f32::to_bits));
            by_size.entry((size, region)).or_default().push(index);
        }
        let mut by_hash = HashMap::<_, Vec<usize>>::new();
        for (key, indices) in by_size.into_iter().filter(|(_, indices)| indices.len() > 1) {
            for index in indices {
                let hash = hash_file(&self.samples[index].image)?;
                by_hash.entry((key, hash)).or_default().push(index);
            }
        }
        let mut groups: Vec<_> = by_hash.into_values().filter(|group| group.len() > 1).collect();
        groups.sort();
        Ok(groups)
    }

    /// For each sample, whether it has a duplicate in a later split, in the order of [`crate::Split`].
    pub fn find_split_leaks(&self) -> Result<Vec<bool>> {
        let mut leaks = vec![false; self.samples.len()];
        for group in self.find_duplicates()? {
            let last_split = group.iter().map(|&index| self.samples[index].split).max().flatten();
            group.iter().for_each(|&index| leaks[index] = self.samples[index].split != last_split);
        }
        Ok(leaks)
    }
}
