//! From samples to batches of pixels.

use std::sync::Arc;

use passant_imaging::{PixelBudget, Preprocess, RgbImage};
use passant_metrics::GroundTruthBox;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::error::Result;
use crate::{Augment, Prefetch, Sample, mosaic};

/// Pictures of one size, ready for a network.
#[derive(Debug, PartialEq)]
pub struct Batch {
    /// Which samples these are.
    pub indices: Vec<usize>,
    /// `[indices.len(), height, width, 3]`.
    pub pixels: Vec<u8>,
    /// Each picture's boxes, if the pictures are a detector's mosaics; otherwise empty.
    pub ground_truth_boxes: Vec<Vec<GroundTruthBox>>,
    /// The clockwise quarter turns by which each mosaic is rotated; otherwise empty.
    pub quarter_turns: Vec<u8>,
}

/// The batches of one pass over the samples.
#[derive(Clone, Debug)]
pub struct Plan {
    batches: Vec<Vec<usize>>,
    augment: Option<(Augment, [u64; 2])>,
    /// The samples that it covers are the first so many.
    samples: usize,
}

fn generator([seed, epoch]: [u64; 2], stream: u64) -> ChaCha8Rng {
    let key = [seed, epoch, stream, 0].map(u64::to_le_bytes);
    ChaCha8Rng::from_seed(key.as_flattened().try_into().expect("four words are 32 bytes"))
}

impl Plan {
    /// Every sample as it is, in order.
    pub fn in_order(samples: usize, batch_size: usize) -> Self {
        let indices: Vec<_> = (0..samples).collect();
        Self {
            batches: indices.chunks(batch_size.max(1)).map(Vec::from).collect(),
            augment: None,
            samples,
        }
    }

    /// Every sample once, shuffled and augmented as `seed` and `epoch` alone decide. The batches
    /// differ in size by at most one, since a small last batch would upset batch norm.
    pub fn shuffled(
        samples: usize,
        batch_size: usize,
        augment: Augment,
        seed: u64,
        epoch: u64,
    ) -> Self {
        Self::shuffled_from((0..samples).collect(), batch_size, augment, [seed, epoch])
    }

    /// The same for the samples with these `indices`.
    pub fn shuffled_from(
        mut indices: Vec<usize>,
        batch_size: usize,
        augment: Augment,
        [seed, epoch]: [u64; 2],
    ) -> Self {
        let samples = indices.len();
        indices.shuffle(&mut generator([seed, epoch], u64::MAX));
        let count = samples.div_ceil(batch_size.max(1));
        let batch = |i| indices[i * samples / count..(i + 1) * samples / count].to_vec();
        Self {
            batches: (0..count).map(batch).collect(),
            augment: Some((augment, [seed, epoch])),
            samples: indices.iter().max().map_or(0, |last| last + 1),
        }
    }

    /// Keeps of each batch the places that `part` gives for its length.
    pub fn narrow(mut self, part: impl Fn(usize) -> std::ops::Range<usize>) -> Self {
        self.batches.iter_mut().for_each(|batch| *batch = batch[part(batch.len())].to_vec());
        self
    }

    /// Leaves out the first batches. The rest stay exactly as they were.
    pub fn skip(mut self, batches: usize) -> Self {
        self.batches.drain(..batches.min(self.batches.len()));
        self
    }
}

/// Decodes, crops, resizes and augments on several threads, ahead of the reader. The batches do not
/// depend on the number of threads. Nothing is cached, so memory does not grow with the set.
#[derive(Clone)]
pub struct Loader {
    samples: Arc<[Sample]>,
    /// The size and filter of the pictures.
    pub preprocess: Preprocess,
    /// The number of threads; by default one for each core, up to 16.
    pub workers: usize,
}

pub(crate) fn default_workers() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16))
}

impl Loader {
    /// A loader over a copy of `samples`.
    pub fn new(samples: &[Sample], preprocess: Preprocess) -> Self {
        Self { samples: samples.into(), preprocess, workers: default_workers() }
    }

    /// Starts on `plan`, whose indices must be those of this loader's samples.
    pub fn run(&self, plan: Plan) -> Prefetch<Result<Batch>> {
        let (loader, budget) = (self.clone(), PixelBudget::default());
        Prefetch::new(plan.batches.len(), self.workers, move |batch| {
            let indices = plan.batches[batch].clone();
            let image_length =
                3 * loader.preprocess.width as usize * loader.preprocess.height as usize;
            let mut pixels = Vec::with_capacity(indices.len() * image_length);
            let (mut ground_truth_boxes, mut quarter_turns) = (Vec::new(), Vec::new());
            for &index in &indices {
                if let (Some((augment, seed)), Some(_)) =
                    (plan.augment, &loader.samples[index].ground_truth_boxes)
                {
                    let mut first = Some(index);
                    let next = |rng: &mut ChaCha8Rng| {
                        let sample = &loader.samples
                            [first.take().unwrap_or_else(|| rng.random_range(0..plan.samples))];
                        Ok((
                            sample.load(&budget, RgbImage::clone)?,
                            sample.ground_truth_boxes.clone().unwrap_or_default(),
                        ))
                    };
                    let size = [loader.preprocess.width, loader.preprocess.height];
                    let ((image, boxes), turns) = mosaic::build_mosaic(
                        size,
                        augment,
                        &mut generator(seed, index as u64),
                        next,
                    )?;
                    pixels.extend_from_slice(&image);
                    ground_truth_boxes.push(boxes);
                    quarter_turns.push(turns);
                    continue;
                }
                let prepare = |crop: &RgbImage| match plan.augment {
                    Some((augment, seed)) => {
                        augment.apply(crop, &loader.preprocess, &mut generator(seed, index as u64))
                    }
                    None => loader.preprocess.resize(crop),
                };
                pixels.extend_from_slice(&loader.samples[index].load(&budget, prepare)?);
            }
            Ok(Batch { indices, pixels, ground_truth_boxes, quarter_turns })
        })
    }
}
