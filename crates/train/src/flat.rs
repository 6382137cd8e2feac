//! Flattens many tensors into one, so that a single op processes them all.

use tch::Tensor;

/// The concatenated values of `tensors`, as a 1-d copy.
pub(crate) fn flatten_tensors(tensors: &[Tensor]) -> Tensor {
    Tensor::cat(&tensors.iter().map(|tensor| tensor.detach().reshape(-1)).collect::<Vec<_>>(), 0)
}

/// Views of `flat`, in the shapes of the `templates` that it was flattened from.
pub(crate) fn unflatten_tensors(flat: &Tensor, templates: &[Tensor]) -> Vec<Tensor> {
    let lengths: Vec<_> = templates.iter().map(|tensor| tensor.numel() as i64).collect();
    flat.split_with_sizes(lengths, 0)
        .iter()
        .zip(templates)
        .map(|(chunk, template)| chunk.view_as(template))
        .collect()
}
