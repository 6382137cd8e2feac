//! Training-mode batch norm with a fused activation. Forward and backward each read the data twice.

use super::compute_chunk_size;
use super::epilogue::InlineActivation;
use super::matrix::{MatrixView, MatrixViewMut, split_range};
use super::simd::Simd;
use super::weight_gradient::sum_partials;

/// The per-channel parameters of `activation((x - mean) * scale + bias)`.
pub struct ChannelAffine {
    pub mean: Vec<f32>,
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
    pub activation: InlineActivation,
}

/// Iterates over `inputs` in memory order, and calls `op` with one vector of each input and the
/// `constants` of those channels. If `out` is `Some`, the first result of `op` is written to it.
/// Otherwise both results are summed over the rows and returned.
fn map_or_reduce_channels<S: Simd, const N: usize, const K: usize>(
    s: S,
    inputs: [MatrixView; N],
    constants: [&[f32]; K],
    out: Option<MatrixViewMut>,
    op: impl Fn([S::V; N], [S::V; K]) -> [S::V; 2] + Sync + Copy,
) -> [Vec<f32>; 2] {
    let (row_count, channel_count) = (inputs[0].row_count(), inputs[0].column_count());
    let chunk_size = compute_chunk_size(row_count, 1, 8 * row_count * channel_count);
    let mut out_chunks = out.into_iter().flat_map(|out| out.split_rows(chunk_size));
    let chunks = split_range(0..row_count, chunk_size)
        .map(|row_range| (row_range, out_chunks.next().map(|out| out.1)));
    let mut first_sums = sum_partials(passant_sys::map_parallel(chunks, |(row_range, mut out)| {
        s.run(
            #[inline(always)]
            move || {
                let zero = s.splat(0.0);
                let mut vectors = vec![([zero; K], [zero; 2]); channel_count.div_ceil(S::LANES)];
                for (index, (vector_constants, _)) in vectors.iter_mut().enumerate() {
                    for k in 0..K {
                        vector_constants[k] = s.load(&constants[k][index * S::LANES..]);
                    }
                }
                let mut channel_sums = vec![0.0; 2 * channel_count];
                // Summing in blocks of 512 rows limits the rounding error of long sums.
                for block in split_range(0..row_range.len(), 512) {
                    for row in block {
                        let mut rows = [&[][..]; N];
                        for n in 0..N {
                            rows[n] = &inputs[n].row(row_range.start + row)[..channel_count];
                        }
                        let mut dst = out.as_mut().map(|out| &mut out.row(row)[..channel_count]);
                        for (channel, (constants, sums)) in
                            (0..channel_count).step_by(S::LANES).zip(&mut vectors)
                        {
                            let mut values = [zero; N];
                            for n in 0..N {
                                values[n] = s.load(&rows[n][channel..]);
                            }
                            let [a, b] = op(values, *constants);
                            match &mut dst {
                                Some(dst) => s.store(&mut dst[channel..], a),
                                None => *sums = [sums[0] + a, sums[1] + b],
                            }
                        }
                    }
                    for (channel, (_, sums)) in
                        (0..channel_count).step_by(S::LANES).zip(&mut vectors)
                    {
                        for i in 0..2 {
                            let dst = &mut channel_sums
                                [i * channel_count + channel..(i + 1) * channel_count];
                            s.store(dst, s.load(dst) + std::mem::replace(&mut sums[i], zero));
                        }
                    }
                }
                channel_sums
            },
        )
    }));
    let second_sums = first_sums.split_off(channel_count);
    [first_sums, second_sums]
}

/// Returns each channel's mean and population variance.
pub fn compute_moments<S: Simd>(s: S, x: MatrixView) -> [Vec<f32>; 2] {
    // Shifting by a typical value avoids catastrophic cancellation in the variance.
    let shift = x.row(x.row_count() / 3);
    let [mut mean, mut variance] = map_or_reduce_channels(
        s,
        [x],
        [shift],
        None,
        #[inline(always)]
        |[x], [shift]| [x - shift, (x - shift) * (x - shift)],
    );
    for ((mean, variance), shift) in mean.iter_mut().zip(&mut variance).zip(shift) {
        let offset = *mean / x.row_count() as f32;
        (*mean, *variance) =
            (shift + offset, (*variance / x.row_count() as f32 - offset * offset).abs());
    }
    [mean, variance]
}

impl ChannelAffine {
    pub fn forward<S: Simd>(&self, s: S, x: MatrixView, out: MatrixViewMut) {
        let activation = self.activation;
        map_or_reduce_channels(
            s,
            [x],
            [&self.mean, &self.scale, &self.bias],
            Some(out),
            #[inline(always)]
            move |[x], [mean, scale, bias]| {
                let mut value = [s.fma(x - mean, scale, bias)];
                activation.apply(s, &mut value);
                [value[0]; 2]
            },
        );
    }

    /// Writes the gradient of `x` to `out`, and returns the gradients of the weight and the bias.
    /// `operands` is `[x, grad_output]`, and `inverse_std` is the reciprocal of each channel's
    /// standard deviation.
    pub fn backward<S: Simd>(
        &self,
        s: S,
        operands: [MatrixView; 2],
        inverse_std: &[f32],
        out: MatrixViewMut,
    ) -> [Vec<f32>; 2] {
        let activation = self.activation;
        let [grad_bias, mut grad_weight] = map_or_reduce_channels(
            s,
            operands,
            [&self.mean, &self.scale, &self.bias],
            None,
            #[inline(always)]
            move |[x, grad_output], [mean, scale, bias]| {
                let grad_normalised =
                    grad_output * activation.compute_derivative(s, s.fma(x - mean, scale, bias));
                [grad_normalised, grad_normalised * (x - mean)]
            },
        );
        grad_weight.iter_mut().zip(inverse_std).for_each(|(sum, inverse_std)| *sum *= inverse_std);
        let row_count = operands[0].row_count() as f32;
        let shift: Vec<_> = grad_bias.iter().map(|sum| -sum / row_count).collect();
        let slope: Vec<_> = grad_weight
            .iter()
            .zip(inverse_std)
            .map(|(sum, inverse_std)| -sum * inverse_std / row_count)
            .collect();
        map_or_reduce_channels(
            s,
            operands,
            [&self.mean, &self.scale, &self.bias, &shift, &slope],
            Some(out),
            #[inline(always)]
            move |[x, grad_output], [mean, scale, bias, shift, slope]| {
                let grad_normalised = s.fma(
                    grad_output,
                    activation.compute_derivative(s, s.fma(x - mean, scale, bias)),
                    shift,
                );
                [s.fma(x - mean, slope, grad_normalised) * scale; 2]
            },
        );
        [grad_weight, grad_bias]
    }
}
