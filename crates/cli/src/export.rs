//! `passant export`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use passant::Device;

use crate::failure::{Exit, to_usage_error};
use crate::outputs::{ForceFlag, get_model_path};
use crate::terminal::print_message;
use crate::train::open_model_or_preset;

#[derive(clap::Args)]
pub struct Arguments {
    /// A model file, a built-in model, or the preset rmfa or scgnet with random weights
    #[arg(long)]
    model: PathBuf,
    /// [default: onnx for a name that ends in .onnx, torchscript for .pt]
    #[arg(long)]
    format: Option<Format>,
    /// The file to write
    #[arg(long)]
    out: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Onnx,
    Torchscript,
    /// The training pass, with which the benchmarks time PyTorch
    #[value(hide = true)]
    Training,
}

pub fn run(Arguments { model, format, out, force }: Arguments) -> Result<Exit> {
    let extension = out.extension().unwrap_or_default().to_ascii_lowercase();
    let format = match (format, extension.to_str()) {
        // Writing there could replace the only copy of a model that can still be trained.
        (_, Some("safetensors")) => Err("an export is not a model file: name it .onnx or .pt"),
        (Some(format), _) => Ok(format),
        (_, Some("onnx")) => Ok(Format::Onnx),
        (_, Some("pt")) => Ok(Format::Torchscript),
        _ => Err("pass --format onnx or --format torchscript"),
    };
    let format = format.map_err(|cause| to_usage_error(anyhow!(cause)))?;
    let mut guard = force.create_guard([get_model_path(&model)]);
    let output = guard.reserve_file(&out).map_err(to_usage_error)?;
    let model = open_model_or_preset(&model, Device::Cpu).map_err(to_usage_error)?;
    let bytes = match format {
        Format::Onnx => passant_export::onnx(&*model)?,
        Format::Torchscript => passant_export::torchscript(&*model)?,
        Format::Training => passant_export::torchscript_for_training(&*model)?,
    };
    output.write(&bytes)?;
    print_message(format_args!("wrote {}", out.display()));
    Ok(Exit::Done)
}
