//! Class activation maps for attributes.

use passant_imaging::{Grid, RgbImage};
use passant_nn::{Mode, Model, normalise, to_grid};
use tch::Tensor;

use crate::Rmfa;

impl Rmfa {
    /// For each of the `attributes`, by index, how much each position in `crop` adds to its logit.
    ///
    /// This is Grad-CAM on the map that each branch classifies, summed over the branches as they
    /// vote. Panics if an index is out of range.
    pub fn explain(&self, crop: &RgbImage, attributes: &[usize]) -> Vec<Grid> {
        let input = self.card().preprocess;
        let images = normalise(&input.resize(crop), &input, self.parameters().device());
        let maps = tch::no_grad(|| self.network.forward_features(&images, Mode::Eval));
        let maps: Vec<_> = maps.iter().map(|map| map.set_requires_grad(true)).collect();
        let logits = tch::with_grad(|| {
            self.config()
                .voting
                .apply(&self.network.forward_heads(&maps, Mode::Eval))
                .get(0)
                .unbind(0)
        });
        let output_size = &maps[0].size()[2..];
        let compute_map = |&attribute: &usize| {
            let gradients = Tensor::run_backward(&[&logits[attribute]], &maps, true, false);
            let contributions = maps.iter().zip(gradients).map(|(map, gradient)| {
                // The heads average over positions, so each gradient is divided by its map's area.
                let contribution = (map.detach() * gradient).sum_dim_intlist(1, true, None);
                (&contribution * contribution.numel() as i64).upsample_bilinear2d(
                    output_size,
                    false,
                    None,
                    None,
                )
            });
            to_grid(&contributions.sum::<Tensor>(), output_size[1])
        };
        attributes.iter().map(compute_map).collect()
    }
}
