//! Multi-head scaled dot-product attention.

use tch::Tensor;

use crate::engine::Engine;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::{self, dispatch};
use crate::masked::{check_live_mask, find_true_indices, flatten_mask};
use crate::validation::{Argument, OpError};

/// Computes the attention of `queries`, `[batch, n, width]`, over `keys` and `values`,
/// `[batch, m, width]`, with `head_width` channels per head. Keys that are false in `live`,
/// `[batch, m]`, are masked out. The result is `[batch, n, width]`.
///
/// ```
/// use tch::Tensor;
///
/// let keys = Tensor::from_slice(&[0f32, 0.]).view([1, 2, 1]);
/// let values = Tensor::from_slice(&[2f32, 4.]).view([1, 2, 1]);
/// assert_eq!(passant_ops::multi_head_attention(&keys, &keys, &values, 1, None)?.double_value(&[0, 0, 0]), 3.0);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn multi_head_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    head_width: i64,
    live: Option<&Tensor>,
) -> Result<Tensor, OpError> {
    let [batch, query_count, width] =
        Argument("queries", queries).check_float_dims("[batch, n, width]")?;
    let [_, key_count, _] = Argument("keys", keys).check_float_dims("[batch, m, width]")?;
    for argument in [Argument("keys", keys), Argument("values", values)] {
        argument.check_shape(&[batch, key_count, width])?.check_same_device(queries)?;
    }
    check_live_mask(live, keys)?;
    if head_width < 1 || width % head_width != 0 {
        return Err(OpError::Value { argument: "head_width", expected: "a divisor of the width" });
    }
    if let Some(engine) = Engine::select([queries, keys, values]) {
        let matrices = [queries, keys, values].map(TensorMatrix::from_last_dim);
        let (views, key_count) = (matrices.each_ref().map(TensorMatrix::view), key_count as usize);
        let live = flatten_mask(live, batch as usize * key_count);
        return Ok(TensorMatrix::create_tensor(&[batch, query_count, width], 2, |out| {
            kernels::for_each_image(out, query_count as usize, |index, out| {
                let image_qkv =
                    views.map(|view| view.get_row_chunk(index, view.row_count() / batch as usize));
                let live = find_true_indices(&live[index * key_count..][..key_count]);
                dispatch!(engine.instructions, s => kernels::attention::compute_attention(s, image_qkv, &live, (head_width as usize, engine.use_int16), out));
            });
        }));
    }
    let split_heads = |tokens: &Tensor| tokens.unflatten(2, [-1, head_width]).transpose(1, 2);
    let mask = live.map(|live| live.unsqueeze(1).unsqueeze(1));
    let (queries, keys, values) = (split_heads(queries), split_heads(keys), split_heads(values));
    let output = Tensor::f_scaled_dot_product_attention(
        &queries, &keys, &values, mask, 0.0, false, None, false,
    )?;
    Ok(output.transpose(1, 2).flatten(2, 3))
}
