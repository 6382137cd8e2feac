//! The set of models that describes people, and its API for images that are already crops.

use passant_datasets::Task;
use passant_detect::{Detector, Detr};
use passant_imaging::{Preprocess, RgbImage};
use passant_models_agegender::{Scgnet, View};
use passant_models_par::Rmfa;
use passant_nn::Model;

use crate::crop_regions::BodyVisibility;
use crate::vocabulary::AttributeSchema;
use crate::{AnyModel, Person, PersonCrops, PersonDetection};

/// What an image is a crop of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crop {
    /// One whole person, head to feet.
    Person,
    /// One face, about eyebrows to chin.
    Face,
}

impl Crop {
    /// The task of the built-in model that takes such crops.
    pub fn task(self) -> Task {
        match self {
            Self::Person => Task::Par,
            Self::Face => Task::AgeGender,
        }
    }
}

impl AnyModel {
    /// Whether this model was trained on such crops.
    pub fn takes(&self, crop: Crop) -> bool {
        match self {
            Self::Attributes(_) => crop == Crop::Person,
            Self::AgeGender(model) => was_trained_on(model, crop),
            Self::Detector(_) => false,
        }
    }
}

pub(crate) fn was_trained_on(model: &Scgnet, crop: Crop) -> bool {
    model.views().iter().any(|&view| (view == View::Face) == (crop == Crop::Face))
}

/// At most one model for each task. Threads can share it.
#[derive(Default)]
pub struct Describer {
    pub(crate) attributes: Option<Box<Rmfa>>,
    pub(crate) schema: AttributeSchema,
    pub(crate) age_gender: Option<Box<Scgnet>>,
    pub(crate) detector: Option<Box<Detector>>,
    pub(crate) detr: Option<Box<Detr>>,
    pub(crate) detection_options: crate::DetectionOptions,
}

/// Resizes crops for one [`Describer`], on any thread.
#[derive(Clone, Copy)]
pub struct Preparer<'a> {
    describer: &'a Describer,
    crop: Crop,
    is_attributes_only: bool,
}

/// A crop at the input size of each model that will receive it.
#[derive(Debug)]
pub struct Prepared {
    size: (u32, u32),
    crops: PersonCrops,
}

impl Preparer<'_> {
    /// Passes a person crop to the attribute model only, which is faster.
    pub fn attributes_only(self) -> Self {
        Self { is_attributes_only: true, ..self }
    }

    /// Resizes `image`, which can then be dropped. In a person crop, the detector searches for the
    /// face, and the age model receives that instead of the body.
    pub fn prepare(&self, image: &RgbImage) -> Prepared {
        let Describer { attributes, age_gender, .. } = self.describer;
        let bounds = Some([0.0, 0.0, image.width() as f32, image.height() as f32]);
        let face_model = age_gender.as_ref().filter(|model| was_trained_on(model, Crop::Face));
        let mut crops =
            PersonCrops { detection: PersonDetection::default(), attributes: None, age: None };
        if self.crop == Crop::Face {
            crops.detection.face = bounds;
            crops.age = face_model.map(|model| (model.card().preprocess.resize(image), Crop::Face));
        } else {
            crops.detection.body = bounds;
            crops.attributes = attributes
                .as_ref()
                .map(|model| (model.card().preprocess.resize(image), BodyVisibility::FULL));
            if !self.is_attributes_only {
                if face_model.is_some() {
                    crops.detection.face = self.describer.detect_face_in_crop(image);
                }
                let resize_body = |input: Preprocess| Some(input.resize(image));
                crops.age = self.describer.crop_for_age(image, &crops.detection, resize_body);
            }
        }
        Prepared { size: image.dimensions(), crops }
    }
}

impl Prepared {
    /// The width and height of the original image.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }
}

impl Describer {
    /// `rmfa-lite`, `scgnet-lite` and `detector-lite`. Nothing is downloaded.
    #[cfg(feature = "builtin")]
    pub fn builtin(device: tch::Device) -> Result<Self, passant_nn::ModelError> {
        Ok(Self::default()
            .with(Rmfa::builtin(device)?.into())
            .with(Scgnet::builtin(device)?.into())
            .with(Detector::builtin(device)?.into()))
    }

    /// Replaces the model of `model`'s task.
    pub fn with(mut self, model: AnyModel) -> Self {
        match model {
            AnyModel::Attributes(model) => {
                self.schema = AttributeSchema::new(model.attributes());
                self.attributes = Some(model);
            }
            AnyModel::AgeGender(model) => self.age_gender = Some(model),
            AnyModel::Detector(model) => self.detector = Some(model),
        }
        self
    }

    /// Selects the thresholds at which an attribute is present, for the current attribute model.
    pub fn with_thresholds(mut self, set: passant_models_par::ThresholdSet) -> Self {
        if let Some(model) = &mut self.attributes {
            model.select_thresholds(set);
        }
        self
    }

    /// Uses DETR to detect bodies. The detector still detects the faces.
    pub fn with_detr(self, detr: Detr) -> Self {
        Self { detr: Some(Box::new(detr)), ..self }
    }

    /// The attributes that a person crop gets, in order.
    pub fn attribute_names(&self) -> Vec<&str> {
        self.attributes
            .iter()
            .flat_map(|model| model.attributes())
            .map(|a| a.name.as_str())
            .collect()
    }

    /// Describes the one person in each of `images`.
    pub fn describe(&self, crop: Crop, images: &[RgbImage]) -> Vec<Person> {
        let preparer = self.preparer(crop);
        // Larger batches are no faster on a CPU, and need more memory.
        let batches = images
            .chunks(16)
            .map(|batch| batch.iter().map(|image| preparer.prepare(image)).collect());
        batches.flat_map(|batch| self.describe_prepared(batch)).collect()
    }

    /// For callers that decode on other threads.
    pub fn preparer(&self, crop: Crop) -> Preparer<'_> {
        Preparer { describer: self, crop, is_attributes_only: false }
    }

    /// Describes one batch of crops from this describer's [`Preparer`]s.
    pub fn describe_prepared(&self, crops: Vec<Prepared>) -> Vec<Person> {
        self.describe_person_crops(crops.into_iter().map(|crop| crop.crops).collect())
    }
}
