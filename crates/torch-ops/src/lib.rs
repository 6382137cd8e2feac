#![doc = include_str!("../README.md")]
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use passant_ops::{MergeOptions, OpError};
use tch::Tensor;
use torch_sys::C_tensor;

unsafe extern "C" {
    safe fn passant_operators_are_registered() -> bool;
}

/// Whether the operators are registered with libtorch's dispatcher. Static initialisers register
/// them when the program or library is loaded. Calling this function prevents the linker from
/// removing them as unused.
#[unsafe(no_mangle)]
pub extern "C" fn passant_operators_loaded() -> bool {
    passant_operators_are_registered()
}

/// Runs the operator named `op`. An optional tensor is last in `inputs`, and is omitted if it is
/// `None`.
fn run_operator(op: &str, inputs: &[Tensor], scalars: &[f64]) -> Result<Vec<Tensor>, OpError> {
    Ok(match (op, inputs, scalars) {
        ("strip_pool", [features], []) => {
            let strips = passant_ops::strip_pool(features)?;
            vec![strips.rows, strips.columns]
        }
        ("atrous_conv2d", [input, weight, bias @ ..], &[dilation]) => {
            vec![passant_ops::atrous_conv2d(input, weight, bias.first(), dilation as i64)?]
        }
        ("gi_star", [values, weights, live @ ..], []) => {
            vec![passant_ops::gi_star(values, weights, live.first())?]
        }
        ("bipartite_merge", [tokens, scores, live @ ..], &[threshold, eta]) => {
            // `scores` only selects tokens, so its exact gradient is 0.
            let (scores, threshold) = (scores.f_detach()?, Tensor::from(threshold as f32));
            let spots = passant_ops::select_spots(&scores, &threshold, live.first())?;
            let options = MergeOptions { eta, ..MergeOptions::default() };
            let merged = passant_ops::bipartite_merge(tokens, &scores, &spots, options)?;
            vec![merged.tokens, merged.roles]
        }
        _ => {
            return Err(OpError::Value {
                argument: "op",
                expected: "the name of a registered operator, with matching arguments",
            });
        }
    })
}

/// The arguments and result callbacks of one call. The C++ shim initialises it.
#[repr(C)]
struct OperatorCall {
    op: *const c_char,
    inputs: [*mut C_tensor; 3],
    scalars: [f64; 2],
    scalar_count: usize,
    context: *mut c_void,
    push_output: extern "C" fn(*mut c_void, *const C_tensor),
    set_error: extern "C" fn(*mut c_void, *const u8, usize),
}

/// # Safety
/// `call.op` is a NUL-terminated string, and each of `call.inputs` is a valid tensor or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn passant_run_operator(call: &OperatorCall) {
    let run = || {
        // SAFETY: the caller guarantees that `call.op` is a valid C string.
        let op = unsafe { CStr::from_ptr(call.op) }.to_string_lossy();
        let input_pointers = call.inputs.into_iter().filter(|tensor| !tensor.is_null());
        // SAFETY: the caller guarantees that the non-null pointers are valid tensors.
        let inputs: Vec<_> =
            input_pointers.map(|tensor| unsafe { Tensor::clone_from_ptr(tensor) }).collect();
        run_operator(&op, &inputs, &call.scalars[..call.scalar_count])
            .map_err(|error| error.to_string())
    };
    let result = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        Err(payload.downcast_ref::<String>().map_or("the operator panicked".into(), |message| {
            format!("the operator panicked: {message}")
        }))
    });
    match result {
        Ok(outputs) => {
            outputs.iter().for_each(|output| (call.push_output)(call.context, output.as_ptr()))
        }
        Err(message) => (call.set_error)(call.context, message.as_ptr(), message.len()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn operators_are_registered_with_the_dispatcher() {
        assert!(super::passant_operators_loaded());
    }
}
