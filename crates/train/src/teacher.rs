//! A trained model that provides the soft targets for distillation.

use std::ops::Deref;
use std::path::Path;

use indexmap::IndexMap;
use ndarray::{Array2, ArrayView2, Axis};
use passant_datasets::{Dataset, Sample};
use passant_imaging::Preprocess;
use passant_nn::{
    Loss, Mode, Model, ModelError, Tensors, read_safetensors, to_array, to_tensor,
    write_atomically, write_safetensors,
};
use sha2::{Digest, Sha256};
use tch::{Device, Tensor};

use crate::{Event, Recipe, TrainError, TrainingCallback, compute_outputs};

/// The number of samples between two saves of the cache.
const CHUNK_SIZE: usize = 512;

/// A trained model that provides the soft targets for distillation.
pub struct Teacher {
    model: Box<dyn Deref<Target = dyn Model> + Send + Sync>,
    /// A hash of everything that the soft targets depend on.
    pub(crate) hash: String,
}

impl std::fmt::Debug for Teacher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Teacher({})", self.model.card().name)
    }
}

impl Teacher {
    /// `model` may differ from the student in size and input. Their outputs are matched by name.
    pub fn new(model: impl Deref<Target = dyn Model> + Send + Sync + 'static) -> Self {
        let file = model.to_file();
        let settings = serde_json::json!([file.spec, file.card.preprocess]).to_string();
        let hash = hex::encode(&Sha256::digest(write_safetensors(&file.tensors, settings))[..8]);
        Self { model: Box::new(model), hash }
    }

    /// The teacher's model.
    pub fn model(&self) -> &dyn Model {
        &**self.model
    }

    /// The student's distillation loss, and the teacher's column index for each of the student's
    /// soft targets.
    pub(crate) fn match_student_outputs(
        &self,
        student: &dyn Model,
    ) -> Result<(Loss, Vec<Option<usize>>), TrainError> {
        let (name, teacher_names) = (&self.model.card().name, self.model.get_soft_target_names());
        let find_column = |target: &String| {
            teacher_names.iter().position(|name| name.eq_ignore_ascii_case(target))
        };
        let column_indices: Vec<_> =
            student.get_soft_target_names().iter().map(find_column).collect();
        match (student.build_distillation_loss(), self.model.build_distillation_loss()) {
            (Some(loss), Some(_)) if column_indices.iter().any(Option::is_some) => {
                Ok((loss, column_indices))
            }
            (Some(_), Some(_)) => Err(TrainError::Recipe(format!(
                "the teacher, {name}, has no output of the same name as one of the student's"
            ))),
            _ => Err(TrainError::Recipe(format!(
                "distillation does not support detectors: teacher is {name}, student is {}",
                student.card().name
            ))),
        }
    }

    /// The number of soft targets for each sample.
    pub(crate) fn count_soft_targets(&self) -> usize {
        self.model.get_soft_target_names().len()
    }

    /// The soft targets for `images`, which are sized and normalised for the student's `input`.
    pub(crate) fn predict_soft_targets(
        &self,
        images: &Tensor,
        input: &Preprocess,
        recipe: &Recipe,
    ) -> Tensor {
        let (teacher_input, device) =
            (self.model.card().preprocess, self.model.parameters().device());
        let scale = [0, 1, 2].map(|i| input.std[i] / teacher_input.std[i]);
        let shift =
            [0, 1, 2].map(|i| (input.mean[i] - teacher_input.mean[i]) / teacher_input.std[i]);
        let affine =
            Tensor::from_slice([scale, shift].as_flattened()).view([2, 3, 1, 1]).to_device(device);
        let teacher_images = images.to_device(device) * affine.get(0) + affine.get(1);
        let teacher_images = teacher_images.upsample_bilinear2d(
            [teacher_input.height, teacher_input.width].map(i64::from),
            false,
            None,
            None,
        );
        let _no_grad = tch::no_grad_guard();
        let outputs =
            recipe.run_with_precision(device, || self.model.forward(&teacher_images, Mode::Eval));
        self.model.compute_soft_targets(&outputs).to_device(images.device())
    }

    /// The soft targets for every sample of `data`, or `None` if `callback` stops the run. Those
    /// missing from the cache at `cache_path` are computed and added to it.
    pub(crate) fn load_soft_targets(
        &self,
        data: &Dataset,
        cache_path: &Path,
        callback: &mut dyn TrainingCallback,
    ) -> Result<Option<Array2<f32>>, TrainError> {
        let keys = data.samples.iter().map(|sample| self.compute_cache_key(sample));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let column_count = self.count_soft_targets();
        let (mut cached_keys, mut results) = read_cache(cache_path, column_count)
            .unwrap_or((Vec::new(), Array2::zeros((0, column_count))));
        let mut pending: IndexMap<_, _> = keys.iter().zip(&data.samples).collect();
        let samples = pending.len();
        cached_keys.iter().for_each(|key| _ = pending.swap_remove(key));
        let mut completed = samples - pending.len();
        let mut chunk_data = Dataset { samples: Vec::new(), ..data.clone() };
        for chunk in Vec::from_iter(pending).chunks(CHUNK_SIZE) {
            callback.handle_event(Event::TeacherProgress { completed, samples });
            chunk_data.samples = chunk.iter().map(|&(_, sample)| sample.clone()).collect();
            let outputs =
                to_tensor(compute_outputs(self.model(), &chunk_data, |_| {})?.view(), Device::Cpu);
            let rows = to_array(&self.model.compute_soft_targets(&outputs));
            results.append(Axis(0), rows.view()).expect("every soft target has a name");
            cached_keys.extend(chunk.iter().map(|&(key, _)| key.clone()));
            write_cache(cache_path, &cached_keys, results.view())?;
            completed += chunk.len();
            if callback.should_stop() {
                return Ok(None);
            }
        }
        let rows: IndexMap<_, _> = cached_keys.iter().zip(0..).collect();
        let rows: Vec<usize> = keys.iter().map(|key| rows[key]).collect();
        Ok(Some(results.select(Axis(0), &rows)))
    }

    /// The cache key: a hash of the teacher, the image's contents and its regions, but not its
    /// path.
    fn compute_cache_key(&self, sample: &Sample) -> Result<String, ModelError> {
        let bytes = std::fs::read(&sample.image).map_err(ModelError::io(&sample.image))?;
        let boxes = [sample.region, sample.masked_region]
            .map(|region| region.map(|region| region.corners()));
        let hash =
            Sha256::new_with_prefix(&self.hash).chain_update(serde_json::json!(boxes).to_string());
        Ok(hex::encode(&hash.chain_update(bytes).finalize()[..8]))
    }
}

/// `None` if the file is missing or invalid. That is no error, since the cache only saves time.
fn read_cache(cache_path: &Path, column_count: usize) -> Option<(Vec<String>, Array2<f32>)> {
    let (tensors, keys) = read_safetensors(&std::fs::read(cache_path).ok()?).ok()?;
    let keys: Vec<_> = keys?.split_whitespace().map(String::from).collect();
    let results = tensors.get("results")?;
    (results.size() == [keys.len() as i64, column_count as i64]).then(|| (keys, to_array(results)))
}

fn write_cache(
    cache_path: &Path,
    keys: &[String],
    results: ArrayView2<f32>,
) -> Result<(), ModelError> {
    let tensors = Tensors::from([("results".into(), to_tensor(results, Device::Cpu))]);
    write_atomically(cache_path, &write_safetensors(&tensors, keys.join(" ")))
}
