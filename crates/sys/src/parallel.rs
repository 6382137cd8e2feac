//! Data parallelism on libtorch's OpenMP threads. A second thread pool would oversubscribe the
//! cores.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::openmp;

/// Returns the number of threads that [`run_parallel`] would use if called here. It is 1 inside a
/// parallel region or inside [`run_single_threaded`].
pub fn get_thread_count() -> usize {
    if openmp::is_in_parallel_region() { 1 } else { tch::get_num_threads().max(1) as usize }
}

/// Runs `task` with intra-op parallelism disabled, for callers that already run one thread per
/// core.
pub fn run_single_threaded<T>(task: impl FnOnce() -> T) -> T {
    struct ThreadCountGuard(i32);
    impl Drop for ThreadCountGuard {
        fn drop(&mut self) {
            openmp::set_thread_count(self.0);
        }
    }
    // `get_num_threads` triggers libtorch's lazy per-thread initialisation, which would otherwise
    // overwrite the thread count set on the next line.
    let _guard = ThreadCountGuard(tch::get_num_threads());
    openmp::set_thread_count(1);
    task()
}

/// Calls `task` on each of `items`. Thread `i` starts with item `i`, so that consecutive layers
/// process the same rows on the same core and hit its cache. The remaining items are scheduled
/// dynamically.
pub fn run_parallel<T: Send>(items: Vec<T>, task: impl Fn(T) + Sync) {
    if items.len() < 2 || get_thread_count() == 1 {
        return items.into_iter().for_each(task);
    }
    let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
    let (dynamic_index, panic_payload) = (AtomicUsize::new(0), Mutex::new(None));
    openmp::run_parallel_region(&|thread_index, thread_count| {
        let dynamic_indices =
            std::iter::repeat_with(|| thread_count + dynamic_index.fetch_add(1, Ordering::Relaxed));
        let assigned_items =
            [thread_index].into_iter().chain(dynamic_indices).map_while(|index| items.get(index));
        let run = || assigned_items.filter_map(|item| item.lock().ok()?.take()).for_each(&task);
        if let (Err(payload), Ok(mut slot)) =
            (catch_unwind(AssertUnwindSafe(run)), panic_payload.lock())
        {
            *slot = Some(payload);
        }
    });
    if let Ok(Some(payload)) = panic_payload.into_inner() {
        resume_unwind(payload);
    }
}

/// Applies `task` to each of `items` in parallel, one thread per item, and returns the results in
/// input order.
pub fn map_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().collect();
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    run_parallel(items.into_iter().zip(&mut results).collect(), |(item, slot)| {
        *slot = Some(task(item))
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_preserves_order_and_nested_regions_are_single_threaded() {
        assert_eq!(
            map_parallel(0..50, |i| (i, get_thread_count())),
            (0..50).map(|i| (i, 1)).collect::<Vec<_>>()
        );
        let initial_count = get_thread_count();
        assert_eq!((run_single_threaded(get_thread_count), get_thread_count()), (1, initial_count));
    }

    #[test]
    #[should_panic(expected = "item 1 failed")]
    fn worker_panic_propagates_to_the_caller() {
        run_parallel(vec![0, 1, 2], |item| assert!(item != 1, "item 1 failed"));
    }
}
