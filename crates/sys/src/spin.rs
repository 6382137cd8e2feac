//! Sets how long libtorch's OpenMP threads spin before they sleep.
//!
//! By default they spin for milliseconds at every barrier. When another process occupies a core,
//! two threads share one core, and each spins while the thread that it waits for is descheduled.
//!
//! OpenMP reads `GOMP_SPINCOUNT` only when it is loaded. The only earlier hook, `.preinit_array`,
//! runs before libc is initialised, when environment entries can be replaced but not added. So the
//! setting temporarily replaces the `PATH` entry while the shared libraries load. Re-executing the
//! process instead would link libtorch twice.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicPtr, Ordering};

const SPIN_COUNT_ENTRY: &CStr = c"GOMP_SPINCOUNT=2000";

static SAVED_PATH_ENTRY: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

pub type InitHook = unsafe extern "C" fn(c_int, *const *const c_char, *mut *mut c_char);

/// # Safety
///
/// Must be called only from `.preinit_array`, with [`restore_path`] in `.init_array`.
pub unsafe extern "C" fn set_spin_count(
    _: c_int,
    _: *const *const c_char,
    environment: *mut *mut c_char,
) {
    // SAFETY: the loader passes a null-terminated list of strings, and there is one thread.
    unsafe {
        let find_entry = |prefix: &[u8]| {
            let mut entries =
                (0..).map(|i| environment.add(i)).take_while(|entry| !entry.read().is_null());
            entries.find(|entry| CStr::from_ptr(entry.read()).to_bytes().starts_with(prefix))
        };
        if find_entry(b"GOMP_SPINCOUNT=").or(find_entry(b"OMP_WAIT_POLICY=")).is_none()
            && let Some(entry) = find_entry(b"PATH=")
        {
            SAVED_PATH_ENTRY
                .store(entry.replace(SPIN_COUNT_ENTRY.as_ptr().cast_mut()), Ordering::Relaxed);
        }
    }
}

/// # Safety
///
/// Must be called only from `.init_array`.
pub unsafe extern "C" fn restore_path(_: c_int, _: *const *const c_char, _: *mut *mut c_char) {
    let path = SAVED_PATH_ENTRY.load(Ordering::Relaxed);
    if !path.is_null() {
        // SAFETY: the string has static lifetime, and the program has not spawned threads yet.
        unsafe { libc::putenv(path) };
    }
}
