//! DETR (Carion et al., ECCV 2020) with its published COCO weights, for finding people.

mod transformer;

use passant_imaging::{Filter, PixelBox, Preprocess, Rgb, RgbImage, paste, resize};
use passant_nn::{
    Backbone, BackboneKind, Conv, ConvShape, Hub, Linear, Mode, ModelError, Parameters, Scope,
    Tensors, infer, read_safetensors,
};
use tch::{Device, Tensor};

use crate::nms::apply_nms;
use crate::{Detection, Subject};
use transformer::{Transformer, WIDTH, linear};

const REPOSITORY: &str = "facebook/detr-resnet-50";
const SHA256: &str = "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81";
/// COCO's 91 numbers, and one for "nothing".
const CLASSES: i64 = 92;
const PERSON: i64 = 1;

struct Network {
    backbone: Backbone,
    project: Conv,
    transformer: Transformer,
    classify: Linear,
    detect_people: [Linear; 3],
}

/// A large detector, which tells people in a crowd apart better than the built-in one.
pub struct Detr {
    network: Network,
    parameters: Parameters,
}

impl Detr {
    /// Downloads the weights, 167 MB, unless they are in the hub's cache.
    pub fn pretrained(hub: &Hub, device: Device) -> Result<Self, ModelError> {
        let (mut stored, _) = read_safetensors(&hub.fetch_weights(REPOSITORY, SHA256)?)?;
        stored.retain(|name, _| !name.ends_with("num_batches_tracked"));
        Self::build(Some(stored), device)
    }

    fn build(stored: Option<Tensors>, device: Device) -> Result<Self, ModelError> {
        let (network, parameters) = Parameters::build(stored, device, Network::new)?;
        Ok(Self { network, parameters })
    }

    /// [`Self::candidates`] above a probability of 0.3, with each person once.
    pub fn find(&self, image: &RgbImage, side: u32) -> Vec<Detection> {
        let likely = self.candidates(image, side).into_iter().filter(|(_, score)| *score > 0.3);
        let find = |(region, score): (PixelBox, f32)| Detection {
            subject: Subject::Person,
            corners: region.corners(),
            score,
        };
        apply_nms(likely.map(find).map(Into::into).collect(), 0.7)
            .into_iter()
            .map(Into::into)
            .collect()
    }

    /// The box of each of the 100 queries, with its probability of being a person. The image is
    /// seen with a longer side of `side` pixels.
    pub fn candidates(&self, image: &RgbImage, side: u32) -> Vec<(PixelBox, f32)> {
        let own = [image.width(), image.height()].map(|side| side as f32);
        let scale = side as f32 / own[0].max(own[1]);
        let seen = own.map(|own| ((own * scale) as u32).max(1));
        // On a narrow map DETR cuts people into slivers, so a narrow image gets grey margins.
        let [width, height] = seen.map(|seen| seen.max(side * 5 / 8).max(32));
        let margin = [(width - seen[0]) / 2, (height - seen[1]) / 2];
        let mut canvas = RgbImage::from_pixel(width, height, Rgb([124, 116, 104]));
        paste(&mut canvas, &resize(image, seen[0], seen[1], Filter::Bilinear), margin);
        let pass = |image: &Tensor| self.network.forward(image);
        let rows = infer(&canvas, &Preprocess::imagenet(width, height), &self.parameters, pass);
        let candidate = |row: ndarray::ArrayView1<f32>| {
            let corner = |i: usize| {
                let half = if i < 2 { -0.5 } else { 0.5 };
                let at = (row[i % 2] + half * row[2 + i % 2]) * [width, height][i % 2] as f32;
                ((at - margin[i % 2] as f32) / seen[i % 2] as f32).clamp(0.0, 1.0) * own[i % 2]
            };
            Some((PixelBox::new(std::array::from_fn(corner)).ok()?, row[4]))
        };
        rows.rows().into_iter().filter_map(candidate).collect()
    }
}

impl Network {
    fn new(root: &Scope) -> Self {
        let (model, kind) = (root.at("model"), BackboneKind::ResNet50);
        let shape = ConvShape::new(kind.channels()[3], WIDTH, 1);
        let detect_people =
            |(i, outputs)| linear(&root.at("bbox_predictor.layers").at(i), WIDTH, outputs);
        Self {
            backbone: Backbone::new(&model.at("backbone.conv_encoder.model"), kind, 4),
            project: Conv::new(&model.at("input_projection"), shape),
            transformer: Transformer::new(&model),
            classify: linear(&root.at("class_labels_classifier"), WIDTH, CLASSES),
            detect_people: [(0, WIDTH), (1, WIDTH), (2, 4)].map(detect_people),
        }
    }

    /// From one image to `[100, 5]`: centre and size as fractions, and the person's probability.
    fn forward(&self, image: &Tensor) -> Tensor {
        let map = self.backbone.forward(image, Mode::Eval).pop().expect("it has stages");
        let tokens = self.transformer.forward(&self.project.forward(&map));
        let [first, second, last] = &self.detect_people;
        let boxes = last.forward(&second.forward(&first.forward(&tokens).relu()).relu()).sigmoid();
        let person = self.classify.forward(&tokens).softmax(-1, None).narrow(2, PERSON, 1);
        Tensor::cat(&[boxes, person], 2).get(0)
    }
}
