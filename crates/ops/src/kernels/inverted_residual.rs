//! A fused inverted residual block. It processes one row of pixels at a time, so that the expanded
//! feature map is never materialised.

use super::compute_chunk_size;
use super::conv::ConvArguments;
use super::depthwise::Depthwise;
use super::im2col::Im2col;
use super::matrix::{MatrixView, MatrixViewMut};
use super::scratch::ScratchBuffer;
use super::simd::Simd;

/// The weights and arguments of the three layers for one image. Only `expand` has `sources`.
#[derive(Clone, Copy)]
pub struct FusedInvertedResidual<'a> {
    pub expand: (&'a Im2col, ConvArguments<'a>),
    pub depthwise: (&'a Depthwise, ConvArguments<'a>),
    pub project: Option<(&'a Im2col, ConvArguments<'a>)>,
}

impl FusedInvertedResidual<'_> {
    pub fn run<S: Simd>(self, s: S, out: MatrixViewMut) {
        let ((expand, expand_args), (depthwise, mut depthwise_args)) =
            (self.expand, self.depthwise);
        let ([height, width], [out_height, out_width]) =
            (depthwise_args.size, depthwise_args.output_size);
        let (channels, kernel_size, stride) = (
            depthwise_args.shape.in_channels,
            depthwise_args.shape.kernel[0],
            depthwise_args.shape.stride,
        );
        let activation = depthwise_args.epilogue.take_inline_activation();
        let mac_count = height * width * channels * expand_args.shape.in_channels;
        passant_sys::run_parallel(
            out.split_rows(out_width * compute_chunk_size(out_height, 1, mac_count)),
            |(pixel_range, mut out)| {
                // Input row `y` stays in slot `y % kernel_size` while the kernel overlaps it.
                let (mut ring_buffer, mut row_buffer) = (
                    ScratchBuffer::new(kernel_size * width * channels),
                    ScratchBuffer::new(out_width * channels),
                );
                let (mut ring_buffer, mut row_buffer) = (
                    MatrixViewMut::new(&mut ring_buffer.0, channels),
                    MatrixViewMut::new(&mut row_buffer.0, channels),
                );
                let (get_slot, mut next_row) =
                    (|y: usize| y % kernel_size * width..(y % kernel_size + 1) * width, 0);
                for (index, y) in
                    (pixel_range.start / out_width..pixel_range.end / out_width).enumerate()
                {
                    let input_rows = (y * stride).saturating_sub(kernel_size / 2)
                        ..height.min(y * stride + kernel_size / 2 + 1);
                    for row in input_rows.start.max(next_row)..input_rows.end {
                        expand.compute_block(
                            s,
                            expand_args,
                            row * width..(row + 1) * width,
                            0..channels,
                            ring_buffer.slice_rows(get_slot(row)),
                        );
                    }
                    next_row = input_rows.end;
                    let (get_input_row, out) = (
                        |y| ring_buffer.view().slice_rows(get_slot(y)),
                        out.slice_rows(index * out_width..(index + 1) * out_width),
                    );
                    let Some((project, project_args)) = self.project else {
                        depthwise.compute_row(
                            s,
                            &depthwise_args,
                            &get_input_row,
                            y,
                            activation,
                            out,
                        );
                        continue;
                    };
                    depthwise.compute_row(
                        s,
                        &depthwise_args,
                        &get_input_row,
                        y,
                        activation,
                        row_buffer.reborrow(),
                    );
                    let (sources, epilogue): ([MatrixView; 1], _) = (
                        [row_buffer.view()],
                        project_args.epilogue.slice_rows(y * out_width..(y + 1) * out_width),
                    );
                    project.compute_block(
                        s,
                        ConvArguments { sources: &sources, epilogue, ..project_args },
                        0..out_width,
                        0..project_args.shape.out_channels,
                        out,
                    );
                }
            },
        );
    }
}
