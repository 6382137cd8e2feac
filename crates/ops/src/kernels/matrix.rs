//! Row-major matrix views with a row stride, and tensors viewed as such matrices. A row holds the
//! channels of one pixel or token.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use tch::{Device, Kind, Tensor};

use super::simd::Simd;

/// A view of `row_count` rows of `column_count` values, `row_stride` values apart.
#[derive(Clone, Copy)]
pub struct MatrixView<'a> {
    start: *const f32,
    row_count: usize,
    column_count: usize,
    row_stride: usize,
    data: PhantomData<&'a [f32]>,
}

/// A mutable view with exclusive access to its rows.
pub struct MatrixViewMut<'a>(MatrixView<'a>, PhantomData<&'a mut [f32]>);

// SAFETY: the views are equivalent to a strided `&[f32]` and `&mut [f32]`.
unsafe impl Send for MatrixView<'_> {}
// SAFETY: as above.
unsafe impl Sync for MatrixView<'_> {}

impl<'a> MatrixView<'a> {
    /// Views all complete rows of `data` as a contiguous matrix.
    #[inline]
    pub fn new(data: &'a [f32], column_count: usize) -> Self {
        let row_count = data.len() / column_count;
        Self {
            start: data.as_ptr(),
            row_count,
            column_count,
            row_stride: column_count,
            data: PhantomData,
        }
    }

    #[inline(always)]
    pub fn row_count(self) -> usize {
        self.row_count
    }

    #[inline(always)]
    pub fn column_count(self) -> usize {
        self.column_count
    }

    #[inline(always)]
    pub fn row_stride(self) -> usize {
        self.row_stride
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const f32 {
        self.start
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [f32] {
        assert!(index < self.row_count);
        // SAFETY: the row is in the view.
        unsafe {
            std::slice::from_raw_parts(self.start.add(index * self.row_stride), self.column_count)
        }
    }

    /// Returns `row_count` sliding windows that start at `first_row` and are `step` rows apart.
    /// Each window concatenates `window_size` rows, which must be contiguous if there are several.
    #[inline(always)]
    pub fn windows(
        self,
        first_row: usize,
        row_count: usize,
        step: usize,
        window_size: usize,
    ) -> Self {
        assert!(
            row_count == 0 || first_row + (row_count - 1) * step + window_size <= self.row_count
        );
        assert!(window_size == 1 || self.row_stride == self.column_count);
        let start = self.start.wrapping_add(first_row.wrapping_mul(self.row_stride));
        Self {
            start,
            row_count,
            column_count: window_size * self.column_count,
            row_stride: step * self.row_stride,
            ..self
        }
    }

    #[inline(always)]
    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.row_count);
        Self {
            start: self.start.wrapping_add(rows.start * self.row_stride),
            row_count: rows.len(),
            ..self
        }
    }

    /// Returns chunk number `index`, where each chunk has `chunk_size` rows.
    #[inline(always)]
    pub fn get_row_chunk(self, index: usize, chunk_size: usize) -> Self {
        self.slice_rows(index * chunk_size..(index + 1) * chunk_size)
    }

    #[inline(always)]
    pub fn slice_columns(self, columns: Range<usize>) -> Self {
        assert!(columns.start <= columns.end && columns.end <= self.column_count);
        Self { start: self.start.wrapping_add(columns.start), column_count: columns.len(), ..self }
    }
}

impl<'a> MatrixViewMut<'a> {
    #[inline]
    pub fn new(data: &'a mut [f32], column_count: usize) -> Self {
        let (start, row_count) = (data.as_mut_ptr().cast_const(), data.len() / column_count);
        Self(
            MatrixView {
                start,
                row_count,
                column_count,
                row_stride: column_count,
                data: PhantomData,
            },
            PhantomData,
        )
    }

    #[inline(always)]
    pub fn view(&self) -> MatrixView<'_> {
        self.0
    }

    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut f32 {
        self.0.start.cast_mut()
    }

    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [f32] {
        assert!(index < self.0.row_count);
        // SAFETY: the row is in this view, which is borrowed for as long as the slice.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.as_mut_ptr().add(index * self.0.row_stride),
                self.0.column_count,
            )
        }
    }

    #[inline(always)]
    pub fn slice_rows(&mut self, rows: Range<usize>) -> MatrixViewMut<'_> {
        MatrixViewMut(self.0.slice_rows(rows), PhantomData)
    }

    #[inline(always)]
    pub fn slice_columns(&mut self, columns: Range<usize>) -> MatrixViewMut<'_> {
        MatrixViewMut(self.0.slice_columns(columns), PhantomData)
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> MatrixViewMut<'_> {
        MatrixViewMut(self.0, PhantomData)
    }

    /// Copies `src`, which must have the same row count, into the columns from `first_column`.
    #[inline(always)]
    pub fn copy_from<S: Simd>(&mut self, s: S, first_column: usize, src: MatrixView) {
        let mut dst = self.slice_columns(first_column..first_column + src.column_count);
        assert_eq!(dst.0.row_count, src.row_count);
        for index in 0..src.row_count {
            s.copy(dst.row(index), src.row(index));
        }
    }

    #[inline(always)]
    pub fn fill_zeros(&mut self) {
        for index in 0..self.0.row_count {
            self.row(index).fill(0.0);
        }
    }

    /// Splits the view into chunks of up to `chunk_size` rows, each with its row range.
    pub fn split_rows(self, chunk_size: usize) -> Vec<(Range<usize>, Self)> {
        let create_chunk =
            |rows: Range<usize>| (rows.clone(), Self(self.0.slice_rows(rows), PhantomData));
        split_range(0..self.0.row_count, chunk_size).map(create_chunk).collect()
    }

    /// Splits the view into chunks of up to `chunk_size` columns, each with its column range.
    pub fn split_columns(self, chunk_size: usize) -> Vec<(Range<usize>, Self)> {
        let create_chunk = |columns: Range<usize>| {
            (columns.clone(), Self(self.0.slice_columns(columns), PhantomData))
        };
        split_range(0..self.0.column_count, chunk_size).map(create_chunk).collect()
    }
}

/// Splits `range` into chunks of `chunk_size`. The last chunk may be shorter.
#[inline(always)]
pub fn split_range(range: Range<usize>, chunk_size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let chunk = start..range.end.min(start + chunk_size);
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// An f32 CPU tensor viewed as a matrix: one dimension is the columns, and the other dimensions,
/// flattened in order, are the rows.
pub struct TensorMatrix {
    tensor: Tensor,
    view: MatrixView<'static>,
}

impl TensorMatrix {
    /// Shares the storage of `tensor` if its strides allow that, and copies it otherwise.
    pub fn from_tensor(tensor: &Tensor, column_dim: usize) -> Self {
        assert!(
            passant_sys::is_kernel_compatible(tensor),
            "`tensor` must be f32 on the CPU, without autograd, autocast or tracing"
        );
        Self::try_view(tensor.shallow_clone(), column_dim).unwrap_or_else(|| {
            let mut copy = Self::allocate(&tensor.size(), column_dim);
            copy.tensor.copy_(tensor);
            copy
        })
    }

    /// Like [`Self::from_tensor`], with the last dimension as the columns.
    pub fn from_last_dim(tensor: &Tensor) -> Self {
        Self::from_tensor(tensor, tensor.dim() - 1)
    }

    /// Allocates an uninitialised tensor of `sizes`, and calls `write` to fill it.
    pub fn create_tensor(
        sizes: &[i64],
        column_dim: usize,
        write: impl FnOnce(MatrixViewMut),
    ) -> Tensor {
        let Self { tensor, view } = Self::allocate(sizes, column_dim);
        write(MatrixViewMut(view, PhantomData));
        tensor
    }

    pub fn view(&self) -> MatrixView<'_> {
        self.view
    }

    fn allocate(sizes: &[i64], column_dim: usize) -> Self {
        let (mut strides, mut next_stride) = (vec![1; sizes.len()], sizes[column_dim]);
        for index in (0..sizes.len()).rev().filter(|&index| index != column_dim) {
            strides[index] = next_stride;
            next_stride *= sizes[index];
        }
        let tensor = Tensor::empty_strided(sizes, &strides, (Kind::Float, Device::Cpu));
        let (start, column_count) =
            (tensor.data_ptr().cast_const().cast(), sizes[column_dim] as usize);
        let row_count = next_stride as usize / column_count;
        Self {
            tensor,
            view: MatrixView {
                start,
                row_count,
                column_count,
                row_stride: column_count,
                data: PhantomData,
            },
        }
    }

    fn try_view(tensor: Tensor, column_dim: usize) -> Option<Self> {
        let (sizes, strides) = (tensor.size(), tensor.stride());
        let (column_count, mut row_count, mut row_stride) = (sizes[column_dim], 1, None);
        // The stride of a dimension of size 1 is arbitrary.
        let mut has_uniform_stride = column_count == 1 || strides[column_dim] == 1;
        for index in (0..sizes.len()).rev().filter(|&i| i != column_dim && sizes[i] != 1) {
            has_uniform_stride &=
                strides[index] == *row_stride.get_or_insert(strides[index]) * row_count;
            row_count *= sizes[index];
        }
        let [row_count, column_count, row_stride] =
            [row_count, column_count, row_stride.unwrap_or(column_count)].map(|n| n as usize);
        let start = tensor.data_ptr().cast_const().cast();
        let view = MatrixView { start, row_count, column_count, row_stride, data: PhantomData };
        (has_uniform_stride && row_stride >= column_count).then_some(Self { tensor, view })
    }
}
