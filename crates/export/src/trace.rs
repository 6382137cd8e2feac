//! Traces one forward pass, through the C++ shim.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use passant_nn::Parameters;
use serde::Deserialize;
use tch::Tensor;
use torch_sys::C_tensor;

use crate::ExportError;

/// A traced forward pass.
pub(crate) struct Trace {
    pub torchscript: Vec<u8>,
    pub graph: Graph,
    /// The weights and constants, by the id of their value.
    pub tensors: HashMap<usize, Tensor>,
}

#[derive(Deserialize)]
pub(crate) struct Graph {
    pub input: Value,
    pub output: usize,
    pub nodes: Vec<Node>,
}

/// A call of an ATen op, with every argument in the order of its schema.
#[derive(Deserialize)]
pub(crate) struct Node {
    pub op: String,
    pub inputs: Vec<usize>,
    pub outputs: Vec<Value>,
}

/// A tensor if it has a `kind`; otherwise a number, a list or nothing.
#[derive(Deserialize)]
pub(crate) struct Value {
    pub id: usize,
    pub kind: Option<String>,
    #[serde(default)]
    pub sizes: Vec<i64>,
    pub int: Option<i64>,
    /// The bits of an `f64`, because JSON cannot represent infinity.
    pub float_bits: Option<u64>,
}

struct Context<'a> {
    forward: &'a dyn Fn(&Tensor) -> Tensor,
    tensors: HashMap<usize, Tensor>,
    buffers: [Vec<u8>; 3],
}

#[repr(C)]
struct TraceRequest<'a, 'b> {
    context: &'a mut Context<'b>,
    example: *const C_tensor,
    tensor_count: usize,
    names: *const *const c_char,
    tensors: *const *const C_tensor,
    metadata: *const c_char,
    forward: extern "C" fn(&mut Context, *mut C_tensor) -> *mut C_tensor,
    store_tensor: extern "C" fn(&mut Context, usize, *mut C_tensor),
    store_bytes: extern "C" fn(&mut Context, c_int, *const u8, usize),
}

#[allow(improper_ctypes, reason = "the shim only passes `context` back")]
unsafe extern "C" {
    fn passant_trace(request: &mut TraceRequest);
}

extern "C" fn forward(context: &mut Context, input: *mut C_tensor) -> *mut C_tensor {
    // SAFETY: the shim passes a live tensor.
    let input = unsafe { Tensor::clone_from_ptr(input) };
    let output = catch_unwind(AssertUnwindSafe(|| (context.forward)(&input)));
    output.map_or(std::ptr::null_mut(), |output| std::mem::ManuallyDrop::new(output).as_mut_ptr())
}

extern "C" fn store_tensor(context: &mut Context, id: usize, tensor: *mut C_tensor) {
    // SAFETY: the shim passes a live tensor.
    context.tensors.insert(id, unsafe { Tensor::clone_from_ptr(tensor) });
}

extern "C" fn store_bytes(
    context: &mut Context,
    buffer_index: c_int,
    bytes: *const u8,
    length: usize,
) {
    // SAFETY: the shim passes a string's data and length.
    context.buffers[buffer_index as usize] =
        unsafe { std::slice::from_raw_parts(bytes, length) }.to_vec();
}

/// Traces `pass` on `example`, with `parameters` registered as the module's parameters.
pub(crate) fn trace_forward(
    parameters: &Parameters,
    example: &Tensor,
    metadata: &str,
    pass: &dyn Fn(&Tensor) -> Tensor,
) -> Result<Trace, ExportError> {
    let to_error = |cause: &dyn std::fmt::Display| ExportError::Trace(cause.to_string());
    // A dot would name a submodule.
    let names = parameters.named_tensors().map(|(name, _)| CString::new(name.replace('.', "_")));
    let names = names.collect::<Result<Vec<_>, _>>().map_err(|error| to_error(&error))?;
    let metadata = CString::new(metadata).map_err(|error| to_error(&error))?;
    let name_pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let tensors: Vec<_> = parameters.named_tensors().map(|(_, tensor)| tensor.as_ptr()).collect();
    let mut context =
        Context { forward: pass, tensors: HashMap::new(), buffers: Default::default() };
    let mut request = TraceRequest {
        context: &mut context,
        example: example.as_ptr(),
        tensor_count: tensors.len(),
        names: name_pointers.as_ptr(),
        tensors: tensors.as_ptr(),
        metadata: metadata.as_ptr(),
        forward,
        store_tensor,
        store_bytes,
    };
    // SAFETY: everything that `request` points to outlives the call, and the shim keeps none of it.
    tch::no_grad(|| unsafe { passant_trace(&mut request) });
    let Context { tensors, buffers: [torchscript, graph, error], .. } = context;
    if !error.is_empty() {
        return Err(to_error(&String::from_utf8_lossy(&error)));
    }
    let graph = serde_json::from_slice(&graph).map_err(|error| to_error(&error))?;
    Ok(Trace { torchscript, graph, tensors })
}
