//! Mixup and CutMix of image pairs, which a teacher then labels (Beyer et al., 2022).

use tch::{Kind, Tensor};

/// Mixes each image in the first `fraction` of a shuffled batch with the next image. Half are
/// blended (mixup), and half take the next image's rows above a random height (CutMix). Their
/// labels become NaN.
pub(crate) fn mix_images(images: &Tensor, labels: &Tensor, fraction: f64) -> (Tensor, Tensor) {
    let (batch_size, _, height, _) = images.size4().expect("a batch of images");
    let (mixed_count, options) =
        ((batch_size as f64 * fraction) as i64, (Kind::Float, images.device()));
    if mixed_count == 0 {
        return (images.shallow_clone(), labels.shallow_clone());
    }
    let indices = Tensor::arange(batch_size, options).view([-1, 1, 1, 1]);
    let (is_mixed, ratios) = (indices.lt(mixed_count), indices.rand_like());
    let rows = (Tensor::arange(height, options).view([-1, 1]) + 0.5) / height;
    let cutmix_masks = rows.lt_tensor(&ratios).to_kind(Kind::Float);
    let weights = cutmix_masks.where_self(&indices.lt(mixed_count / 2), &ratios) * &is_mixed;
    let next_images = images.permute([0, 2, 3, 1]).roll(-1, 0).permute([0, 3, 1, 2]);
    (
        images.lerp_tensor(&next_images, &weights),
        labels.masked_fill(&is_mixed.view([-1, 1]), f64::NAN),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mixed_images_change_and_lose_their_labels() {
        let labels = Tensor::arange(40, tch::kind::FLOAT_CPU).view([-1, 1]);
        let images = labels.view([-1, 1, 1, 1]).expand([-1, 3, 64, 2], false);
        let (mixed, mixed_labels) = mix_images(&images, &labels, 0.5);
        let difference = mixed - images;
        assert!(mixed_labels.narrow(0, 0, 20).isnan().all().int64_value(&[]) == 1);
        assert!(mixed_labels.narrow(0, 20, 20).equal(&labels.narrow(0, 20, 20)));
        let [cutmix, mixup, unmixed] =
            [(0, 10), (10, 10), (20, 20)].map(|(start, count)| difference.narrow(0, start, count));
        let mean = |part: &Tensor| part.abs().mean(None).double_value(&[]);
        assert!(cutmix.equal(&cutmix.round()) && (0.05..0.95).contains(&mean(&cutmix)));
        assert!(
            mean(&(&mixup - mixup.narrow(2, 0, 1))) == 0.0 && (0.05..0.95).contains(&mean(&mixup))
        );
        assert_eq!(mean(&unmixed), 0.0);
    }
}
