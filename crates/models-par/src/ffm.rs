//! The feature fusion module (section 2.3, equations 1 to 4).

use passant_nn::{Activation, ConvNorm, ConvShape, Fusion, Mode, Scope};
use tch::Tensor;

#[derive(Debug)]
pub(crate) struct Ffm {
    bypass: ConvNorm,
    extract: ConvNorm,
    fuse: ConvNorm,
}

impl Ffm {
    pub fn new(scope: &Scope, width: i64) -> Self {
        let shape = ConvShape::new(width, width, 3);
        let block = |name| ConvNorm::new(&scope.at(name), shape, Activation::Relu);
        Self { bypass: block("keep"), extract: block("extract"), fuse: block("fuse") }
    }

    /// Fuses `shallow`, `[batch, width, h, w]`, with the next deeper level, which may be smaller,
    /// into `[batch, 2 * width, h, w]`.
    pub fn forward(&self, shallow: &Tensor, deep: &Tensor, mode: Mode) -> Tensor {
        let gate = (shallow + deep.upsample_nearest2d(&shallow.size()[2..], None, None)).sigmoid_();
        let gated = Fusion { multiplier: Some(&gate), ..Fusion::default() };
        let fused = self.fuse.forward(&self.extract.forward_fused(&[shallow], gated, mode), mode);
        Tensor::cat(&[self.bypass.forward(shallow, mode), fused], 1)
    }
}
