//! Strip pooling (Hou et al., CVPR 2020).

use tch::Tensor;

use crate::engine::Engine;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::{self, dispatch};
use crate::validation::{Argument, OpError};

const LAYOUT: &str = "[batch, channels, height, width]";

/// The means of a feature map along each axis. `&rows + &columns` broadcasts back to its shape.
#[derive(Debug)]
pub struct Strips {
    /// The mean of each row: `[batch, channels, height, 1]`.
    pub rows: Tensor,
    /// The mean of each column: `[batch, channels, 1, width]`.
    pub columns: Tensor,
}

/// Pools `features` of `[batch, channels, height, width]` over whole rows and whole columns.
///
/// ```
/// let features = tch::Tensor::from_slice(&[1f32, 3., 5., 7.]).view([1, 1, 2, 2]);
/// let strips = passant_ops::strip_pool(&features)?;
/// assert_eq!(Vec::<f32>::try_from(strips.rows.view(-1))?, [2., 6.]);
/// assert_eq!(Vec::<f32>::try_from(strips.columns.view(-1))?, [3., 5.]);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn strip_pool(features: &Tensor) -> Result<Strips, OpError> {
    let sizes = Argument("features", features).check_float_dims(LAYOUT)?;
    if let Some(engine) = Engine::select([features]) {
        return Ok(pool_with_kernel(engine, features, sizes));
    }
    Ok(Strips {
        rows: features.f_mean_dim(3, true, None)?,
        columns: features.f_mean_dim(2, true, None)?,
    })
}

/// The mean of each channel of `features`, `[batch, channels, height, width]`, as
/// `[batch, channels, 1, 1]`.
///
/// ```
/// let features = tch::Tensor::from_slice(&[1f32, 3., 5., 7.]).view([1, 1, 2, 2]);
/// assert_eq!(passant_ops::global_pool(&features)?.double_value(&[0; 4]), 4.0);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn global_pool(features: &Tensor) -> Result<Tensor, OpError> {
    let [batch, channels, height, width] =
        Argument("features", features).check_float_dims(LAYOUT)?;
    let Some(engine) = Engine::select([features]) else {
        return Ok(features.f_adaptive_avg_pool2d([1, 1])?);
    };
    let matrix = TensorMatrix::from_tensor(features, 1);
    let pixels = matrix.view();
    Ok(TensorMatrix::create_tensor(&[batch, channels, 1, 1], 1, |out| {
        kernels::for_each_image(out, 1, |index, mut out| {
            let image = pixels.get_row_chunk(index, (height * width) as usize);
            dispatch!(engine.instructions, s => kernels::pool::compute_mean(s, image, out.row(0)));
        });
    }))
}

/// Reads NCHW or channels-last `features` without a copy, and returns the same memory format.
fn pool_with_kernel(engine: Engine, features: &Tensor, sizes: [i64; 4]) -> Strips {
    let [batch, channels, height, width] = sizes;
    let (is_nchw, mut columns) = (features.is_contiguous(), None);
    let matrix = TensorMatrix::from_tensor(features, if is_nchw { 3 } else { 1 });
    let values = matrix.view();
    let rows = TensorMatrix::create_tensor(
        &[batch, channels, height, 1],
        if is_nchw { 2 } else { 1 },
        |rows| {
            let column_dim = if is_nchw { 3 } else { 1 };
            columns = Some(TensorMatrix::create_tensor(
                &[batch, channels, 1, width],
                column_dim,
                |columns| {
                    if is_nchw {
                        return dispatch!(engine.instructions, s => kernels::pool::pool_strips_nchw(s, values, rows, columns));
                    }
                    let images = rows
                        .split_rows(height as usize)
                        .into_iter()
                        .zip(columns.split_rows(width as usize));
                    passant_sys::run_parallel(
                        images.enumerate().collect(),
                        |(index, ((_, rows), (_, columns)))| {
                            let image = values.get_row_chunk(index, (height * width) as usize);
                            dispatch!(engine.instructions, s => kernels::pool::pool_strips_nhwc(s, image, rows, columns));
                        },
                    );
                },
            ));
        },
    );
    Strips { rows, columns: columns.expect("the closure that fills `rows` sets `columns`") }
}
