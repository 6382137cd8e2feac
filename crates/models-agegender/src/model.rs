//! SCGNet with its calibration and card: the unit of training, storage and inference.

use ndarray::{Array2, ArrayView1, ArrayView2};
use passant_datasets::{Dataset, Task, View};
use passant_imaging::{PixelBox, RgbImage};
use passant_metrics::{AgeAnswer, Answers};
use passant_nn::{
    Loss, Mode, Model, ModelCard, ModelError, ModelFile, Parameters, Tensors, copy_tensors, require,
};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::interval::{self, Knot};
use crate::network::Network;
use crate::{AGE_CENTRE, AGE_SCALE, MAX_AGE_YEARS, ScgnetConfig, distribution, loss};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    config: ScgnetConfig,
    views: Vec<View>,
    interval: Vec<Knot>,
}

/// The prediction for one crop. These are estimates of appearance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    /// `None` without an age head.
    pub years: Option<f32>,
    /// The ends of an 80% interval; `None` if there were too few exact ages to calibrate one.
    pub interval: Option<[f32; 2]>,
    /// The probability of female; `None` without a gender head.
    pub female: Option<f32>,
}

/// An age and gender model.
pub struct Scgnet {
    spec: Spec,
    card: ModelCard,
    pub(crate) network: Network,
    parameters: Parameters,
}

impl Scgnet {
    /// The architecture name in model files.
    pub const ARCHITECTURE: &str = "scgnet";

    /// An untrained model, for images that show these `views`.
    pub fn new(
        config: ScgnetConfig,
        views: Vec<View>,
        card: ModelCard,
        device: Device,
    ) -> Result<Self, ModelError> {
        Self::build(Spec { config, views, interval: Vec::new() }, card, None, device)
    }

    /// A trained model.
    pub fn from_file(file: ModelFile, device: Device) -> Result<Self, ModelError> {
        Self::build(file.spec(Self::ARCHITECTURE)?, file.card, Some(file.tensors), device)
    }

    /// `scgnet-lite`, trained on the faces of UTKFace and FairFace and on PETA's bodies. Its
    /// weights are for non-commercial research only.
    #[cfg(feature = "builtin")]
    pub fn builtin(device: Device) -> Result<Self, ModelError> {
        let bytes = include_bytes!("../weights/scgnet-lite.safetensors");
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
        let network = |scope: &passant_nn::Scope| Network::new(scope, &spec.config);
        let (network, parameters) = Parameters::build(stored, device, network)?;
        Ok(Self { spec, card, network, parameters })
    }

    /// The architecture.
    pub fn config(&self) -> &ScgnetConfig {
        &self.spec.config
    }

    /// The views that it was trained on.
    pub fn views(&self) -> &[View] {
        &self.spec.views
    }

    /// Predicts for `crops` of one person each, as one batch.
    pub fn predict(&self, crops: &[RgbImage]) -> Vec<Prediction> {
        self.infer(crops).rows().into_iter().map(|row| self.decode(row)).collect()
    }

    /// If `data` has face boxes, expands them to the crops that the pipeline makes for this model.
    /// Without a face margin they stay unchanged.
    pub fn expand_face_regions(&self, data: &mut Dataset) {
        if data.views != [View::Face] || self.config().face_margin == 0.0 {
            return;
        }
        for region in data.samples.iter_mut().filter_map(|sample| sample.region.as_mut()) {
            let expanded = PixelBox::new(self.config().expand_face_box(region.corners()));
            *region = expanded.unwrap_or(*region);
        }
    }

    /// Copies the weights of a model of the same sizes. A head that it lacks, or has of
    /// another kind, stays untrained.
    pub fn load_parent_weights(&mut self, parent: &Self) -> Result<(), ModelError> {
        let (targets, sources) = (self.parameters.tensors(), parent.parameters.tensors());
        let is_head = |name: &str| name.starts_with("age.") || name.starts_with("gender.");
        let has_same_shape = |name: &str| {
            sources.get(name).is_some_and(|source| source.size() == targets[name].size())
        };
        copy_tensors(&targets, &sources, |name| {
            (!is_head(name) || has_same_shape(name)).then_some(name)
        })
    }

    fn decode(&self, output: ArrayView1<f32>) -> Prediction {
        let ScgnetConfig { age, gender, .. } = self.spec.config;
        let years = age.then(|| (output[0] * AGE_SCALE + AGE_CENTRE).clamp(0.0, MAX_AGE_YEARS));
        Prediction {
            years,
            interval: years.and_then(|years| {
                interval::compute_interval(&self.spec.interval, years, get_spread(output))
            }),
            female: gender.then(|| passant_nn::sigmoid(output[1])),
        }
    }
}

fn get_spread(output: ArrayView1<f32>) -> f32 {
    output.get(2).copied().unwrap_or(1.0)
}

impl Model for Scgnet {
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

    /// The outputs are the normalised age and the logit of female; then, for a distribution, the
    /// years between its outer deciles and a logit for each year.
    fn forward(&self, images: &Tensor, mode: Mode) -> Tensor {
        self.network.forward(images, mode, &mut |_, _, _, _| {})
    }

    /// The age in years and the probability of female, for the heads that exist.
    fn results(&self, outputs: &Tensor) -> Tensor {
        let ScgnetConfig { age, gender, .. } = self.spec.config;
        let years = outputs.narrow(1, 0, 1) * f64::from(AGE_SCALE) + f64::from(AGE_CENTRE);
        let years = age.then(|| years.clamp(0.0, f64::from(MAX_AGE_YEARS)));
        let female = gender.then(|| outputs.narrow(1, 1, 1).sigmoid());
        Tensor::cat(&years.into_iter().chain(female).collect::<Vec<_>>(), 1)
    }

    fn result_names(&self) -> Vec<String> {
        let ScgnetConfig { age, gender, .. } = self.spec.config;
        [age.then(|| "years".into()), gender.then(|| "female".into())]
            .into_iter()
            .flatten()
            .collect()
    }

    fn labels(&self, data: &Dataset) -> Result<Array2<f32>, ModelError> {
        let ScgnetConfig { age, gender, .. } = self.spec.config;
        let message =
            format!("{} has no labels for what {} estimates", data.name(), self.card.name);
        require(data.task == Task::AgeGender, &message)?;
        let labels = data.labels(&[age.then_some(0), age.then_some(1), gender.then_some(2)]);
        require(labels.iter().any(|label| !label.is_nan()), message)?;
        Ok(labels)
    }

    fn loss(&self, labels: ArrayView2<f32>, label_smoothing: f64) -> Loss {
        loss::build_label_loss(labels, label_smoothing, self.parameters.device())
    }

    /// The results and, for a distribution head, the probability of each year.
    fn compute_soft_targets(&self, outputs: &Tensor) -> Tensor {
        let probabilities = self
            .config()
            .has_distribution()
            .then(|| distribution::select_year_columns(outputs).softmax(1, None));
        Tensor::cat(
            &[self.results(outputs)].into_iter().chain(probabilities).collect::<Vec<_>>(),
            1,
        )
    }

    fn get_soft_target_names(&self) -> Vec<String> {
        let years = (0..distribution::YEAR_COUNT).filter(|_| self.config().has_distribution());
        self.result_names().into_iter().chain(years.map(|year| format!("year {year}"))).collect()
    }

    fn build_distillation_loss(&self) -> Option<Loss> {
        Some(loss::build_distillation_loss(self.config()))
    }

    fn calibrate(&mut self, outputs: ArrayView2<f32>, labels: ArrayView2<f32>) {
        let exact = outputs.rows().into_iter().zip(labels.rows()).filter(|(_, l)| l[0] == l[1]);
        let pairs = exact.filter_map(|(output, label)| {
            let years = self.decode(output).years?;
            Some((years, (label[0] - years) / get_spread(output)))
        });
        self.spec.interval = interval::fit_knots(pairs.collect());
    }

    fn answers(&self, outputs: ArrayView2<f32>, data: &Dataset) -> Result<Answers, ModelError> {
        let answer = |(output, label): (_, ArrayView1<f32>)| {
            let Prediction { years, interval, female } = self.decode(output);
            AgeAnswer {
                true_age: [label[0], label[1]],
                years: years.unwrap_or(f32::NAN),
                interval: interval.unwrap_or([f32::NAN; 2]),
                true_female: label[2],
                female: female.unwrap_or(f32::NAN),
            }
        };
        let samples =
            outputs.rows().into_iter().zip(self.labels(data)?.rows()).map(answer).collect();
        Ok(Answers::AgeGender { samples, bins: data.age_bins.clone() })
    }
}
