//! Validation of op arguments before they are passed to libtorch.

use tch::{Device, Kind, Tensor};

/// An invalid op argument, or an error from libtorch.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum OpError {
    #[error("`{argument}` must have the shape {expected}, but has {actual:?}")]
    Shape { argument: &'static str, expected: String, actual: Vec<i64> },
    #[error("`{argument}` must have {expected} dtype, but has {actual:?}")]
    Kind { argument: &'static str, expected: &'static str, actual: Kind },
    #[error("`{argument}` is on {actual:?}, but the first argument is on {expected:?}")]
    Device { argument: &'static str, expected: Device, actual: Device },
    #[error("`{argument}` must be {expected}")]
    Value { argument: &'static str, expected: &'static str },
    #[error("libtorch failed: {0}")]
    Torch(#[from] tch::TchError),
}

/// A tensor argument and its name in error messages.
#[derive(Clone, Copy)]
pub(crate) struct Argument<'a>(pub &'static str, pub &'a Tensor);

impl Argument<'_> {
    pub fn create_shape_error(self, expected: impl Into<String>) -> OpError {
        OpError::Shape { argument: self.0, expected: expected.into(), actual: self.1.size() }
    }

    /// Checks that the tensor is floating-point with `N` dimensions, and returns their sizes. Only
    /// the first size may be zero.
    pub fn check_float_dims<const N: usize>(self, layout: &str) -> Result<[i64; N], OpError> {
        if !self.1.is_floating_point() {
            let (expected, actual) = ("a floating-point", self.1.kind());
            return Err(OpError::Kind { argument: self.0, expected, actual });
        }
        let sizes = <[i64; N]>::try_from(self.1.size()).ok();
        sizes
            .filter(|sizes| !sizes[1..].contains(&0))
            .ok_or_else(|| self.create_shape_error(layout))
    }

    pub fn check_shape(self, expected: &[i64]) -> Result<Self, OpError> {
        if self.1.size() == expected {
            Ok(self)
        } else {
            Err(self.create_shape_error(format!("{expected:?}")))
        }
    }

    pub fn check_same_device(self, reference: &Tensor) -> Result<Self, OpError> {
        let (expected, actual) = (reference.device(), self.1.device());
        if expected == actual {
            Ok(self)
        } else {
            Err(OpError::Device { argument: self.0, expected, actual })
        }
    }

    /// Checks that the tensor is a boolean mask over the `[batch, tokens]` of `reference`.
    pub fn check_mask(self, reference: &Tensor) -> Result<(), OpError> {
        match self.check_shape(&reference.size()[..2])?.check_same_device(reference)?.1.kind() {
            Kind::Bool => Ok(()),
            actual => Err(OpError::Kind { argument: self.0, expected: "the boolean", actual }),
        }
    }
}
