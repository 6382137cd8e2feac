//! Layers whose forward and backward passes both run on the CPU kernels, for training.
//!
//! Each function returns `None`, so that the caller falls back to libtorch, unless the caller has
//! applied [`Arithmetic::F32`](crate::Arithmetic) or `Int16` and a kernel supports the tensors.
//! Double backward is not supported.

use passant_sys::register_backward;
use tch::Tensor;

use crate::engine::Engine;
use crate::kernels::batch_norm::{ChannelAffine, compute_moments};
use crate::kernels::conv::ConvShape;
use crate::kernels::depthwise::Depthwise;
use crate::kernels::depthwise_gradient::DepthwiseBackward;
use crate::kernels::dispatch;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::matrix::{MatrixViewMut, TensorMatrix, split_range};
use crate::kernels::weight_gradient::{compute_weight_gradient, sum_partials};
use crate::{Activation, Fusion, Geometry, PackedLayer};

const GRADIENT_SHAPE_MESSAGE: &str = "`grad_output` has the shape of the layer's output";

/// A linear layer from `[..., inputs]` to `[..., outputs]`, with a `weight` of `[outputs, inputs]`.
pub fn project(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Option<Tensor> {
    let inputs: Vec<_> = [input, weight].into_iter().chain(bias).collect();
    let engine = Engine::select_for_training(inputs.iter().copied())?;
    let run_linear = move |weight: &Tensor, bias: Option<&Tensor>, x: &Tensor| {
        let layer = PackedLayer::new(weight, None, bias, Geometry::default()).ok()?;
        Some((engine.apply(|| layer.project(x, Fusion::default()))?, layer.shape))
    };
    let (output, shape) = run_linear(weight, bias, input)?;
    Some(register_backward(output, &inputs, move |inputs, grad_output| {
        let (input, weight, grad_output) = (&inputs[0], &inputs[1], &grad_output.contiguous());
        let compute_grad_weight = || {
            let matrices = [input, grad_output].map(TensorMatrix::from_last_dim);
            let (views, size) = (matrices.each_ref().map(TensorMatrix::view), [1, 1]);
            let grad_weight = dispatch!(engine.instructions, s => compute_weight_gradient(s, (&shape, size), views, engine.use_int16));
            Tensor::from_slice(&grad_weight).view_as(weight)
        };
        let compute_grad_input =
            || run_linear(&weight.tr(), None, grad_output).expect(GRADIENT_SHAPE_MESSAGE).0;
        let compute_grad_bias = |_| {
            Some(grad_output.view([-1, shape.out_channels as i64]).sum_dim_intlist(0, false, None))
        };
        let gradients = [
            input.requires_grad().then(compute_grad_input),
            weight.requires_grad().then(compute_grad_weight),
        ];
        gradients.into_iter().chain(inputs.get(2).map(compute_grad_bias)).collect()
    }))
}

/// Convolves `input`, `[batch, inputs, height, width]`, as [`PackedLayer`] does. The kernels
/// support depthwise layers, and dense layers that preserve the spatial size.
pub fn convolve(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: Geometry,
) -> Option<Tensor> {
    let inputs: Vec<_> = [input, weight].into_iter().chain(bias).collect();
    let engine = Engine::select_for_training(inputs.iter().copied())?;
    let layer = PackedLayer::new(weight, None, bias, geometry).ok()?;
    let shape = layer.shape;
    if shape.is_pointwise() && shape.groups == 1 && input.dim() == 4 {
        let tokens = project(&input.permute([0, 2, 3, 1]), &weight.flatten(1, -1), bias)?;
        return Some(tokens.permute([0, 3, 1, 2]));
    }
    let is_dense =
        (shape.groups, shape.stride) == (1, 1) && shape.kernel.iter().all(|size| size % 2 == 1);
    let is_depthwise = shape.groups == shape.in_channels
        && dispatch!(engine.instructions, s => Depthwise::supports_shape(s, &shape));
    if !is_dense && !is_depthwise {
        return None;
    }
    let output = engine.apply(|| layer.convolve(&[input], Fusion::default()))?;
    Some(register_backward(output, &inputs, move |inputs, grad_output| {
        let (input, weight) = (&inputs[0], &inputs[1]);
        let (grad_weight, strided_grad_input) = match is_dense {
            true => (compute_dense_grad_weight(engine, &shape, input, grad_output), None),
            false => compute_depthwise_gradients(engine, &shape, [input, weight, grad_output]),
        };
        // At stride 1, the input gradient is `grad_output` convolved with the flipped kernel.
        let compute_grad_input = || {
            let transposed = if is_dense { weight.transpose(0, 1) } else { weight.shallow_clone() };
            let layer = PackedLayer::new(&transposed.flip([2, 3]), None, None, geometry)
                .expect(GRADIENT_SHAPE_MESSAGE);
            engine
                .apply(|| layer.convolve(&[grad_output], Fusion::default()))
                .expect(GRADIENT_SHAPE_MESSAGE)
        };
        let compute_grad_bias =
            |_| Some(grad_output.sum_dim_intlist([0, 2, 3].as_slice(), false, None));
        let gradients = [
            input.requires_grad().then(|| strided_grad_input.unwrap_or_else(compute_grad_input)),
            Some(grad_weight),
        ];
        gradients.into_iter().chain(inputs.get(2).map(compute_grad_bias)).collect()
    }))
}

fn get_spatial_size(features: &Tensor) -> [usize; 2] {
    [2, 3].map(|axis| features.size()[axis] as usize)
}

fn compute_dense_grad_weight(
    engine: Engine,
    shape: &ConvShape,
    input: &Tensor,
    grad_output: &Tensor,
) -> Tensor {
    let matrices = [input, grad_output].map(|tensor| TensorMatrix::from_tensor(tensor, 1));
    let (views, size) = (matrices.each_ref().map(TensorMatrix::view), get_spatial_size(input));
    let grad_weight = dispatch!(engine.instructions, s => compute_weight_gradient(s, (shape, size), views, engine.use_int16));
    let sizes =
        [shape.out_channels, shape.kernel[0], shape.kernel[1], shape.in_channels].map(|n| n as i64);
    Tensor::from_slice(&grad_weight).view(sizes).permute([0, 3, 1, 2])
}

/// Returns the weight gradient and, if the stride is greater than 1, the input gradient.
fn compute_depthwise_gradients(
    engine: Engine,
    shape: &ConvShape,
    [input, weight, grad_output]: [&Tensor; 3],
) -> (Tensor, Option<Tensor>) {
    let matrices = [
        TensorMatrix::from_tensor(input, 1),
        TensorMatrix::from_tensor(grad_output, 1),
        TensorMatrix::from_tensor(&weight.flatten(1, 3), 0),
    ];
    let [inputs, grad_outputs, weights] = matrices.each_ref().map(TensorMatrix::view);
    let (size, batch) = (get_spatial_size(input), input.size()[0] as usize);
    let (pixel_count, images_per_thread) =
        (inputs.row_count() / batch, batch.div_ceil(passant_sys::get_thread_count()));
    let run = |out: Option<MatrixViewMut>| {
        let mut out_chunks =
            out.into_iter().flat_map(|out| out.split_rows(images_per_thread * pixel_count));
        let chunks = split_range(0..batch, images_per_thread)
            .map(|image_range| (image_range, out_chunks.next().map(|out| out.1)));
        sum_partials(passant_sys::map_parallel(chunks, |(image_range, mut out)| {
            let mut grad_weight = vec![0.0; shape.tap_count() * shape.in_channels];
            for (local_index, index) in image_range.enumerate() {
                let (input, grad_output) = (
                    inputs.get_row_chunk(index, pixel_count),
                    grad_outputs.get_row_chunk(index, grad_outputs.row_count() / batch),
                );
                let out = out.as_mut().map(|out| {
                    out.slice_rows(local_index * pixel_count..(local_index + 1) * pixel_count)
                });
                let backward = DepthwiseBackward { shape, size, input, grad_output, weights };
                dispatch!(engine.instructions, s => backward.run(s, MatrixViewMut::new(&mut grad_weight, shape.in_channels), out));
            }
            grad_weight
        }))
    };
    let mut grad_weight = None;
    let grad_input = (shape.stride > 1 && input.requires_grad()).then(|| {
        TensorMatrix::create_tensor(&input.size(), 1, |out| grad_weight = Some(run(Some(out))))
    });
    let grad_weight = Tensor::from_slice(&grad_weight.unwrap_or_else(|| run(None)));
    (grad_weight.view([-1, shape.in_channels as i64]).tr().reshape_as(weight), grad_input)
}

/// The output and batch statistics of [`batch_norm`].
#[derive(Debug)]
pub struct BatchNormOutput {
    /// The normalised and activated tensor, with the input's shape.
    pub output: Tensor,
    /// Each channel's mean.
    pub mean: Tensor,
    /// Each channel's population variance.
    pub variance: Tensor,
}

/// Normalises `input`, `[batch, channels, ...]`, with its batch statistics, and applies
/// `activation`. The kernels support the identity, ReLU and hard swish.
pub fn batch_norm(
    input: &Tensor,
    [weight, bias]: [&Tensor; 2],
    epsilon: f32,
    activation: Activation,
) -> Option<BatchNormOutput> {
    let engine = Engine::select_for_training([input, weight, bias])?;
    let mut epilogue = Epilogue { activation, ..Epilogue::default() };
    let (activation, channels) = (epilogue.take_inline_activation(), *input.size().get(1)?);
    if !epilogue.is_empty() || [weight, bias].iter().any(|parameter| parameter.size() != [channels])
    {
        return None;
    }
    let matrix = TensorMatrix::from_tensor(&input.detach(), 1);
    let view = matrix.view();
    let [mean, variance] = dispatch!(engine.instructions, s => compute_moments(s, view));
    let inverse_std: Vec<_> =
        variance.iter().map(|variance| (variance + epsilon).sqrt().recip()).collect();
    let to_vector = |tensor: &Tensor| Vec::<f32>::try_from(tensor.detach()).ok();
    let scale = to_vector(weight)?
        .iter()
        .zip(&inverse_std)
        .map(|(weight, inverse_std)| weight * inverse_std)
        .collect();
    let affine = ChannelAffine { mean, scale, bias: to_vector(bias)?, activation };
    let output = TensorMatrix::create_tensor(
        &input.size(),
        1,
        |out| dispatch!(engine.instructions, s => affine.forward(s, view, out)),
    );
    let [mean, variance] = [&affine.mean, &variance].map(|values| Tensor::from_slice(values));
    let output = register_backward(output, &[input, weight, bias], move |inputs, grad_output| {
        let (matrices, mut parameter_gradients) = (
            [&inputs[0], grad_output].map(|tensor| TensorMatrix::from_tensor(tensor, 1)),
            Default::default(),
        );
        let views = matrices.each_ref().map(TensorMatrix::view);
        let grad_input = TensorMatrix::create_tensor(&grad_output.size(), 1, |out| {
            parameter_gradients =
                dispatch!(engine.instructions, s => affine.backward(s, views, &inverse_std, out));
        });
        [grad_input]
            .into_iter()
            .chain(parameter_gradients.map(|values| Tensor::from_slice(&values)))
            .map(Some)
            .collect()
    });
    Some(BatchNormOutput { output, mean, variance })
}
