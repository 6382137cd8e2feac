//! `passant doctor`.

use anyhow::Result;
use tch::{Cuda, Device, Kind, Tensor};

use crate::failure::Exit;

pub fn run() -> Result<Exit> {
    passant_sys::apply_cpu_quota();
    let cuda = match Cuda::device_count() {
        0 => "not available: there is no GPU, or this libtorch is for the CPU only".into(),
        count => format!(
            "{count} devices, cuDNN {}",
            if Cuda::cudnn_is_available() { "on" } else { "off" }
        ),
    };
    let device = Device::cuda_if_available();
    let ones = Tensor::f_ones([1, 1, 3, 3], (Kind::Float, device))?;
    let sum = ones.f_conv2d(&ones, None::<Tensor>, 1, 0, 1, 1)?.f_double_value(&[0; 4])?;
    anyhow::ensure!(sum == 9.0, "a convolution on {device:?} gave {sum}, expected 9");
    let rows = [
        ("passant", env!("CARGO_PKG_VERSION").into()),
        (
            "libtorch",
            format!(
                "{}, with {} kernels",
                passant_sys::get_torch_version(),
                passant_sys::get_cpu_capability()
            ),
        ),
        ("CPU", format!("{}, {} threads", std::env::consts::ARCH, tch::get_num_threads())),
        ("CPU features", passant_sys::detect_cpu_features().join(" ")),
        ("CUDA", cuda),
        ("check", format!("a convolution ran on {device:?}")),
    ];
    crate::terminal::write_table(
        &mut std::io::stdout(),
        &rows.map(|(name, value)| vec![name.into(), value]),
    )?;
    Ok(Exit::Done)
}
