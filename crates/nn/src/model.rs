//! The contract between a model and the code that trains and scores it.

use ndarray::{Array2, ArrayView2};
use passant_datasets::Dataset;
use passant_imaging::{Preprocess, RgbImage};
use passant_metrics::Answers;
use tch::{Device, Reduction, Tensor};

use crate::{Arithmetic, ModelCard, ModelError, ModelFile, Parameters, to_array};

/// Whether a forward pass is for training or for inference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Batch statistics, dropout and random splits.
    Train,
    /// None of those: an image's output is deterministic, and does not depend on its batch.
    Eval,
}

/// Maps a batch's outputs and [`Model::labels`] to a scalar loss.
pub type Loss = Box<dyn Fn(&Tensor, &Tensor) -> Tensor>;

/// A network with its loss, its calibration and its card.
pub trait Model: Send + Sync {
    /// Its name, input, origin and scores.
    fn card(&self) -> &ModelCard;

    /// The mutable card, in which training records its sources and scores.
    fn card_mut(&mut self) -> &mut ModelCard;

    /// Its tensors. Those under `backbone.` are pretrained.
    fn parameters(&self) -> &Parameters;

    /// Everything needed to restore it.
    fn to_file(&self) -> ModelFile;

    /// Restores the weights and calibration from an earlier [`Self::to_file`] of this model.
    fn restore(&mut self, file: &ModelFile) -> Result<(), ModelError>;

    /// Turns normalised `[batch, 3, height, width]` into raw `[batch, outputs]`, in f32.
    fn forward(&self, images: &Tensor, mode: Mode) -> Tensor;

    /// Turns raw outputs into what an export gives, such as probabilities.
    fn results(&self, outputs: &Tensor) -> Tensor;

    /// The name of each index in the last dimension of [`Self::results`].
    fn result_names(&self) -> Vec<String>;

    /// If the network accepts any input size, the number that the height and width must be multiples of.
    fn get_size_multiple(&self) -> Option<u32> {
        None
    }

    /// The labels of `data` in the model's own order: `[samples, labels]`, NaN where unknown.
    /// It is an error if `data` has none of the model's labels.
    fn labels(&self, data: &Dataset) -> Result<Array2<f32>, ModelError>;

    /// The loss, balanced for the training set with these labels.
    fn loss(&self, labels: ArrayView2<f32>, label_smoothing: f64) -> Loss;

    /// The soft targets that it provides as a teacher: its results, and any further columns that a
    /// student can learn from.
    fn compute_soft_targets(&self, outputs: &Tensor) -> Tensor {
        self.results(outputs)
    }

    /// The name of each column of [`Self::compute_soft_targets`].
    fn get_soft_target_names(&self) -> Vec<String> {
        self.result_names()
    }

    /// The loss against a teacher's [`Self::compute_soft_targets`], which are in this model's column order, with
    /// NaN where the teacher has no such column. `None` if this kind of model does not support
    /// distillation.
    fn build_distillation_loss(&self) -> Option<Loss> {
        None
    }

    /// Sets thresholds or intervals from the outputs and labels of validation samples.
    fn calibrate(&mut self, outputs: ArrayView2<f32>, labels: ArrayView2<f32>);

    /// What the model reports for `outputs`, one row for each sample of `data`, with the ground truth.
    fn answers(&self, outputs: ArrayView2<f32>, data: &Dataset) -> Result<Answers, ModelError>;

    /// The raw outputs for `pixels`: whole images of the model's size, `[batch, h, w, 3]`.
    fn infer_pixels(&self, pixels: &[u8]) -> Array2<f32> {
        infer(pixels, &self.card().preprocess, self.parameters(), |x| self.forward(x, Mode::Eval))
    }

    /// The raw outputs for crops of any size, run as one batch.
    fn infer(&self, crops: &[RgbImage]) -> Array2<f32> {
        if crops.is_empty() {
            return Array2::zeros((0, 0));
        }
        let resized = crops.iter().map(|crop| self.card().preprocess.resize(crop).into_raw());
        self.infer_pixels(&resized.collect::<Vec<_>>().concat())
    }
}

/// Runs `network`, whose tensors are `parameters`, on images of `[batch, height, width, 3]`. On the
/// CPU each image is run separately, so that its features stay in one core's cache.
pub fn infer(
    pixels: &[u8],
    input: &Preprocess,
    parameters: &Parameters,
    network: impl Fn(&Tensor) -> Tensor + Sync,
) -> Array2<f32> {
    let run_network = |pixels| to_array(&network(&normalise(pixels, input, parameters.device())));
    let first_parameter = parameters.named_tensors().take(1).map(|(_, tensor)| tensor);
    Arithmetic::Int16.apply_if_unset(|| {
        let _no_grad = tch::no_grad_guard();
        if pixels.is_empty() || !passant_ops::can_use_kernels(first_parameter) {
            return run_network(pixels);
        }
        let images = pixels.chunks(input.width as usize * input.height as usize * 3).collect();
        let rows = passant_ops::map_parallel_no_grad(images, run_network);
        let rows: Vec<_> = rows.iter().map(|row| row.view()).collect();
        ndarray::concatenate(ndarray::Axis(0), &rows)
            .expect("every image has the same output count")
    })
}

/// Turns `[batch, height, width, 3]` bytes into a network's input, `[batch, 3, height, width]`.
/// The memory stays channels-last, in which convolutions are faster.
pub fn normalise(pixels: &[u8], preprocess: &Preprocess, device: Device) -> Tensor {
    // Processed in chunks of many pixels, because three values do not vectorise.
    const CHUNK_SIZE: usize = 48;
    let mean: [f32; CHUNK_SIZE] = std::array::from_fn(|i| preprocess.mean[i % 3] * 255.0);
    let scale: [f32; CHUNK_SIZE] = std::array::from_fn(|i| (preprocess.std[i % 3] * 255.0).recip());
    let sizes = [-1, preprocess.height.into(), preprocess.width.into(), 3];
    if device != Device::Cpu {
        // Transferring u8 takes a quarter of the bandwidth of f32.
        return normalise_with_libtorch(
            &Tensor::from_slice(pixels).to_device(device).view(sizes),
            preprocess,
        );
    }
    let mut values = Vec::with_capacity(pixels.len());
    for chunk in pixels.chunks(CHUNK_SIZE) {
        let channels = chunk.iter().zip(&mean).zip(&scale);
        values.extend(channels.map(|((&byte, mean), scale)| (f32::from(byte) - mean) * scale));
    }
    Tensor::from_slice(&values).view(sizes).permute([0, 3, 1, 2])
}

/// [`normalise`] in libtorch, on the device of `bytes`.
fn normalise_with_libtorch(bytes: &Tensor, preprocess: &Preprocess) -> Tensor {
    let [mean, std] = [preprocess.mean, preprocess.std].map(|values| {
        Tensor::from_slice(&values.map(|value| value * 255.0)).to_device(bytes.device())
    });
    ((bytes - mean) / std).permute([0, 3, 1, 2])
}

/// The logistic function, from a logit to a probability.
pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The binary cross-entropy of each of `logits` against a teacher's `probabilities` (Hinton et al.,
/// 2015), or 0 where those are NaN. Both are softened by a temperature, so that the ranking of
/// unlikely classes also contributes.
pub fn compute_distillation_bce(logits: &Tensor, probabilities: &Tensor) -> Tensor {
    const TEMPERATURE: f64 = 2.0;
    let targets = (probabilities.logit(1e-6) / TEMPERATURE).sigmoid().nan_to_num(0.0, None, None);
    let weights = probabilities.isnan().logical_not().to_kind(logits.kind()) * TEMPERATURE.powi(2);
    let targets = targets.expand_as(logits);
    (logits / TEMPERATURE).binary_cross_entropy_with_logits::<Tensor>(
        &targets,
        None,
        None,
        Reduction::None,
    ) * weights
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libtorch_and_cpu_normalisation_match() {
        let (pixels, input): (Vec<u8>, _) = ((0..210).collect(), Preprocess::imagenet(5, 7));
        let actual =
            normalise_with_libtorch(&Tensor::from_slice(&pixels).view([2, 7, 5, 3]), &input);
        assert!(actual.allclose(&normalise(&pixels, &input, Device::Cpu), 1e-5, 1e-6, false));
    }
}
