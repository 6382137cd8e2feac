//! Custom libtorch autograd functions whose backward pass is written in Rust.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::get_tensor_version;

type BackwardFn = Box<dyn Fn(&Tensor) -> Vec<Option<Tensor>> + Send>;

unsafe extern "C" {
    fn passant_record_autograd_node(
        output: *const C_tensor,
        inputs: *const *const C_tensor,
        input_count: usize,
        closure: *mut c_void,
        call_backward: unsafe extern "C" fn(*mut c_void, *mut C_tensor, *mut c_void) -> bool,
        drop_closure: unsafe extern "C" fn(*mut c_void),
    ) -> bool;
    fn passant_append_gradient(gradient_list: *mut c_void, gradient: *const C_tensor);
}

unsafe extern "C" fn call_backward(
    closure: *mut c_void,
    gradient: *mut C_tensor,
    gradient_list: *mut c_void,
) -> bool {
    // SAFETY: `closure` is the box that `register_backward` allocated, and the shim keeps
    // `gradient` and `gradient_list` valid during the call.
    let run = || unsafe {
        for input_gradient in (*closure.cast::<BackwardFn>())(&Tensor::clone_from_ptr(gradient)) {
            passant_append_gradient(
                gradient_list,
                input_gradient.as_ref().map_or(std::ptr::null(), Tensor::as_ptr),
            );
        }
    };
    catch_unwind(AssertUnwindSafe(run)).is_ok()
}

unsafe extern "C" fn drop_closure(closure: *mut c_void) {
    // SAFETY: the shim calls this once, with the box that `register_backward` allocated.
    drop(unsafe { Box::from_raw(closure.cast::<BackwardFn>()) });
}

/// Records in the autograd graph that `output`, a new tensor, was computed from `inputs`.
/// `backward` receives the inputs and the gradient of `output`, and returns a gradient for each
/// input that requires one. Double backward is not supported.
pub fn register_backward(
    output: Tensor,
    inputs: &[&Tensor],
    backward: impl Fn(&[Tensor], &Tensor) -> Vec<Option<Tensor>> + Send + 'static,
) -> Tensor {
    let saved_inputs: Vec<_> = inputs.iter().map(|input| input.shallow_clone()).collect();
    let sum_versions = |tensors: &[Tensor]| tensors.iter().map(get_tensor_version).sum::<i64>();
    let saved_version = sum_versions(&saved_inputs);
    let closure: BackwardFn = Box::new(move |gradient| {
        assert_eq!(
            sum_versions(&saved_inputs),
            saved_version,
            "an input was modified in place before the backward pass"
        );
        backward(&saved_inputs, gradient)
    });
    let (inputs, closure): (Vec<_>, _) =
        (inputs.iter().map(|input| input.as_ptr()).collect(), Box::into_raw(Box::new(closure)));
    // SAFETY: the tensor pointers are valid, and both callbacks expect this box's type.
    let is_recorded = unsafe {
        passant_record_autograd_node(
            output.as_ptr(),
            inputs.as_ptr(),
            inputs.len(),
            closure.cast(),
            call_backward,
            drop_closure,
        )
    };
    assert!(is_recorded, "libtorch failed to record the autograd node");
    output
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn backward_closure_computes_the_gradient_and_is_dropped_with_the_graph() {
        let (x, reference_counter) =
            (Tensor::from_slice(&[2f32, 3.0]).set_requires_grad(true), Arc::new(2.0));
        let factor = reference_counter.clone();
        let square = register_backward(x.detach().square(), &[&x], move |inputs, gradient| {
            vec![Some(&inputs[0] * gradient * *factor)]
        });
        (square * 5.0).sum(None).backward();
        assert_eq!(Vec::<f32>::try_from(x.grad()).unwrap(), [20.0, 30.0]);
        assert_eq!(Arc::strong_count(&reference_counter), 1);
    }
}
