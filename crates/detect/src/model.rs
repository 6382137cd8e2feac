//! The detector with its thresholds and card: what is trained and saved.

use ndarray::{Array2, ArrayView1, ArrayView2};
use passant_datasets::{Batch, Dataset, Task};
use passant_imaging::RgbImage;
use passant_metrics::{Answers, BoxAnswer, Detection, Subject, precision_curve};
use passant_nn::{
    Loss, Mode, Model, ModelCard, ModelError, ModelFile, Parameters, Tensors, copy_tensors, require,
};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::network::{BOX_LENGTH, HEAD_OFFSET, Network};
use crate::{DetectorConfig, merge_candidates};

/// The most detections of one image that validation scores.
const MAX_SCORED_DETECTIONS: usize = 1000;
/// A subject, a score and four corners.
const DETECTION_LENGTH: usize = 6;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    config: DetectorConfig,
    thresholds: [f32; 2],
}

/// A small network that finds people and faces.
pub struct Detector {
    spec: Spec,
    card: ModelCard,
    network: Network,
    parameters: Parameters,
}

impl Detector {
    /// What model files call this network.
    pub const ARCHITECTURE: &str = "detector";

    /// An untrained model.
    pub fn new(
        config: DetectorConfig,
        card: ModelCard,
        device: Device,
    ) -> Result<Self, ModelError> {
        Self::build(Spec { config, thresholds: [0.4; 2] }, card, None, device)
    }

    /// A trained model.
    pub fn from_file(file: ModelFile, device: Device) -> Result<Self, ModelError> {
        Self::build(file.spec(Self::ARCHITECTURE)?, file.card, Some(file.tensors), device)
    }

    /// `detector-lite`. Its weights are for non-commercial research only.
    #[cfg(feature = "builtin")]
    pub fn builtin(device: Device) -> Result<Self, ModelError> {
        let bytes = include_bytes!("../weights/detector-lite.safetensors");
        Self::from_file(ModelFile::from_bytes(bytes)?, device)
    }

    fn build(
        spec: Spec,
        card: ModelCard,
        stored: Option<Tensors>,
        device: Device,
    ) -> Result<Self, ModelError> {
        spec.config.check()?;
        card.check()?;
        let in_range = spec.thresholds.iter().all(|threshold| (0.0..=1.0).contains(threshold));
        require(in_range, "the thresholds must be from 0 to 1")?;
        let (network, parameters) =
            Parameters::build(stored, device, |scope| Network::new(scope, &spec.config))?;
        Ok(Self { spec, card, network, parameters })
    }

    /// The architecture.
    pub fn config(&self) -> &DetectorConfig {
        &self.spec.config
    }

    /// The score from which a detection of `subject` is reported.
    pub fn threshold(&self, subject: Subject) -> f32 {
        self.spec.thresholds[subject as usize]
    }

    /// Takes over the weights and thresholds of a model of the same sizes.
    pub fn load_parent_weights(&mut self, parent: &Self) -> Result<(), ModelError> {
        self.spec.thresholds = parent.spec.thresholds;
        copy_tensors(&self.parameters.tensors(), &parent.parameters.tensors(), |name| Some(name))
    }
}

/// Reads a row of [`Detector::infer`].
fn decode_detections(row: ArrayView1<f32>) -> Vec<Detection> {
    let row = row.to_vec();
    let detection = |&[subject, score, corners @ ..]: &[f32; DETECTION_LENGTH]| Detection {
        subject: Subject::ALL[subject as usize],
        corners,
        score,
    };
    row.as_chunks().0.iter().map(detection).filter(|detection| detection.score > 0.0).collect()
}

impl Model for Detector {
    fn card(&self) -> &ModelCard {
        &self.card
    }

    fn card_mut(&mut self) -> &mut ModelCard {
        &mut self.card
    }

    fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    fn to_file(&self) -> ModelFile {
        ModelFile::new(Self::ARCHITECTURE, &self.spec, self)
    }

    fn restore(&mut self, file: &ModelFile) -> Result<(), ModelError> {
        self.spec = file.load_into(Self::ARCHITECTURE, &self.parameters)?;
        Ok(())
    }

    /// For each cell: a logit and four corners for a person and for a face, then any further outputs.
    fn forward(&self, images: &Tensor, mode: Mode) -> Tensor {
        self.network.forward(images, mode)
    }

    /// `[batch, cells, 10]`, before any suppression.
    fn results(&self, outputs: &Tensor) -> Tensor {
        let boxes = outputs
            .unflatten(1, [-1, self.spec.config.get_cell_length() as i64])
            .narrow(2, 0, HEAD_OFFSET as i64)
            .unflatten(2, [-1, BOX_LENGTH as i64]);
        Tensor::cat(&[boxes.narrow(3, 0, 1).sigmoid(), boxes.narrow(3, 1, 4)], 3).flatten(2, 3)
    }

    fn get_size_multiple(&self) -> Option<u32> {
        Some(crate::pyramid::SIZE_MULTIPLE)
    }

    fn result_names(&self) -> Vec<String> {
        let names = |subject: Subject| {
            ["score", "x0", "y0", "x1", "y1"].map(|part| format!("{}_{part}", subject.name()))
        };
        Subject::ALL.map(names).concat()
    }

    /// Each sample's boxes, as in a training batch.
    fn labels(&self, data: &Dataset) -> Result<Array2<f32>, ModelError> {
        require(data.task == Task::Detect, format!("{} has no boxes to find", data.name()))?;
        let ground_truth_boxes: Vec<_> =
            data.samples.iter().map(|s| s.ground_truth_boxes.clone().unwrap_or_default()).collect();
        Ok(Batch::encode_targets([0; 2], &ground_truth_boxes, &[]))
    }

    fn loss(&self, _: ArrayView2<f32>, _: f64) -> Loss {
        let cell_length = self.spec.config.get_cell_length();
        Box::new(move |outputs, labels| crate::loss::compute_loss(outputs, labels, cell_length))
    }

    /// Sets each threshold where F0.5 is best, since a false person is worse than a missed one.
    fn calibrate(&mut self, outputs: ArrayView2<f32>, labels: ArrayView2<f32>) {
        let answer = |(row, labels)| BoxAnswer {
            ground_truth_boxes: Batch::decode_targets(labels).2,
            detections: decode_detections(row),
        };
        let samples: Vec<_> = outputs.rows().into_iter().zip(labels.rows()).map(answer).collect();
        for subject in Subject::ALL {
            let compute_f_score = |&(_, precision, recall): &(f32, f64, f64)| {
                precision * recall / (0.25 * precision + recall + 1e-9)
            };
            let best = precision_curve(&samples, subject)
                .into_iter()
                .max_by(|a, b| compute_f_score(a).total_cmp(&compute_f_score(b)));
            if let Some((score, ..)) = best {
                self.spec.thresholds[subject as usize] = score;
            }
        }
    }

    fn answers(&self, outputs: ArrayView2<f32>, data: &Dataset) -> Result<Answers, ModelError> {
        let answer = |(row, sample): (_, &passant_datasets::Sample)| BoxAnswer {
            ground_truth_boxes: sample.ground_truth_boxes.clone().unwrap_or_default(),
            detections: decode_detections(row),
        };
        let samples = outputs.rows().into_iter().zip(&data.samples).map(answer).collect();
        Ok(Answers::Boxes { samples, thresholds: self.spec.thresholds })
    }

    /// For whole images: the subject, score and corners of each one's best candidates, then zeros.
    fn infer(&self, images: &[RgbImage]) -> Array2<f32> {
        let all = passant_ops::map_parallel_no_grad(images.iter().collect(), |image| {
            merge_candidates(self.search_image(image, None))
        });
        let mut rows = Array2::zeros((all.len(), MAX_SCORED_DETECTIONS * DETECTION_LENGTH));
        for (row, detections) in rows.rows_mut().into_iter().zip(all) {
            let values = detections.into_iter().flat_map(|detection| {
                [detection.subject as u8 as f32, detection.score]
                    .into_iter()
                    .chain(detection.corners)
            });
            row.into_iter().zip(values).for_each(|(to, value)| *to = value);
        }
        rows
    }
}
