//! A convolution or linear layer whose weights are packed once for the CPU kernels.

use std::sync::OnceLock;

use passant_sys::Shared;
use tch::{Kind, Tensor};

use crate::Fusion;
use crate::engine::Engine;
use crate::kernels::conv::{ConvAlgorithm, ConvArguments, ConvShape, PackedWeights};
use crate::kernels::dispatch;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::im2col::Im2col;
use crate::kernels::matrix::{MatrixView, MatrixViewMut, TensorMatrix};
use crate::kernels::simd::{MAX_LANES, Simd};
use crate::validation::{Argument, OpError};

/// The stride, dilation and groups of a convolution. The padding is half of the dilated kernel
/// size, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The distance between the inputs of adjacent outputs.
    pub stride: i64,
    /// The distance between adjacent kernel taps.
    pub dilation: i64,
    /// The number of channel groups, each convolved separately.
    pub groups: i64,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { stride: 1, dilation: 1, groups: 1 }
    }
}

/// A layer for inference. It packs its weights lazily, when an input size first needs a layout, so
/// create a new layer after the weights change.
///
/// ```
/// use passant_ops::{Activation, Geometry, PackedLayer};
/// use tch::{Device, Kind, Tensor};
///
/// let [x, weight] = [[1, 8, 9, 9], [4, 8, 3, 3]].map(|s| Tensor::randn(s, (Kind::Float, Device::Cpu)));
/// let layer = PackedLayer::new(&weight, None, None, Geometry::default())?;
/// if let Some(y) = layer.convolve(&[&x], Activation::Relu.into()) {
///     assert!(y.allclose(&x.conv2d(&weight, None::<Tensor>, 1, 1, 1, 1).relu(), 0.0, 1e-4, false));
/// }
/// # Ok::<(), passant_ops::OpError>(())
/// ```
pub struct PackedLayer {
    weight: Shared,
    scale: Option<Vec<f32>>,
    bias: Vec<f32>,
    pub(crate) shape: ConvShape,
    allow_int8: bool,
    /// A cache indexed by algorithm, number format and vector width.
    packed_weights: [[[OnceLock<PackedWeights>; 2]; 2]; ConvAlgorithm::COUNT],
}

impl PackedLayer {
    /// `weight` is `[outputs, inputs / groups, height, width]`, or `[outputs, inputs]`. Each output
    /// is multiplied by its `scale` before its `bias` is added, which folds in a batch norm.
    pub fn new(
        weight: &Tensor,
        scale: Option<&Tensor>,
        bias: Option<&Tensor>,
        geometry: Geometry,
    ) -> Result<Self, OpError> {
        let weight = weight.detach();
        let weight = if weight.dim() == 2 { weight.unsqueeze(2).unsqueeze(3) } else { weight };
        let argument = Argument("weight", &weight);
        let [out_channels, in_channels, kernel_height, kernel_width] =
            argument.check_float_dims("[outputs, inputs, height, width]")?;
        let Geometry { stride, dilation, groups } = geometry;
        if stride.min(dilation).min(groups).min(out_channels) < 1 || out_channels % groups != 0 {
            let expected =
                "positive in every field, with `groups` dividing the output channel count";
            return Err(OpError::Value { argument: "geometry", expected });
        }
        let to_channel_vector = |name, tensor| -> Result<Vec<f32>, OpError> {
            Ok(Argument(name, tensor)
                .check_shape(&[out_channels])?
                .1
                .detach()
                .to_kind(Kind::Float)
                .try_into()?)
        };
        let mut bias =
            bias.map(|bias| to_channel_vector("bias", bias)).transpose()?.unwrap_or_default();
        bias.resize(out_channels as usize + MAX_LANES, 0.0);
        let scale = scale.map(|scale| to_channel_vector("scale", scale)).transpose()?;
        let [in_channels, out_channels, kernel_height, kernel_width, stride, dilation, groups] = [
            in_channels * groups,
            out_channels,
            kernel_height,
            kernel_width,
            stride,
            dilation,
            groups,
        ]
        .map(|n| n as usize);
        let shape = ConvShape {
            in_channels,
            out_channels,
            kernel: [kernel_height, kernel_width],
            stride,
            dilation,
            groups,
        };
        Ok(Self {
            weight: weight.into(),
            scale,
            bias,
            shape,
            allow_int8: false,
            packed_weights: Default::default(),
        })
    }

    /// Sets whether the network tolerates an error of about 1% in this layer. If `allow_int8` is
    /// true, a large pointwise layer runs in int8 instead of int16 on CPUs where that is faster.
    pub fn with_int8_allowed(self, allow_int8: bool) -> Self {
        Self { allow_int8, ..self }
    }

    /// Convolves the channel-wise concatenation of `inputs`, each `[batch, channels, h, w]`. The
    /// result is channels-last. Returns `None` if no kernel supports the tensors, or if their
    /// shapes do not match the layer.
    pub fn convolve(&self, inputs: &[&Tensor], fusion: Fusion) -> Option<Tensor> {
        let engine = self.select_engine(inputs, fusion)?;
        let (batch, _, height, width) = inputs.first()?.size4().ok()?;
        let mut channels = 0;
        for input in inputs {
            let (input_batch, input_channels, h, w) = input.size4().ok()?;
            channels +=
                ((input_batch, h, w) == (batch, height, width)).then_some(input_channels)?;
        }
        let size = [height as usize, width as usize];
        let output_size = self.shape.compute_output_size(size)?;
        let is_single_input = inputs.len() == 1 && fusion.gate.is_none();
        let is_gate_supported =
            |gate: &Tensor| self.shape.is_pointwise() && gate.size() == [batch, channels, 1, 1];
        if channels as usize != self.shape.in_channels
            || (self.shape.groups > 1 && !is_single_input)
            || !fusion.gate.is_none_or(is_gate_supported)
        {
            return None;
        }
        let sizes =
            [batch, self.shape.out_channels as i64, output_size[0] as i64, output_size[1] as i64];
        self.run(engine, inputs, fusion, &sizes, 1, size)
    }

    /// Applies the layer as a linear map from `[..., inputs]` to `[..., outputs]`. Returns `None`
    /// in the same cases as [`Self::convolve`].
    pub fn project(&self, input: &Tensor, fusion: Fusion) -> Option<Tensor> {
        let engine = self.select_engine(&[input], fusion)?;
        let mut sizes = input.size();
        let channels =
            std::mem::replace(sizes.last_mut()?, self.shape.out_channels as i64) as usize;
        if channels != self.shape.in_channels || !self.shape.is_pointwise() || fusion.gate.is_some()
        {
            return None;
        }
        self.run(engine, &[input], fusion, &sizes, sizes.len() - 1, [1, input.numel() / channels])
    }

    pub(crate) fn select_engine(&self, inputs: &[&Tensor], fusion: Fusion) -> Option<Engine> {
        Engine::select(inputs.iter().copied().chain(fusion.tensors()).chain([&*self.weight]))
    }

    /// Runs the layer on images of spatial `size`, and returns a tensor of `sizes` whose dimension
    /// `channel_dim` holds the output channels.
    fn run(
        &self,
        engine: Engine,
        inputs: &[&Tensor],
        fusion: Fusion,
        sizes: &[i64],
        channel_dim: usize,
        size: [usize; 2],
    ) -> Option<Tensor> {
        if [fusion.addend, fusion.multiplier]
            .into_iter()
            .flatten()
            .any(|operand| operand.size() != sizes)
        {
            return None;
        }
        let matrices: Vec<_> =
            inputs.iter().map(|input| TensorMatrix::from_tensor(input, channel_dim)).collect();
        let fused_matrices = [fusion.gate, fusion.addend, fusion.multiplier]
            .map(|t| Some(TensorMatrix::from_tensor(t?, channel_dim)));
        let [gate, addend, multiplier] =
            fused_matrices.each_ref().map(|matrix| matrix.as_ref().map(TensorMatrix::view));
        let sources: Vec<_> = matrices.iter().map(TensorMatrix::view).collect();
        let args = ConvArguments {
            sources: &sources,
            ..self.create_arguments(
                size,
                Epilogue { addend, activation: fusion.activation, multiplier },
            )?
        };
        Some(TensorMatrix::create_tensor(sizes, channel_dim, |out| {
            dispatch!(engine.instructions, s => self.run_batch(s, engine.use_int16, args, gate, out));
        }))
    }

    fn run_batch<S: Simd>(
        &self,
        s: S,
        use_int16: bool,
        batch_args: ConvArguments,
        gates: Option<MatrixView>,
        out: MatrixViewMut,
    ) {
        let algorithm =
            ConvAlgorithm::select(s, &self.shape, batch_args.size, batch_args.sources.len() == 1);
        let packed = self.get_packed_weights(s, algorithm, use_int16);
        let pixel_count = batch_args.output_size[0] * batch_args.output_size[1];
        if out.view().row_count() == pixel_count {
            return packed.run(
                s,
                ConvArguments { gate: gates.map(|gates| gates.row(0)), ..batch_args },
                out,
            );
        }
        crate::kernels::for_each_image(out, pixel_count, |index, out| {
            let sources: Vec<_> = batch_args
                .sources
                .iter()
                .map(|source| source.get_row_chunk(index, batch_args.size[0] * batch_args.size[1]))
                .collect();
            let epilogue =
                batch_args.epilogue.slice_rows(index * pixel_count..(index + 1) * pixel_count);
            let gate = gates.map(|gates| gates.row(index));
            packed.run(s, ConvArguments { sources: &sources, gate, epilogue, ..batch_args }, out);
        });
    }

    /// Creates the kernel arguments for images of `size`. The caller sets `sources`.
    pub(crate) fn create_arguments<'a>(
        &'a self,
        size: [usize; 2],
        epilogue: Epilogue<'a>,
    ) -> Option<ConvArguments<'a>> {
        let (shape, output_size) = (&self.shape, self.shape.compute_output_size(size)?);
        Some(ConvArguments {
            shape,
            sources: &[],
            size,
            output_size,
            gate: None,
            bias: &self.bias,
            epilogue,
        })
    }

    pub(crate) fn get_packed_weights<S: Simd>(
        &self,
        s: S,
        algorithm: ConvAlgorithm,
        use_int16: bool,
    ) -> &PackedWeights {
        let cache_entry =
            &self.packed_weights[algorithm as usize][usize::from(use_int16)][S::LANES / MAX_LANES];
        cache_entry.get_or_init(|| self.pack(s, algorithm, use_int16))
    }

    fn pack<S: Simd>(&self, s: S, algorithm: ConvAlgorithm, use_int16: bool) -> PackedWeights {
        let weight = TensorMatrix::from_tensor(&self.weight.flatten(1, 3), 1);
        let (weight, tap_count) = (weight.view(), self.shape.tap_count());
        let pack = |weight: MatrixView| {
            let int8_weights = (use_int16 && self.allow_int8)
                .then(|| Im2col::try_new_int8(s, &self.shape, weight));
            int8_weights.flatten().map_or_else(
                || PackedWeights::new(s, algorithm, &self.shape, weight, use_int16),
                PackedWeights::Im2col,
            )
        };
        if tap_count == 1 && self.scale.is_none() {
            return pack(weight);
        }
        let mut folded = Vec::with_capacity(weight.row_count() * weight.column_count());
        for output in 0..weight.row_count() {
            let scale = self.scale.as_ref().map_or(1.0, |scale| scale[output]);
            for tap in 0..tap_count {
                let filters = weight.row(output).chunks_exact(tap_count);
                folded.extend(filters.map(|filter| filter[tap] * scale));
            }
        }
        pack(MatrixView::new(&folded, weight.column_count()))
    }
}
