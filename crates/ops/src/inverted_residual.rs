//! MobileNet's inverted residual block as one fused kernel.

use tch::Tensor;

use crate::kernels::conv::{ConvAlgorithm, ConvArguments, PackedWeights};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::inverted_residual::FusedInvertedResidual;
use crate::kernels::matrix::TensorMatrix;
use crate::kernels::simd::Simd;
use crate::kernels::{dispatch, for_each_image};
use crate::{Activation, Fusion, PackedLayer};

/// An expanded feature map with fewer elements stays in the cache without fusion.
const MIN_FUSED_ELEMENTS: usize = 56 << 10;

/// A pointwise expansion, a depthwise convolution and an optional pointwise projection.
#[derive(Clone, Copy)]
pub struct PackedInvertedResidual<'a> {
    /// The pointwise expansion.
    pub expand: &'a PackedLayer,
    /// The depthwise convolution.
    pub depthwise: &'a PackedLayer,
    /// The activation after `expand` and after `depthwise`: ReLU or hard swish.
    pub activation: Activation,
    /// The pointwise projection, and whether the block's input is added to its output.
    pub project: Option<(&'a PackedLayer, bool)>,
}

impl PackedInvertedResidual<'_> {
    /// Applies the layers to `input`, `[batch, channels, h, w]`. Returns `None` if the fused kernel
    /// does not support them or would not be faster.
    pub fn convolve(self, input: &Tensor) -> Option<Tensor> {
        let engine = self.expand.select_engine(&[input], Fusion::default())?;
        dispatch!(engine.instructions, s => self.run(s, engine.use_int16, input))
    }

    fn run<S: Simd>(self, s: S, use_int16: bool, input: &Tensor) -> Option<Tensor> {
        let (batch, channels, height, width) = input.size4().ok()?;
        let (size, epilogue) = (
            [height as usize, width as usize],
            Epilogue { activation: self.activation, ..Epilogue::default() },
        );
        let (expand_args, depthwise_args) = (
            self.expand.create_arguments(size, epilogue)?,
            self.depthwise.create_arguments(size, epilogue)?,
        );
        let (project, has_residual) =
            self.project.map_or((None, false), |(layer, has_residual)| (Some(layer), has_residual));
        let project_args = project.and_then(|layer| {
            layer.create_arguments(depthwise_args.output_size, Epilogue::default())
        });
        let is_dense = |args: ConvArguments, in_channels| {
            args.shape.is_pointwise()
                && (args.shape.groups, args.shape.in_channels) == (1, in_channels)
        };
        let out_channels = project_args.unwrap_or(depthwise_args).shape.out_channels as i64;
        if size[0] * size[1] * depthwise_args.shape.in_channels < MIN_FUSED_ELEMENTS
            || !matches!(self.activation, Activation::Relu | Activation::HardSwish)
            || ConvAlgorithm::select(s, depthwise_args.shape, size, true)
                != ConvAlgorithm::Depthwise
            || !(is_dense(expand_args, channels as usize)
                && expand_args.shape.out_channels == depthwise_args.shape.in_channels)
            || !project_args.is_none_or(|project_args| {
                is_dense(project_args, depthwise_args.shape.out_channels)
            })
            || (has_residual && (out_channels, depthwise_args.output_size) != (channels, size))
        {
            return None;
        }
        let get_im2col_weights = |layer| match PackedLayer::get_packed_weights(
            layer,
            s,
            ConvAlgorithm::Im2col,
            use_int16,
        ) {
            PackedWeights::Im2col(weights) => Some(weights),
            _ => None,
        };
        let PackedWeights::Depthwise(depthwise) =
            self.depthwise.get_packed_weights(s, ConvAlgorithm::Depthwise, use_int16)
        else {
            return None;
        };
        let (expand, project) = (
            get_im2col_weights(self.expand)?,
            project.and_then(get_im2col_weights).zip(project_args),
        );
        let (matrix, [out_height, out_width]) =
            (TensorMatrix::from_tensor(input, 1), depthwise_args.output_size);
        let pixels = matrix.view();
        Some(TensorMatrix::create_tensor(
            &[batch, out_channels, out_height as i64, out_width as i64],
            1,
            |out| {
                for_each_image(out, out_height * out_width, |index, out| {
                    let image = pixels.get_row_chunk(index, size[0] * size[1]);
                    let epilogue =
                        Epilogue { addend: has_residual.then_some(image), ..Epilogue::default() };
                    let project = project
                        .map(|(weights, args)| (weights, ConvArguments { epilogue, ..args }));
                    let expand = (expand, ConvArguments { sources: &[image], ..expand_args });
                    FusedInvertedResidual {
                        expand,
                        depthwise: (depthwise, depthwise_args),
                        project,
                    }
                    .run(s, out);
                });
            },
        ))
    }
}
