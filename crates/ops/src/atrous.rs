//! Atrous (dilated) convolution.

use tch::Tensor;

use crate::validation::{Argument, OpError};
use crate::{Fusion, Geometry, PackedLayer, can_use_kernels};

/// Convolves `input`, `[batch, in, height, width]`, with `weight`, `[out, in, kh, kw]`, whose taps
/// are `dilation` apart, and returns `[batch, out, height, width]`. `kh` and `kw` must be odd, the
/// input is zero-padded, and `bias` is `[out]`.
///
/// Taps that only read padding are skipped: on a 16 x 12 feature map, dilation 18 costs as much as
/// a 1x1 convolution.
///
/// ```
/// use tch::{Device, Kind, Tensor};
///
/// let row = Tensor::from_slice(&[1f32, 2., 3., 4., 5.]).view([1, 1, 1, 5]);
/// let weight = Tensor::ones([1, 1, 3, 3], (Kind::Float, Device::Cpu));
/// let sums = passant_ops::atrous_conv2d(&row, &weight, None, 2)?;
/// assert_eq!(Vec::<f32>::try_from(sums.view(-1))?, [4., 6., 9., 6., 8.]);
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub fn atrous_conv2d(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    dilation: i64,
) -> Result<Tensor, OpError> {
    let [_, channels, height, width] =
        Argument("input", input).check_float_dims("[batch, channels, height, width]")?;
    let layout = format!("[out, {channels}, odd, odd]");
    let weight_argument = Argument("weight", weight).check_same_device(input)?;
    let [out_channels, in_channels, kernel_height, kernel_width] =
        weight_argument.check_float_dims(&layout)?;
    if out_channels == 0
        || in_channels != channels
        || kernel_height % 2 == 0
        || kernel_width % 2 == 0
    {
        return Err(weight_argument.create_shape_error(layout));
    }
    if let Some(bias) = bias {
        Argument("bias", bias).check_shape(&[out_channels])?.check_same_device(input)?;
    }
    if dilation < 1 {
        return Err(OpError::Value { argument: "dilation", expected: "at least 1" });
    }

    // The number of taps on each side of the centre that can overlap the input.
    let radius = [
        (kernel_height / 2).min((height - 1) / dilation),
        (kernel_width / 2).min((width - 1) / dilation),
    ];
    let weight = weight.f_narrow(2, kernel_height / 2 - radius[0], 2 * radius[0] + 1)?.f_narrow(
        3,
        kernel_width / 2 - radius[1],
        2 * radius[1] + 1,
    )?;
    let dilations = radius.map(|tap_count| if tap_count == 0 { 1 } else { dilation });
    if can_use_kernels([input, &weight].into_iter().chain(bias)) {
        let geometry = Geometry { dilation: dilations[0].max(dilations[1]), ..Geometry::default() };
        let layer = PackedLayer::new(&weight, None, bias, geometry)?;
        if let Some(output) = layer.convolve(&[input], Fusion::default()) {
            return Ok(output);
        }
    }
    Ok(input.f_conv2d(
        &weight,
        bias,
        1,
        radius.map(|tap_count| tap_count * dilation),
        dilations,
        1,
    )?)
}
