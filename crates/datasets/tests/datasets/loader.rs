use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use passant_datasets::{Augment, Batch, Loader, Plan, Prefetch, Sample};
use passant_imaging::{Preprocess, Rgb, RgbImage, to_jpeg};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::TestDirectory;

const EVERYTHING: Augment = Augment {
    crop: 0.2,
    pad: 3,
    flip: true,
    light: 0.2,
    erase: 0.5,
    turn: 10,
    zoom_out: 0.3,
    degrade: 0.5,
    grey: 0.2,
};

fn gradient(blue: u8) -> RgbImage {
    RgbImage::from_fn(16, 16, |x, y| Rgb([10 + 10 * x as u8, 10 + 10 * y as u8, blue]))
}

#[test]
fn batches_depend_on_seed_and_epoch_but_not_on_threads_or_resuming() {
    let directory = TestDirectory::new();
    let sample = |i: u8| Sample {
        image: directory.write(&format!("{i}.jpg"), to_jpeg(&gradient(i * 9))),
        ..Sample::default()
    };
    let mut loader =
        Loader::new(&Vec::from_iter((0..13).map(sample)), Preprocess::imagenet(12, 20));
    let mut run = |workers, seed, epoch, skip| -> Vec<Batch> {
        loader.workers = workers;
        loader
            .run(Plan::shuffled(13, 4, EVERYTHING, seed, epoch).skip(skip))
            .map(Result::unwrap)
            .collect()
    };
    let batches = run(1, 7, 0, 0);
    assert_eq!(run(3, 7, 0, 0), batches);
    assert_eq!(run(2, 7, 0, 1), batches[1..]);
    assert_ne!(run(1, 8, 0, 0), batches);
    assert_ne!(run(1, 7, 1, 0), batches);

    assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.indices.len())), [3, 3, 3, 4]);
    let mut seen: Vec<_> = batches.into_iter().flat_map(|batch| batch.indices).collect();
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..13));
}

#[test]
fn each_augmentation_does_its_own_job() {
    let (picture, mut rng) = (gradient(50), ChaCha8Rng::seed_from_u64(0));
    let mut draws = |augment: Augment| -> Vec<_> {
        (0..60).map(|_| augment.apply(&picture, &Preprocess::imagenet(16, 16), &mut rng)).collect()
    };
    let none = Augment::default();
    assert!(draws(none).iter().all(|drawn| *drawn == picture));

    let mirrored = draws(Augment { flip: true, ..none })
        .iter()
        .filter(|d| d[(0, 3)] == picture[(15, 3)])
        .count();
    assert!((15..45).contains(&mirrored));

    let shifts: Vec<_> = draws(Augment { pad: 2, ..none })
        .iter()
        .map(|d| i32::from(d[(8, 8)][0]) / 10 - 9)
        .collect();
    assert_eq!((shifts.iter().min(), shifts.iter().max()), (Some(&-2), Some(&2)));

    let changed =
        |drawn: &RgbImage| drawn.pixels().zip(picture.pixels()).filter(|(a, b)| a != b).count();
    assert!(
        draws(Augment { erase: 1.0, ..none })
            .iter()
            .all(|drawn| (1..=64).contains(&changed(drawn)))
    );

    let corners: Vec<_> =
        draws(Augment { crop: 0.5, ..none }).iter().map(|drawn| drawn[(0, 0)][0]).collect();
    assert!(
        corners.iter().all(|red| (10..=90).contains(red)) && corners.iter().any(|&red| red > 30)
    );
}

#[test]
fn prefetching_stays_a_bounded_way_ahead() {
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    let items =
        Prefetch::new(10_000, 3, move |index| (index, counter.fetch_add(1, Ordering::SeqCst)).0);
    assert_eq!(Vec::from_iter(items.take(10)), Vec::from_iter(0..10));
    assert!(started.load(Ordering::SeqCst) <= 10 + 3 * 2);
}
