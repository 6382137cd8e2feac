//! The architecture as data.

use passant_nn::{BackboneKind, ModelError, require};
use serde::{Deserialize, Serialize};

/// The layers that map pixels to the first grid of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stem {
    /// Three strided convolutions, trained from scratch: a token for 8 x 8 pixels.
    Patches,
    /// MobileNetV3's first five stages, which can be pretrained: a token for 16 x 16 pixels.
    MobileNetV3,
    /// Ten layers of SigLIP's encoder, which can be pretrained: a token for 16 x 16 pixels. It is
    /// large and slow, and meant for teachers.
    Siglip,
    /// The same layers of SigLIP 2's encoder.
    Siglip2,
}

impl Stem {
    /// The backbone whose first stages form this stem.
    pub fn backbone(self) -> Option<BackboneKind> {
        match self {
            Self::Patches => None,
            Self::MobileNetV3 => Some(BackboneKind::MobileNetV3),
            Self::Siglip => Some(BackboneKind::Siglip),
            Self::Siglip2 => Some(BackboneKind::Siglip2),
        }
    }
}

/// The layer that halves the grid between stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Downsample {
    /// The paper's module.
    Lfgf,
    /// A 2x2 convolution.
    Conv2,
    /// 3x3 average pooling.
    Pool3,
    /// 7x7 average pooling.
    Pool7,
}

/// The output of the age head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgeHead {
    /// One number, learnt by the paper's weighted squared error.
    #[default]
    Number,
    /// A probability for each year, so that each image has an interval of its own width.
    Distribution,
}

/// SCGNet's sizes and ablation switches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScgnetConfig {
    /// See [`Stem`].
    pub stem: Stem,
    /// The channels of each stage.
    pub widths: Vec<i64>,
    /// The blocks of each stage.
    pub depths: Vec<usize>,
    /// The channels of one attention head.
    pub head_width: i64,
    /// The feed-forward layer's width, in multiples of the stage's.
    pub expansion: i64,
    /// Without it, CSC is a linear layer.
    pub csc: bool,
    /// LFGF or one of its replacements.
    pub downsample: Downsample,
    /// How many of the last stage's last blocks have SCCA; 0 switches it off.
    pub scca_blocks: usize,
    /// The weight of the score difference in equation 15.
    pub eta: f64,
    /// Whether there is an age head.
    pub age: bool,
    /// The kind of age head.
    #[serde(default)]
    pub age_head: AgeHead,
    /// Whether there is a gender head.
    pub gender: bool,
    /// The context on each side of a face crop, as a fraction of the face box's longer side.
    // Omitted at 0, so that the specs of earlier files keep their hash.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub face_margin: f64,
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

impl ScgnetConfig {
    /// The paper's network, sized like VOLO-D1.
    pub fn paper() -> Self {
        Self {
            stem: Stem::Patches,
            widths: vec![192, 384, 576],
            depths: vec![4, 4, 4],
            head_width: 32,
            expansion: 4,
            csc: true,
            downsample: Downsample::Lfgf,
            scca_blocks: 2,
            eta: 0.3,
            age: true,
            age_head: AgeHead::Number,
            gender: true,
            face_margin: 0.0,
        }
    }

    /// The same modules on a pretrained convolutional stem.
    pub fn lite() -> Self {
        Self {
            stem: Stem::MobileNetV3,
            widths: vec![112, 192],
            depths: vec![1, 3],
            head_width: 16,
            expansion: 3,
            ..Self::paper()
        }
    }

    /// The square to crop for the face box `[x0, y0, x1, y1]`, with [`Self::face_margin`]. It may
    /// extend past the image.
    pub fn expand_face_box(&self, [x0, y0, x1, y1]: [f32; 4]) -> [f32; 4] {
        let (x, y) = (x0.midpoint(x1), y0.midpoint(y1));
        let half_side = (0.5 + self.face_margin as f32) * (x1 - x0).max(y1 - y0);
        [x - half_side, y - half_side, x + half_side, y + half_side]
    }

    pub(crate) fn has_distribution(&self) -> bool {
        self.age && self.age_head == AgeHead::Distribution
    }

    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let stage_count = self.widths.len();
        let message = "`widths` and `depths` must each list the same 1 to 6 stages";
        require(stage_count == self.depths.len() && (1..=6).contains(&stage_count), message)?;
        require(self.depths.iter().all(|d| (1..=64).contains(d)), "`depths` must be from 1 to 64")?;
        let is_valid_width =
            |w: &i64| (4..=2048).contains(w) && w % 4 == 0 && w % self.head_width == 0;
        let message = "`widths` must be multiples of 4 and of `head_width`, up to 2048";
        require(self.head_width > 0 && self.widths.iter().all(is_valid_width), message)?;
        require((1..=8).contains(&self.expansion), "`expansion` must be from 1 to 8")?;
        let message = "`scca_blocks` must not exceed the depth of the last stage";
        require(self.scca_blocks <= self.depths[stage_count - 1], message)?;
        require((0.0..=100.0).contains(&self.eta), "`eta` must be from 0 to 100")?;
        require((0.0..=1.0).contains(&self.face_margin), "`face_margin` must be from 0 to 1")?;
        require(self.age || self.gender, "`age` and `gender` cannot both be off")
    }
}
