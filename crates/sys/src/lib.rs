#![doc = include_str!("../README.md")]

mod autograd;
mod device;
mod ffi;
mod openmp;
mod parallel;
mod precision;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[doc(hidden)]
pub mod spin;

pub use autograd::register_backward;
pub use device::{DeviceError, apply_cpu_quota, detect_cpu_features, parse_device, select_gpu};
pub use ffi::{
    Shared, exit_without_cleanup, get_cpu_capability, get_tensor_version, get_torch_version,
    is_kernel_compatible, keep_freed_memory,
};
pub use parallel::{get_thread_count, map_parallel, run_parallel, run_single_threaded};
pub use precision::Precision;
pub use tch;

/// Lowers the spin count of libtorch's OpenMP threads, so that they sleep sooner and the program
/// stays fast under CPU contention. Invoke it at module level, next to `main`.
///
/// It does not override `GOMP_SPINCOUNT` or `OMP_WAIT_POLICY` if the user sets one. It is a no-op
/// if `PATH` is unset, and on targets other than Linux with glibc.
#[macro_export]
macro_rules! spin_briefly {
    () => {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(link_section = ".preinit_array")]
            #[used]
            static PREINIT_HOOK: $crate::spin::InitHook = $crate::spin::set_spin_count;
            #[unsafe(link_section = ".init_array")]
            #[used]
            static INIT_HOOK: $crate::spin::InitHook = $crate::spin::restore_path;
        };
    };
}
