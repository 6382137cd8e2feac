//! The epilogue: element-wise ops applied to a layer's accumulators before they are stored.

use std::ops::Range;

use super::matrix::{MatrixView, MatrixViewMut};
use super::simd::Simd;
use crate::Activation;

/// `activation(sums + addend) * multiplier`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub addend: Option<MatrixView<'a>>,
    pub activation: Activation,
    pub multiplier: Option<MatrixView<'a>>,
}

/// The activations that are cheap enough to apply while the accumulators are in registers.
#[derive(Clone, Copy, Default)]
pub enum InlineActivation {
    #[default]
    Identity,
    Relu,
    HardSwish,
}

impl InlineActivation {
    #[inline(always)]
    pub fn apply<S: Simd>(self, s: S, sums: &mut [S::V]) {
        match self {
            Self::Identity => {}
            Self::Relu => {
                for sum in sums {
                    *sum = s.max(s.splat(0.0), *sum);
                }
            }
            Self::HardSwish => {
                for sum in sums {
                    *sum = *sum * hard_sigmoid(s, *sum);
                }
            }
        }
    }

    /// Returns the derivative at `x`.
    #[inline(always)]
    pub fn compute_derivative<S: Simd>(self, s: S, x: S::V) -> S::V {
        match self {
            Self::Identity => s.splat(1.0),
            Self::Relu => heaviside(s, x),
            Self::HardSwish => {
                let is_quadratic = heaviside(s, s.splat(9.0) - x * x);
                s.fma(x * is_quadratic, s.splat(1.0 / 6.0), hard_sigmoid(s, x))
            }
        }
    }
}

/// Returns 1 if `x > 0`, and 0 otherwise.
#[inline(always)]
fn heaviside<S: Simd>(s: S, x: S::V) -> S::V {
    s.min(s.splat(1.0), s.max(s.splat(0.0), x * s.splat(1e30)))
}

impl Epilogue<'_> {
    #[inline]
    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        let [addend, multiplier] =
            [self.addend, self.multiplier].map(|matrix| Some(matrix?.slice_rows(rows.clone())));
        Self { addend, multiplier, ..self }
    }

    #[inline]
    pub fn slice_columns(self, columns: Range<usize>) -> Self {
        let [addend, multiplier] = [self.addend, self.multiplier]
            .map(|matrix| Some(matrix?.slice_columns(columns.clone())));
        Self { addend, multiplier, ..self }
    }

    /// Removes and returns the activation, if it can be inlined and no addend precedes it.
    pub fn take_inline_activation(&mut self) -> InlineActivation {
        let activation = match (self.addend, self.activation) {
            (None, Activation::Relu) => InlineActivation::Relu,
            (None, Activation::HardSwish) => InlineActivation::HardSwish,
            _ => return InlineActivation::Identity,
        };
        self.activation = Activation::Identity;
        activation
    }

    pub fn is_empty(self) -> bool {
        self.addend.is_none()
            && self.activation == Activation::Identity
            && self.multiplier.is_none()
    }

    /// Applies the whole epilogue to `sums` in place.
    pub fn apply<S: Simd>(self, s: S, mut sums: MatrixViewMut) {
        if self.is_empty() {
            return;
        }
        s.run(
            #[inline(always)]
            move || {
                macro_rules! map_row {
                    ($row:ident, $x:ident => $value:expr) => {
                        for chunk in $row.chunks_mut(S::LANES) {
                            let $x = s.load(chunk);
                            s.store(chunk, $value);
                        }
                    };
                }
                for index in 0..sums.view().row_count() {
                    let row = sums.row(index);
                    if let Some(addend) = self.addend {
                        row.iter_mut()
                            .zip(addend.row(index))
                            .for_each(|(sum, addend)| *sum += addend);
                    }
                    match self.activation {
                        Activation::Identity => {}
                        Activation::Relu => map_row!(row, x => s.max(s.splat(0.0), x)),
                        Activation::HardSwish => map_row!(row, x => x * hard_sigmoid(s, x)),
                        Activation::HardSigmoid => map_row!(row, x => hard_sigmoid(s, x)),
                        Activation::Sigmoid => map_row!(row, x => sigmoid(s, x)),
                        Activation::Gelu => map_row!(row, x => gelu(s, x)),
                    }
                    if let Some(multiplier) = self.multiplier {
                        row.iter_mut()
                            .zip(multiplier.row(index))
                            .for_each(|(sum, multiplier)| *sum *= multiplier);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn hard_sigmoid<S: Simd>(s: S, x: S::V) -> S::V {
    s.min(s.splat(1.0), s.max(s.splat(0.0), s.fma(x, s.splat(1.0 / 6.0), s.splat(0.5))))
}

#[inline(always)]
fn sigmoid<S: Simd>(s: S, x: S::V) -> S::V {
    s.splat(1.0) / (s.splat(1.0) + s.exp(s.splat(0.0) - x))
}

/// Approximates the normal CDF with Abramowitz and Stegun's formula 26.2.19, whose error is at most
/// 1.5e-7.
#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::V) -> S::V {
    let zero = s.splat(0.0);
    let magnitude = s.min(s.splat(12.0), s.max(zero - x, x));
    let coefficients =
        [5.383e-6, 4.88906e-5, 3.80036e-5, 3.277_626_3e-3, 2.114_100_6e-2, 4.986_735e-2, 1.0];
    let mut power = s.evaluate_polynomial(magnitude, coefficients);
    for _ in 0..4 {
        power = power * power;
    }
    s.fma(magnitude / power, s.splat(-0.5), s.max(zero, x))
}
