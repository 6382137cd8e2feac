//! Safe functions over the C++ shim: fused steps of SGD and AdamW, and a group of processes on Gloo.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::TcpListener;
use std::os::fd::IntoRawFd;

use tch::Tensor;
use torch_sys::C_tensor;

use crate::TrainError;
use crate::rendezvous::Rendezvous;

/// The hyperparameters of one step. `number` starts at 1.
#[repr(C)]
pub(crate) struct FusedStep {
    pub number: f64,
    pub rate: f64,
    pub momentum: f64,
    pub beta2: f64,
    pub weight_decay: f64,
    pub epsilon: f64,
}

unsafe extern "C" {
    fn passant_run_optimiser_step(
        tensors: *const *const C_tensor,
        count: usize,
        moment_count: usize,
        options: &FusedStep,
    ) -> *const c_char;
    fn passant_init_process_group(
        host: *const c_char,
        port: u16,
        is_server: bool,
        listener_descriptor: c_int,
        device_address: *const c_char,
        prefix: *const c_char,
        rank: c_int,
        size: c_int,
        group: *mut *mut c_void,
    ) -> *const c_char;
    fn passant_all_reduce_sum(group: *mut c_void, tensor: *const C_tensor) -> *const c_char;
    fn passant_destroy_process_group(group: *mut c_void);
}

pub(crate) struct ProcessGroup(*mut c_void);

// SAFETY: a c10d backend is not bound to a thread.
unsafe impl Send for ProcessGroup {}

/// # Safety
/// `message` must be the result of this thread's last call to the shim.
unsafe fn check_status(message: *const c_char) -> Result<(), TrainError> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: `message` is a NUL-terminated string until the next call to the shim.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    Err(TrainError::Distributed(message.lines().next().unwrap_or_default().into()))
}

impl FusedStep {
    /// Updates weights and their moments in one pass. A row of `tensors` is a weight, its gradient
    /// and its moments: one for SGD, and two for AdamW.
    pub fn apply(&self, tensors: &[Vec<&Tensor>]) {
        let row_length = tensors[0].len();
        let is_valid_row = |row: &Vec<&Tensor>| {
            row.len() == row_length
                && row
                    .iter()
                    .all(|tensor| tensor.is_contiguous() && tensor.numel() == row[0].numel())
        };
        assert!((3..=4).contains(&row_length) && tensors.iter().all(is_valid_row));
        let get_column = |index: usize| tensors.iter().map(move |row| row[index].as_ptr());
        let pointers: Vec<_> = (0..row_length).flat_map(get_column).collect();
        // SAFETY: the tensors are live, and those of a row have the same memory layout.
        let status = unsafe {
            check_status(passant_run_optimiser_step(
                pointers.as_ptr(),
                tensors.len(),
                row_length - 2,
                self,
            ))
        };
        status.expect("libtorch updates f32 weights");
    }
}

impl ProcessGroup {
    /// Waits for all processes of the job.
    pub fn join(rendezvous: &Rendezvous) -> Result<Self, TrainError> {
        let Rendezvous { store_port: port, is_server, loopback_address, .. } = *rendezvous;
        // Unless it is given a socket, libtorch's store listens on every interface.
        let listener = loopback_address.filter(|_| is_server).map(|address| {
            TcpListener::bind((address, port)).map_err(|error| {
                TrainError::Distributed(format!("cannot listen on MASTER_PORT {port}: {error}"))
            })
        });
        let listener_descriptor = listener.transpose()?.map_or(-1, IntoRawFd::into_raw_fd);
        let device_address =
            loopback_address.map(|address| address.to_string()).unwrap_or_default();
        let [host, prefix, device_address] =
            [&rendezvous.store_host, &rendezvous.key_prefix, &device_address].map(|text| {
                CString::new(text.as_str()).expect("an environment variable has no NUL byte")
            });
        let mut group = std::ptr::null_mut();
        // SAFETY: the strings are NUL-terminated and outlive the call. The store owns the socket.
        unsafe {
            check_status(passant_init_process_group(
                host.as_ptr(),
                port,
                is_server,
                listener_descriptor,
                device_address.as_ptr(),
                prefix.as_ptr(),
                rendezvous.rank.into(),
                rendezvous.world_size.into(),
                &mut group,
            ))?
        };
        Ok(Self(group))
    }

    /// Replaces a contiguous CPU tensor by its sum over all ranks.
    pub fn all_reduce_sum(&self, tensor: &Tensor) -> Result<(), TrainError> {
        // SAFETY: both pointers are live.
        unsafe { check_status(passant_all_reduce_sum(self.0, tensor.as_ptr())) }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `passant_init_process_group`, and is not used again.
        unsafe { passant_destroy_process_group(self.0) }
    }
}
