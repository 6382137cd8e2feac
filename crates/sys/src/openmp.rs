//! Bindings to the OpenMP runtime that libtorch loads on Linux. On other targets, parallel regions
//! run on one thread.
#![allow(unsafe_code)]

/// Receives the thread index and the thread count. It must not unwind.
type ThreadTask<'a> = &'a (dyn Fn(usize, usize) + Sync);

cfg_select! {
    target_os = "linux" => {
        use std::ffi::{c_int, c_uint, c_void};

        #[link(name = "gomp")]
        unsafe extern "C" {
            fn GOMP_parallel(
                trampoline: extern "C" fn(*const c_void),
                data: *const c_void,
                thread_count: c_uint,
                flags: c_uint,
            );
            safe fn omp_get_thread_num() -> c_int;
            safe fn omp_get_num_threads() -> c_int;
            safe fn omp_in_parallel() -> c_int;
            safe fn omp_set_num_threads(thread_count: c_int);
        }

        pub(crate) fn run_parallel_region(task: ThreadTask) {
            extern "C" fn trampoline(data: *const c_void) {
                // SAFETY: `data` points to the `task` argument below, which outlives the parallel
                // region and is `Sync`.
                let task = unsafe { *data.cast::<ThreadTask>() };
                task(omp_get_thread_num() as usize, omp_get_num_threads() as usize);
            }
            // SAFETY: `#pragma omp parallel` compiles to this call. It returns after all threads
            // have finished.
            unsafe { GOMP_parallel(trampoline, (&raw const task).cast(), 0, 0) }
        }

        pub(crate) fn is_in_parallel_region() -> bool {
            omp_in_parallel() != 0
        }

        /// Sets the thread count of the parallel regions that this thread starts.
        pub(crate) fn set_thread_count(thread_count: i32) {
            omp_set_num_threads(thread_count);
        }
    }
    _ => {
        pub(crate) fn run_parallel_region(task: ThreadTask) {
            task(0, 1);
        }

        pub(crate) fn is_in_parallel_region() -> bool {
            true
        }

        pub(crate) fn set_thread_count(_: i32) {}
    }
}
