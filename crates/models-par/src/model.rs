//! RMFA with its attributes and card: the unit of training, storage and inference.

use ndarray::{Array2, ArrayView2};
use passant_datasets::Dataset;
use passant_imaging::RgbImage;
use passant_metrics::{Answers, AttributeAnswers};
use passant_nn::{
    Loss, Mode, Model, ModelCard, ModelError, ModelFile, Parameters, Tensors, copy_tensors,
    require, sigmoid, to_array, to_tensor,
};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::attribute::{AttributeDecoder, ColumnMapping, logit};
use crate::loss::{
    build_weighted_cross_entropy, compute_distillation_loss, compute_positive_rates,
};
use crate::network::{HEADS_PREFIX, Network};
use crate::{Attribute, Prediction, RmfaConfig, ThresholdSet, thresholds};

const MAX_ATTRIBUTES: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    config: RmfaConfig,
    attributes: Vec<Attribute>,
    /// One for each attribute. Without it, the attributes' own thresholds serve as both sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    balanced_thresholds: Option<Vec<f32>>,
}

/// An attribute model.
pub struct Rmfa {
    spec: Spec,
    card: ModelCard,
    pub(crate) network: Network,
    parameters: Parameters,
    threshold_set: ThresholdSet,
}

impl Rmfa {
    /// The architecture name in model files.
    pub const ARCHITECTURE: &str = "rmfa";

    /// An untrained model.
    pub fn new(
        config: RmfaConfig,
        attributes: Vec<Attribute>,
        card: ModelCard,
        device: Device,
    ) -> Result<Self, ModelError> {
        Self::build(Spec { config, attributes, balanced_thresholds: None }, card, None, device)
    }

    /// A trained model.
    pub fn from_file(file: ModelFile, device: Device) -> Result<Self, ModelError> {
        Self::build(file.spec(Self::ARCHITECTURE)?, file.card, Some(file.tensors), device)
    }

    /// `rmfa-lite`, trained on PETA. Its weights are for non-commercial research only.
    #[cfg(feature = "builtin")]
    pub fn builtin(device: Device) -> Result<Self, ModelError> {
        let bytes = include_bytes!("../weights/rmfa-lite.safetensors");
        Self::from_file(ModelFile::from_bytes(bytes)?, device)
    }

    fn build(
        spec: Spec,
        card: ModelCard,
        stored: Option<Tensors>,
        device: Device,
    ) -> Result<Self, ModelError> {
        let Spec { config, attributes, balanced_thresholds } = &spec;
        config.check()?;
        card.check()?;
        let message = format!(
            "a model must have from 1 to {MAX_ATTRIBUTES} attributes, got {}",
            attributes.len()
        );
        require((1..=MAX_ATTRIBUTES).contains(&attributes.len()), message)?;
        let mut names = std::collections::HashSet::new();
        for Attribute { name, threshold, .. } in attributes {
            require(names.insert(name), format!("the attribute `{name}` appears twice"))?;
            require(
                (0.0..=1.0).contains(threshold),
                format!("`{name}` needs a threshold from 0 to 1, got {threshold}"),
            )?;
        }
        if let Some(thresholds) = balanced_thresholds {
            let in_range = thresholds.iter().all(|threshold| (0.0..=1.0).contains(threshold));
            require(
                in_range && thresholds.len() == attributes.len(),
                format!("`balanced_thresholds` must be {} values from 0 to 1", attributes.len()),
            )?;
        }
        let network =
            |scope: &passant_nn::Scope| Network::new(scope, config, attributes.len() as i64);
        let (network, parameters) = Parameters::build(stored, device, network)?;
        Ok(Self { spec, card, network, parameters, threshold_set: ThresholdSet::default() })
    }

    /// The architecture.
    pub fn config(&self) -> &RmfaConfig {
        &self.spec.config
    }

    /// The outputs, in order.
    pub fn attributes(&self) -> &[Attribute] {
        &self.spec.attributes
    }

    /// Selects the thresholds of all later decisions. The choice is not stored in the model file.
    pub fn select_thresholds(&mut self, set: ThresholdSet) {
        self.threshold_set = set;
    }

    /// Whether it has two threshold sets. Otherwise its one set is used under either name.
    pub fn has_threshold_sets(&self) -> bool {
        self.spec.balanced_thresholds.is_some()
    }

    /// The threshold of each attribute in `set`.
    pub fn get_thresholds(&self, set: ThresholdSet) -> Vec<f32> {
        match (set, &self.spec.balanced_thresholds) {
            (ThresholdSet::Balanced, Some(thresholds)) => thresholds.clone(),
            _ => self.attributes().iter().map(|attribute| attribute.threshold).collect(),
        }
    }

    fn build_decoder(&self) -> AttributeDecoder {
        AttributeDecoder::new(self.attributes(), &self.get_thresholds(self.threshold_set))
    }

    /// Predicts for `crops` of one person each, as one batch.
    pub fn predict(&self, crops: &[RgbImage]) -> Vec<Prediction> {
        let decoder = self.build_decoder();
        self.vote(self.infer(crops).view())
            .rows()
            .into_iter()
            .map(|row| decoder.predict(row))
            .collect()
    }

    /// How far each of `probabilities` is above its attribute's threshold, in logits.
    pub fn compute_margins(&self, probabilities: &[f32]) -> Vec<f32> {
        probabilities
            .iter()
            .zip(self.get_thresholds(self.threshold_set))
            .map(|(&probability, threshold)| logit(probability) - logit(threshold))
            .collect()
    }

    /// The decisions for `probabilities` that have been averaged or masked. NaN is never present.
    pub fn decide(&self, probabilities: &[f32]) -> Vec<bool> {
        let logits: ndarray::Array1<_> =
            probabilities.iter().map(|&p| logit(p).max(f32::MIN)).collect();
        let present = self.build_decoder().decide_row(logits.view());
        present
            .into_iter()
            .zip(probabilities)
            .map(|(is_present, p)| is_present && !p.is_nan())
            .collect()
    }

    /// Initialises each head's bias to the log odds of its attribute in `data`, so that a short run
    /// need not learn the base rates first.
    pub fn init_head_biases(&mut self, data: &Dataset) -> Result<(), ModelError> {
        let log_odds: Vec<_> =
            compute_positive_rates(self.labels(data)?.view()).into_iter().map(logit).collect();
        for (name, mut tensor) in self.parameters.tensors() {
            if name.starts_with(HEADS_PREFIX) && name.ends_with("bias") {
                tensor.copy_(&Tensor::from_slice(&log_odds));
            }
        }
        Ok(())
    }

    /// Copies from `parent`, a model of the same sizes, the weights that all attributes share,
    /// and the heads and thresholds of the attributes that both have.
    pub fn load_parent_weights(&mut self, parent: &Self) -> Result<(), ModelError> {
        let parent_tensors = parent.parameters.tensors();
        copy_tensors(&self.parameters.tensors(), &parent_tensors, |name| {
            (!name.starts_with(HEADS_PREFIX)).then_some(name)
        })?;
        let is_same_attribute = |a: &Attribute, b: &Attribute| {
            a.names().any(|x| b.names().any(|y| x.eq_ignore_ascii_case(y)))
        };
        let rows = self
            .attributes()
            .iter()
            .map(|a| parent.attributes().iter().position(|b| is_same_attribute(a, b)));
        let rows: Vec<_> = rows
            .enumerate()
            .filter_map(|(target_row, source_row)| Some((target_row as i64, source_row? as i64)))
            .collect();
        for (name, tensor) in
            self.parameters.tensors().iter().filter(|(name, _)| name.starts_with(HEADS_PREFIX))
        {
            let source =
                parent_tensors.get(name).ok_or_else(|| ModelError::MissingTensor(name.clone()))?;
            rows.iter().for_each(|&(target_row, source_row)| {
                tensor.get(target_row).copy_(&source.get(source_row))
            });
        }
        let [mut balanced, parent_balanced] =
            [&*self, parent].map(|model| model.get_thresholds(ThresholdSet::Balanced));
        for (target_row, source_row) in rows
            .into_iter()
            .map(|(target_row, source_row)| (target_row as usize, source_row as usize))
        {
            self.spec.attributes[target_row].threshold = parent.attributes()[source_row].threshold;
            balanced[target_row] = parent_balanced[source_row];
        }
        self.spec.balanced_thresholds = parent.has_threshold_sets().then_some(balanced);
        Ok(())
    }

    /// Pairs `probabilities` and `present`, both `[samples, attributes]`, with the labels of `data`.
    /// It covers the attributes that the model shares with the data's benchmark, in the data's
    /// polarity: against a `Female` column, `male` is complemented.
    pub fn build_answers(
        &self,
        probabilities: ArrayView2<f32>,
        present: ArrayView2<bool>,
        data: &Dataset,
    ) -> Result<Answers, ModelError> {
        let mut mappings = self.map_columns(data)?;
        if mappings.iter().any(|mapping| data.columns[mapping.column].benchmark) {
            mappings.retain(|mapping| data.columns[mapping.column].benchmark);
        }
        let get_name = |mapping: &ColumnMapping| match mapping.is_opposite {
            true => data.columns[mapping.column].name.clone(),
            false => self.attributes()[mapping.attribute].name.clone(),
        };
        let shape = (probabilities.nrows(), mappings.len());
        let probability = Array2::from_shape_fn(shape, |(row, i)| {
            mappings[i].apply_polarity(probabilities[[row, mappings[i].attribute]])
        });
        let decided = Array2::from_shape_fn(shape, |(row, i)| {
            let is_present = present[[row, mappings[i].attribute]] != mappings[i].is_opposite;
            is_present && !probability[[row, i]].is_nan()
        });
        Ok(Answers::Attributes(AttributeAnswers {
            names: mappings.iter().map(get_name).collect(),
            truth: data
                .labels(&Vec::from_iter(mappings.iter().map(|mapping| Some(mapping.column)))),
            probability,
            decided,
        }))
    }

    fn map_columns(&self, data: &Dataset) -> Result<Vec<ColumnMapping>, ModelError> {
        let mappings = ColumnMapping::find_all(self.attributes(), data);
        let message =
            format!("{} has no column for any attribute of {}", data.name(), self.card.name);
        require(!mappings.is_empty(), message).map(|()| mappings)
    }

    /// From `[samples, branches * attributes]` to `[samples, attributes]`.
    fn vote(&self, outputs: ArrayView2<f32>) -> Array2<f32> {
        if outputs.is_empty() {
            return Array2::zeros((0, self.attributes().len()));
        }
        to_array(&self.vote_on_tensor(&to_tensor(outputs, Device::Cpu)))
    }

    fn vote_on_tensor(&self, outputs: &Tensor) -> Tensor {
        self.config().voting.apply(&outputs.unflatten(1, [-1, self.attributes().len() as i64]))
    }
}

impl Model for Rmfa {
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

    /// The outputs are each branch's logits in turn.
    fn forward(&self, images: &Tensor, mode: Mode) -> Tensor {
        self.network.forward(images, mode).flatten(1, 2)
    }

    /// The probability of each attribute.
    fn results(&self, outputs: &Tensor) -> Tensor {
        self.vote_on_tensor(outputs).sigmoid()
    }

    fn result_names(&self) -> Vec<String> {
        self.attributes().iter().map(|attribute| attribute.name.clone()).collect()
    }

    fn labels(&self, data: &Dataset) -> Result<Array2<f32>, ModelError> {
        let mut labels = Array2::from_elem((data.samples.len(), self.attributes().len()), f32::NAN);
        for mapping in self.map_columns(data)? {
            for (label, sample) in
                labels.column_mut(mapping.attribute).into_iter().zip(&data.samples)
            {
                *label = mapping.apply_polarity(sample.labels[mapping.column]);
            }
        }
        Ok(labels)
    }

    fn loss(&self, labels: ArrayView2<f32>, label_smoothing: f64) -> Loss {
        build_weighted_cross_entropy(
            &compute_positive_rates(labels),
            label_smoothing,
            self.parameters.device(),
        )
    }

    fn build_distillation_loss(&self) -> Option<Loss> {
        Some(Box::new(compute_distillation_loss))
    }

    fn calibrate(&mut self, outputs: ArrayView2<f32>, labels: ArrayView2<f32>) {
        let logits = self.vote(outputs);
        if let Some([f1, balanced]) =
            thresholds::tune_thresholds(self.attributes(), logits.view(), labels)
        {
            for (attribute, threshold) in self.spec.attributes.iter_mut().zip(f1) {
                attribute.threshold = threshold;
            }
            self.spec.balanced_thresholds = Some(balanced);
        }
    }

    fn answers(&self, outputs: ArrayView2<f32>, data: &Dataset) -> Result<Answers, ModelError> {
        let logits = self.vote(outputs);
        let present = thresholds::decide_all(&self.build_decoder(), logits.view());
        self.build_answers(logits.mapv(sigmoid).view(), present.view(), data)
    }
}
