//! Safe wrappers for the C++ shim and libc.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use tch::Tensor;
use torch_sys::C_tensor;

unsafe extern "C" {
    safe fn passant_get_torch_version() -> *const c_char;
    safe fn passant_get_cpu_capability() -> *const c_char;
    safe fn passant_swap_autocast(is_cuda: bool, enabled: bool) -> c_int;
    fn passant_is_kernel_compatible(tensor: *const C_tensor) -> bool;
    fn passant_get_tensor_version(tensor: *const C_tensor) -> i64;
}

fn read_static_string(function: extern "C" fn() -> *const c_char) -> &'static str {
    let pointer = function();
    if pointer.is_null() {
        return "unknown";
    }
    // SAFETY: a non-null pointer from the shim is a NUL-terminated string with static lifetime.
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap_or("unknown")
}

/// Returns the libtorch version that this program was built against, such as `2.16.0`.
pub fn get_torch_version() -> &'static str {
    read_static_string(passant_get_torch_version)
}

/// Returns the instruction set that libtorch's kernels use on this CPU, such as `AVX2`.
pub fn get_cpu_capability() -> &'static str {
    read_static_string(passant_get_cpu_capability)
}

/// Enables or disables this thread's bfloat16 autocast for `device`, and returns the previous
/// state.
pub(crate) fn swap_autocast(device: tch::Device, enabled: bool) -> bool {
    let previous_state = passant_swap_autocast(device.is_cuda(), enabled);
    assert!(previous_state >= 0, "libtorch failed to set autocast to {enabled} for {device:?}");
    previous_state == 1
}

/// Whether a custom kernel may replace libtorch's for `tensor`: it is a non-empty f32 CPU tensor,
/// and this thread has no autograd, autocast or tracing that the kernel would bypass.
pub fn is_kernel_compatible(tensor: &Tensor) -> bool {
    // SAFETY: the pointer comes from a valid tensor.
    unsafe { passant_is_kernel_compatible(tensor.as_ptr()) }
}

/// Returns the version counter of `tensor`, which increases on every in-place modification of it or
/// of a view of it.
pub fn get_tensor_version(tensor: &Tensor) -> i64 {
    // SAFETY: the pointer comes from a valid tensor.
    unsafe { passant_get_tensor_version(tensor.as_ptr()) }
}

/// A tensor that several threads may read concurrently, such as a weight.
#[derive(Debug)]
pub struct Shared(Tensor);

// SAFETY: libtorch allows concurrent reads of a tensor. This adds no new way to write during a
// read, since `shallow_clone` already returns an alias that is `Send`.
unsafe impl Sync for Shared {}

impl From<Tensor> for Shared {
    fn from(tensor: Tensor) -> Self {
        Self(tensor)
    }
}

impl std::ops::Deref for Shared {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

/// Configures glibc's allocator to reuse freed memory instead of returning it to the operating
/// system, which avoids page faults on every large tensor allocation. It affects the whole process,
/// so only binaries should call it. It is a no-op without glibc.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets tuning values of the allocator, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_MXFAST, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, c_int::MAX);
    }
}

/// Exits the process with `exit_code`, skipping the 0.1 s that libtorch takes to unregister its
/// operators. Standard output is flushed; no destructor or exit handler runs.
pub fn exit_without_cleanup(exit_code: u8) -> ! {
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(exit_code.into()) }
}
