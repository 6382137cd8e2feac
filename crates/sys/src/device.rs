//! Device selection, the CPU quota and CPU feature detection.

use tch::{Cuda, Device};

/// An invalid or unavailable device.
#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    /// [`parse_device`] does not recognise the name.
    #[error("`{0}` is not a device: use auto, cpu, cuda or cuda:N")]
    InvalidName(String),
    /// The requested GPU does not exist.
    #[error("{name} was requested, but libtorch detects {count} CUDA devices")]
    Unavailable {
        /// The requested device name.
        name: String,
        /// The number of visible CUDA devices.
        count: i64,
    },
}

/// Parses `auto`, `cpu`, `cuda` or `cuda:N`. An unavailable GPU is an error; there is no fallback
/// to the CPU.
pub fn parse_device(name: &str) -> Result<Device, DeviceError> {
    let index = match name {
        "auto" => return Ok(Device::cuda_if_available()),
        "cpu" => return Ok(Device::Cpu),
        "cuda" => Some(0),
        _ => name.strip_prefix("cuda:").and_then(|index| index.parse::<u16>().ok()),
    };
    let index = index.ok_or_else(|| DeviceError::InvalidName(name.into()))?;
    let count = Cuda::device_count();
    if i64::from(index) < count {
        Ok(Device::Cuda(index.into()))
    } else {
        Err(DeviceError::Unavailable { name: name.into(), count })
    }
}

/// Returns the GPU for the process with `local_rank`, out of `visible_count` visible GPUs. A
/// scheduler may expose only one GPU to each process, as Slurm's `--gpus-per-task` does.
pub fn select_gpu(local_rank: usize, visible_count: usize) -> Device {
    Device::Cuda(local_rank % visible_count.max(1))
}

/// Lowers libtorch's thread count, which is the host's core count, to the CPU quota of this
/// process's cgroup. It does nothing if an OpenMP or MKL variable sets the threads or pins them.
pub fn apply_cpu_quota() {
    // With thread pinning, this thread's affinity mask has one core, which `available_parallelism`
    // would report as the quota.
    let variables =
        ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"];
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    // The standard library reads the quota from cgroup v1 and v2.
    if let Ok(quota) = std::thread::available_parallelism()
        && quota.get() < tch::get_num_threads() as usize
        && !variables.into_iter().any(is_set)
    {
        tch::set_num_threads(quota.get() as i32);
    }
}

/// Returns the SIMD features of this CPU that are relevant to neural network kernels.
pub fn detect_cpu_features() -> Vec<&'static str> {
    macro_rules! filter_detected {
        ($detect:ident: $($name:tt),*) => {
            [$(std::arch::$detect!($name).then_some($name)),*].into_iter().flatten().collect()
        };
    }
    cfg_select! {
        target_arch = "x86_64" => {
            filter_detected!(is_x86_feature_detected:
                "avx2", "fma", "f16c", "avxvnni", "avx512f", "avx512bw", "avx512vnni", "avx512bf16")
        }
        target_arch = "aarch64" => {
            filter_detected!(is_aarch64_feature_detected: "neon", "dotprod", "i8mm", "bf16", "sve")
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_selects_a_visible_gpu() {
        assert_eq!(select_gpu(3, 1), Device::Cuda(0));
        assert_eq!(select_gpu(3, 4), Device::Cuda(3));
    }
}
