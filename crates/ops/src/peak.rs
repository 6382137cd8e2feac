//! Measurement of the CPU's peak throughput.

use std::time::Instant;

use crate::kernels::{dispatch, peak::run_gemm_loop};
use crate::{Arithmetic, InstructionSet};

impl InstructionSet {
    /// Measures the multiply-adds per second of the GEMM microkernel on cached data, using all
    /// threads. It returns the best of 8 runs, and takes about 0.1 s.
    pub fn measure_peak_throughput(self, arithmetic: Arithmetic) -> f64 {
        const ITERATION_COUNT: usize = 10_000;
        let measure = |_| {
            let start = Instant::now();
            let use_int16 = arithmetic == Arithmetic::Int16;
            let run_thread = |_| dispatch!(self, s => run_gemm_loop(s, use_int16, ITERATION_COUNT));
            let mac_counts =
                passant_sys::map_parallel(0..passant_sys::get_thread_count(), run_thread);
            mac_counts.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
        };
        (0..8).map(measure).fold(0.0, f64::max)
    }
}
