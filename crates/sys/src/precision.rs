//! Mixed precision.

use serde::{Deserialize, Serialize};
use tch::Device;

use crate::{detect_cpu_features, ffi::swap_autocast};

/// The number format of convolutions and matrix products. Weights always stay in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// bfloat16, which has the range of f32 and so needs no loss scaling.
    Bf16,
    /// bfloat16 on CUDA and on CPUs with instructions for it, otherwise f32.
    Auto,
}

impl Precision {
    /// Runs `task` on the current thread at this precision.
    pub fn apply<T>(self, device: Device, task: impl FnOnce() -> T) -> T {
        struct AutocastGuard(Device, bool);
        impl Drop for AutocastGuard {
            fn drop(&mut self) {
                swap_autocast(self.0, self.1);
            }
        }
        let use_bf16 = match self {
            Self::F32 => false,
            Self::Bf16 => true,
            Self::Auto => device.is_cuda() || detect_cpu_features().contains(&"avx512bf16"),
        };
        let _guard = AutocastGuard(device, swap_autocast(device, use_bf16));
        task()
    }
}

#[cfg(test)]
mod tests {
    use tch::{Kind, Tensor};

    use super::*;

    #[test]
    fn nested_f32_scope_restores_bf16_on_exit() {
        let x = Tensor::ones([2, 2], (Kind::Float, Device::Cpu));
        let get_matmul_kind = || x.matmul(&x).kind();
        let kinds = Precision::Bf16.apply(Device::Cpu, || {
            [Precision::F32.apply(Device::Cpu, get_matmul_kind), get_matmul_kind()]
        });
        assert_eq!(kinds, [Kind::Float, Kind::BFloat16]);
    }
}
