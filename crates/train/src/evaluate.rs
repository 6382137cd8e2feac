//! Running a model over a data set.

use ndarray::{Array2, Axis};
use passant_datasets::{DataError, Dataset, Loader, Plan, Task};
use passant_imaging::{PixelBudget, RgbImage};
use passant_metrics::Answers;
use passant_nn::{Measurement, Model};

use crate::TrainError;

/// The model's raw outputs for every sample, in order. `on_progress` receives the size of each
/// finished batch.
pub fn compute_outputs(
    model: &dyn Model,
    data: &Dataset,
    mut on_progress: impl FnMut(usize),
) -> Result<Array2<f32>, TrainError> {
    let mut outputs: Option<Array2<f32>> = None;
    let batches: Box<dyn Iterator<Item = Result<_, DataError>>> = if data.task == Task::Detect {
        // A detector chooses its own scales, so it gets whole images: one for each thread.
        let budget = PixelBudget::default();
        Box::new(data.samples.chunks(passant_sys::get_thread_count()).map(move |samples| {
            let images =
                passant_sys::map_parallel(samples, |sample| sample.load(&budget, RgbImage::clone));
            Ok(model.infer(&images.into_iter().collect::<Result<Vec<_>, _>>()?))
        }))
    } else {
        let loader = Loader::new(&data.samples, model.card().preprocess);
        let batch_size = if model.parameters().device().is_cuda() { 128 } else { 16 };
        let batches = loader.run(Plan::in_order(data.samples.len(), batch_size));
        Box::new(batches.map(|batch| Ok(model.infer_pixels(&batch?.pixels))))
    };
    for rows in batches {
        let rows = rows?;
        let outputs = outputs.get_or_insert_with(|| Array2::zeros((0, rows.ncols())));
        outputs.append(Axis(0), rows.view()).expect("every batch has the same column count");
        on_progress(rows.nrows());
    }
    Ok(outputs.unwrap_or_default())
}

/// Scores the `answers` on `selected`, the split of `complete` that is called `split`. If the test split
/// mixes people who appear in training with people who do not, the latter are also scored separately.
/// The measurements are marked as raw: a caller that scored `predict`'s results sets `postprocessed`.
pub fn build_measurements(
    answers: &Answers,
    selected: &Dataset,
    split: &str,
    complete: &Dataset,
) -> Vec<Measurement> {
    let build_measurement = |split: String, answers: &Answers, missing| Measurement {
        data: selected.name(),
        split,
        images: answers.count(),
        missing,
        scores: answers.scores(),
        postprocessed: false,
    };
    let mut measurements = vec![build_measurement(split.into(), answers, selected.missing.len())];
    let is_unseen = complete.build_unseen_filter();
    let unseen_indices: Vec<_> =
        (0..selected.samples.len()).filter(|&i| is_unseen(&selected.samples[i])).collect();
    if split == "test" && (1..selected.samples.len()).contains(&unseen_indices.len()) {
        let missing = selected.missing.iter().filter(|sample| is_unseen(sample)).count();
        measurements.push(build_measurement(
            "test, unseen people".into(),
            &answers.select(&unseen_indices),
            missing,
        ));
    }
    measurements
}
