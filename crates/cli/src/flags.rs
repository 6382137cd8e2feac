//! Flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use passant::{AnyModel, Arithmetic, Crop};
use passant_datasets::{Dataset, Options, Protocol, Task, View};
use passant_train::Run;
use tch::Device;

use crate::terminal::print_message;

#[derive(Args)]
pub struct ComputeArguments {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    device: (Device, bool),
    /// Threads for the network [default: one for each core, within a container's CPU quota]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

/// The device, and whether `name` gives its index.
fn parse_device(name: &str) -> Result<(Device, bool), passant_sys::DeviceError> {
    Ok((passant_sys::parse_device(name)?, name.contains(':')))
}

impl ComputeArguments {
    /// Applies the thread count, and returns the device.
    pub fn init_device(&self) -> Device {
        match self.threads {
            Some(threads) => tch::set_num_threads(threads.into()),
            None => passant_sys::apply_cpu_quota(),
        }
        self.device.0
    }

    /// Like [`Self::init_device`], for the process with `local_rank` among several on a machine.
    pub fn init_device_for_rank(&self, local_rank: usize) -> Result<Device> {
        Ok(match (self.init_device(), self.device.1) {
            (Device::Cuda(_), false) => {
                passant_sys::select_gpu(local_rank, tch::Cuda::device_count().try_into()?)
            }
            (device, _) => device,
        })
    }
}

#[derive(Args)]
pub struct InferenceArguments {
    #[command(flatten)]
    compute: ComputeArguments,
    /// The arithmetic on a CPU
    #[arg(long, default_value = "auto")]
    precision: PrecisionFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionFlag {
    /// Passant's kernels, with large products in 16-bit integers
    Auto,
    /// Passant's kernels in f32
    F32,
    /// libtorch's kernels in f32
    Libtorch,
}

impl InferenceArguments {
    /// See [`ComputeArguments::init_device`].
    pub fn init_device(&self) -> Device {
        self.compute.init_device()
    }

    pub fn arithmetic(&self) -> Arithmetic {
        match self.precision {
            PrecisionFlag::Auto => Arithmetic::Int16,
            PrecisionFlag::F32 => Arithmetic::F32,
            PrecisionFlag::Libtorch => Arithmetic::Libtorch,
        }
    }
}

#[derive(Args)]
pub struct DatasetArguments {
    /// How to split the data: standard, unseen (no person on both sides), coral (UTKFace), or
    /// fold2 to fold5 (PETA, RAP, Adience)
    #[arg(long)]
    pub protocol: Option<Protocol>,
    /// What an age model sees: face, body (with the face masked) or face-and-body
    #[arg(long)]
    pub view: Option<View>,
    /// The directory of the images, where the annotation file's layout does not say
    #[arg(long, value_name = "DIR")]
    pub images: Option<PathBuf>,
    /// Continue although some of the data set's images are missing
    #[arg(long)]
    pub allow_missing: bool,
}

impl DatasetArguments {
    /// These options accept missing images: call [`check_missing_images`] on the split that is then
    /// used.
    pub fn to_options(&self, task: Option<Task>) -> Options {
        let protocol = self.protocol.unwrap_or_default();
        let (view, images) = (self.view, self.images.clone());
        Options { protocol, view, task, images, allow_missing: true, ..Options::default() }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CropFlag {
    /// One whole person, head to feet
    Person,
    /// One face, about eyebrows to chin
    Face,
}

impl From<CropFlag> for Crop {
    fn from(flag: CropFlag) -> Self {
        match flag {
            CropFlag::Person => Self::Person,
            CropFlag::Face => Self::Face,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TableOrJson {
    Table,
    Json,
}

/// Opens the data at `path`, relative to `base` or else to `PASSANT_DATA`, and prints its notes.
pub fn open_data(base: &Path, path: &Path, options: &Options) -> Result<Dataset> {
    let data = Dataset::open(find_data(base, path)?, options)?;
    data.notes.iter().for_each(|note| print_message(format_args!("{}: {note}", data.name())));
    Ok(data)
}

/// The path that [`open_data`] resolves `path` to.
pub fn find_data(base: &Path, path: &Path) -> Result<PathBuf> {
    let in_root = std::env::var_os("PASSANT_DATA").map(|root| PathBuf::from(root).join(path));
    let Some(resolved) =
        [Some(base.join(path)), in_root].into_iter().flatten().find(|p| p.exists())
    else {
        bail!(
            "{} does not exist, and is not in the directory that PASSANT_DATA names",
            base.join(path).display()
        );
    };
    Ok(resolved)
}

/// Returns an error if `data` has missing images. With `allow_missing`, it prints their count
/// instead.
pub fn check_missing_images(data: &Dataset, allow_missing: bool) -> Result<()> {
    match data.ensure_no_missing_images() {
        Err(error) if !allow_missing => {
            bail!("{error}. Restore them, or pass --allow-missing to continue with the rest")
        }
        Err(error) => print_message(error),
        Ok(()) => {}
    }
    Ok(())
}

/// Opens a built-in model, a model file, or the model in a finished run's directory.
pub fn open_model(name: &Path, device: Device) -> Result<AnyModel> {
    let is_builtin = AnyModel::BUILTIN.iter().any(|builtin| name.as_os_str() == *builtin);
    let file = if !is_builtin && name.is_dir() { name.join(Run::MODEL) } else { name.into() };
    if is_builtin || file.exists() {
        return Ok(AnyModel::open(file, device)?);
    }
    let display_name = name.display();
    if name.is_dir() && name.join(Run::CHECKPOINT).exists() {
        let mut advice = "resume it".to_owned();
        if name.join(Run::BEST).exists() {
            advice += &format!(", or name its {}", Run::BEST);
        }
        bail!("the run in {display_name} is unfinished: {advice}");
    }
    let builtin = AnyModel::BUILTIN.join(", ");
    bail!(
        "`{display_name}` is neither a model file, a finished run nor a built-in model ({builtin})"
    )
}
