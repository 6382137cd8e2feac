//! Cropping the people of a whole photo, and running the models on the crops.

use passant_imaging::{PixelBox, Preprocess, Rgb, RgbImage, paste, resize};
use passant_metrics::Corners;
use passant_nn::Model;

use crate::crop_regions::BodyVisibility;
use crate::describer::was_trained_on;
use crate::evidence::{AgeGenderMeans, PredictionAccumulator, WeightedMean};
use crate::result::thousandths;
use crate::{Crop, Describer, Person, PersonDetection};

/// From this height in pixels, a body has all the detail that the attribute model uses.
const FULL_DETAIL_BODY_HEIGHT: f32 = 256.0;
/// Bounds GPU memory in a crowd.
const MAX_BATCH_SIZE: usize = 64;
/// The mean colour of ImageNet.
const PADDING_COLOUR: Rgb<u8> = Rgb([124, 116, 104]);

/// One person's crops at the input sizes of the models, which take far less memory than the photo.
#[derive(Debug)]
pub struct PersonCrops {
    pub(crate) detection: PersonDetection,
    pub(crate) attributes: Option<(RgbImage, BodyVisibility)>,
    /// For the age model: the face, or else the body if it was trained on bodies.
    pub(crate) age: Option<(RgbImage, Crop)>,
}

impl Describer {
    /// Detects and describes everyone in `photo`, from left to right.
    pub fn describe_photo(&self, photo: &RgbImage) -> Vec<Person> {
        self.describe_person_crops(self.crop_people(photo, &self.detect_people(photo)))
    }

    /// Crops `detections` out of `photo`, which can then be dropped.
    pub(crate) fn crop_upright_people(
        &self,
        photo: &RgbImage,
        detections: &[PersonDetection],
    ) -> Vec<PersonCrops> {
        let size = [photo.width() as f32, photo.height() as f32];
        let crop_person = |detection: &PersonDetection| {
            let detection = detection.clipped(size);
            let body = detection
                .compute_body_region(size)
                .and_then(|(region, visibility)| Some((crop_region(photo, region)?, visibility)));
            let resize_body = |input| {
                let (crop, visibility) = body.as_ref()?;
                Some((resize_and_pad_body(crop, *visibility, input), *visibility))
            };
            let age = self.crop_for_age(photo, &detection, |input| Some(resize_body(input)?.0));
            let attributes =
                self.attributes.as_ref().and_then(|model| resize_body(model.card().preprocess));
            PersonCrops { detection, attributes, age }
        };
        detections.iter().map(crop_person).collect()
    }

    /// The age model's input: the face of `detection` if it is usable, or else `resize_body`'s
    /// result. It is `None` if the model was trained on neither.
    pub(crate) fn crop_for_age(
        &self,
        image: &RgbImage,
        detection: &PersonDetection,
        resize_body: impl FnOnce(Preprocess) -> Option<RgbImage>,
    ) -> Option<(RgbImage, Crop)> {
        let model = self.age_gender.as_ref()?;
        let input = model.card().preprocess;
        let face = detection
            .compute_face_region(model.config())
            .filter(|_| was_trained_on(model, Crop::Face))
            .and_then(|region| crop_region(image, region));
        match face {
            Some(face) => Some((input.resize(&face), Crop::Face)),
            None if was_trained_on(model, Crop::Person) => {
                Some((resize_body(input)?, Crop::Person))
            }
            None => None,
        }
    }

    /// Describes the crops of any number of photos together, in order.
    pub fn describe_person_crops(&self, mut crops: Vec<PersonCrops>) -> Vec<Person> {
        let predictions = self.run_models(&mut crops);
        crops
            .iter()
            .zip(predictions)
            .map(|(person, predictions)| self.build_person(&person.detection, &predictions))
            .collect()
    }

    /// Runs the models, and consumes the images in `crops`.
    pub(crate) fn run_models(&self, crops: &mut [PersonCrops]) -> Vec<PredictionAccumulator> {
        let mut predictions = vec![PredictionAccumulator::default(); crops.len()];
        for (crops, predictions) in
            crops.chunks_mut(MAX_BATCH_SIZE).zip(predictions.chunks_mut(MAX_BATCH_SIZE))
        {
            self.run_attribute_model(crops, predictions);
            self.run_age_model(crops, predictions);
        }
        predictions
    }

    /// A larger and more complete body gets a higher weight.
    fn run_attribute_model(
        &self,
        crops: &mut [PersonCrops],
        predictions: &mut [PredictionAccumulator],
    ) {
        let Some(model) = &self.attributes else { return };
        let (keys, images) = take_images(crops, |person| person.attributes.take());
        for ((index, visibility), prediction) in keys.into_iter().zip(model.predict(&images)) {
            let height = crops[index].detection.body.map_or(0.0, |body| body[3] - body[1]);
            let weight = height.clamp(1.0, FULL_DETAIL_BODY_HEIGHT) * visibility.fraction.powi(2);
            let probabilities = prediction.probabilities.into_iter().zip(&self.schema.parts);
            predictions[index].attributes = probabilities
                .map(|(probability, part)| {
                    let is_visible = part.is_none_or(|part| visibility.is_visible(part));
                    WeightedMean::new(is_visible.then_some(probability), weight)
                })
                .collect();
        }
    }

    fn run_age_model(&self, crops: &mut [PersonCrops], predictions: &mut [PredictionAccumulator]) {
        let Some(model) = &self.age_gender else { return };
        let (keys, images) = take_images(crops, |person| person.age.take());
        for ((index, kind), prediction) in keys.into_iter().zip(model.predict(&images)) {
            let means = match kind {
                Crop::Face => &mut predictions[index].face,
                Crop::Person => &mut predictions[index].body,
            };
            *means = AgeGenderMeans::from(prediction);
        }
    }

    pub(crate) fn build_person(
        &self,
        detection: &PersonDetection,
        predictions: &PredictionAccumulator,
    ) -> Person {
        let round_corners = |corners: Corners| corners.map(|corner| corner.round() as u32);
        let attribute_model = self.attributes.as_deref().map(|model| (model, &self.schema));
        Person {
            body: detection.body.map(round_corners),
            face: detection.face.map(round_corners),
            head: detection.head.map(round_corners),
            score: detection.score.map(thousandths),
            ..predictions.build_person(attribute_model)
        }
    }
}

/// The images that `take` finds in `crops`, each keyed by its index and its metadata.
fn take_images<T>(
    crops: &mut [PersonCrops],
    take: impl Fn(&mut PersonCrops) -> Option<(RgbImage, T)>,
) -> (Vec<(usize, T)>, Vec<RgbImage>) {
    let take_keyed =
        |(index, person)| take(person).map(|(image, metadata)| ((index, metadata), image));
    crops.iter_mut().enumerate().filter_map(take_keyed).unzip()
}

fn crop_region(image: &RgbImage, region: Corners) -> Option<RgbImage> {
    PixelBox::new(region).and_then(|region| region.crop(image)).ok()
}

/// Resizes a body so that its parts lie where a fully visible body's would, and pads the rest.
fn resize_and_pad_body(crop: &RgbImage, visibility: BodyVisibility, input: Preprocess) -> RgbImage {
    let height = (input.height as f32 * visibility.fraction).round() as u32;
    let body = resize(crop, input.width, height.clamp(1, input.height), input.filter);
    let mut canvas = RgbImage::from_pixel(input.width, input.height, PADDING_COLOUR);
    paste(&mut canvas, &body, [0, 0]);
    canvas
}
