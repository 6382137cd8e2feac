//! What SCGNet attends to, and its hot and cold spots (figure 6).

use passant_imaging::{Grid, RgbImage};
use passant_nn::{Mode, Model, normalise, to_grid};
use tch::{Kind, Tensor};

use crate::Scgnet;

/// Maps over one crop.
#[derive(Debug, Default)]
pub struct Explanation {
    /// For each block in turn, the attention that each token receives.
    pub attention: Vec<Grid>,
    /// For each block with SCCA, 1 at hot spots, -1 at cold spots and 0 elsewhere.
    pub spots: Vec<Grid>,
}

impl Scgnet {
    /// The attention and spot maps of a forward pass on `crop`.
    pub fn explain(&self, crop: &RgbImage) -> Explanation {
        let input = self.card().preprocess;
        let images = normalise(&input.resize(crop), &input, self.parameters().device());
        let mut explanation = Explanation::default();
        let _no_grad = tch::no_grad_guard();
        let _ = self.network.forward(
            &images,
            Mode::Eval,
            &mut |block, input_tokens, output_tokens, [_, width]| {
                explanation
                    .attention
                    .push(to_grid(&block.compute_received_attention(input_tokens), width));
                if let Some(spots) = &output_tokens.spots {
                    let to_float = |mask: &Tensor| mask.to_kind(Kind::Float);
                    explanation
                        .spots
                        .push(to_grid(&(to_float(&spots.hot) - to_float(&spots.cold)), width));
                }
            },
        );
        explanation
    }
}
