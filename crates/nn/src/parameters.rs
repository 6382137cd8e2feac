//! A network's tensors by name. Layers request each one from a [`Scope`], which initialises it or
//! takes it from a file, so loading never allocates more than the file holds.

use std::cell::RefCell;

use indexmap::IndexMap;
use tch::{Device, Kind, Tensor};

use crate::{ModelError, Shared, Tensors};

/// The initialisation of a new tensor. Each layer states its own, since `tch`'s defaults differ
/// from PyTorch's.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    /// A constant value.
    Constant(f64),
    /// Normal around 0, with this standard deviation.
    Normal(f64),
    /// Uniform within 1 / sqrt(fan-in) of 0: PyTorch's default for weights.
    FanIn,
}

struct Entry {
    tensor: Shared,
    /// False for running statistics.
    is_trainable: bool,
}

/// Every tensor of a network, in creation order. They share memory with the layers.
pub struct Parameters {
    entries: IndexMap<String, Entry>,
    device: Device,
}

struct Builder {
    parameters: Parameters,
    stored: Option<Tensors>,
    first_error: Option<ModelError>,
}

/// A prefix of parameter names, such as `backbone.layer1.0`.
pub struct Scope<'a> {
    builder: &'a RefCell<Builder>,
    prefix: String,
}

impl Parameters {
    /// Builds `network` from `stored` tensors, or from newly initialised ones. Loading is strict: a
    /// tensor that is missing, unexpected, of the wrong shape or not finite is an error that names
    /// it.
    pub fn build<T>(
        stored: Option<Tensors>,
        device: Device,
        network: impl FnOnce(&Scope) -> T,
    ) -> Result<(T, Self), ModelError> {
        let parameters = Self { entries: IndexMap::new(), device };
        let builder = RefCell::new(Builder { parameters, stored, first_error: None });
        let network = network(&Scope { builder: &builder, prefix: String::new() });
        let Builder { parameters, stored, first_error } = builder.into_inner();
        let extra = stored.and_then(|unused| unused.into_keys().min()).map(ModelError::ExtraTensor);
        first_error.or(extra).map_or(Ok((network, parameters)), Err)
    }

    /// The device of the tensors.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.entries.get(name).map(|entry| &*entry.tensor)
    }

    /// The tensors that the layers use, not detached, by name.
    pub fn named_tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), &*entry.tensor))
    }

    /// The trainable tensors: all but running statistics.
    pub fn trainable(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let entries = self.entries.iter().filter(|(_, entry)| entry.is_trainable);
        entries.map(|(name, entry)| (name.as_str(), &*entry.tensor))
    }

    /// The number of trainable values.
    pub fn count_trainable(&self) -> usize {
        self.trainable().map(|(_, tensor)| tensor.numel()).sum()
    }

    /// Every tensor, sharing memory with the network.
    pub fn tensors(&self) -> Tensors {
        self.named_tensors().map(|(name, tensor)| (name.into(), tensor.detach())).collect()
    }
}

/// Copies tensors from `stored` into `targets`. `get_source_name` maps a target's name to its name
/// in `stored`, or to `None` to skip it. The source must exist, be finite and have the target's
/// shape.
pub fn copy_tensors(
    targets: &Tensors,
    stored: &Tensors,
    get_source_name: impl Fn(&str) -> Option<&str>,
) -> Result<(), ModelError> {
    for (name, target) in targets {
        if let Some(name) = get_source_name(name) {
            target.shallow_clone().copy_(check_tensor(name, stored.get(name), &target.size())?);
        }
    }
    Ok(())
}

fn check_tensor<'a>(
    name: &str,
    candidate: Option<&'a Tensor>,
    shape: &[i64],
) -> Result<&'a Tensor, ModelError> {
    match candidate {
        None => Err(ModelError::MissingTensor(name.into())),
        Some(tensor) if tensor.size() != shape => Err(ModelError::TensorShape {
            name: name.into(),
            expected: shape.into(),
            actual: tensor.size(),
        }),
        Some(tensor) if !crate::is_finite(tensor) => Err(ModelError::NotFinite(name.into())),
        Some(tensor) => Ok(tensor),
    }
}

impl<'a> Scope<'a> {
    /// The scope of the sublayer `name`.
    pub fn at(&self, name: impl std::fmt::Display) -> Scope<'a> {
        Scope { builder: self.builder, prefix: format!("{}{name}.", self.prefix) }
    }

    /// A trainable tensor.
    pub fn weight(&self, name: &str, shape: &[i64], init: Init) -> Tensor {
        self.add(name, shape, init, true)
    }

    /// A running statistic.
    pub fn buffer(&self, name: &str, shape: &[i64], init: Init) -> Tensor {
        self.add(name, shape, init, false)
    }

    fn add(&self, name: &str, shape: &[i64], init: Init, is_trainable: bool) -> Tensor {
        let name = format!("{}{name}", self.prefix);
        let Builder { parameters, stored, first_error } = &mut *self.builder.borrow_mut();
        let tensor = match stored.as_mut().map(|stored| stored.swap_remove(&name)) {
            None => init_tensor(shape, init),
            Some(candidate) => match check_tensor(&name, candidate.as_ref(), shape) {
                Ok(tensor) => tensor.shallow_clone(),
                Err(error) => {
                    first_error.get_or_insert(error);
                    return Tensor::new();
                }
            },
        };
        let tensor = tensor.to_device(parameters.device).set_requires_grad(is_trainable);
        parameters
            .entries
            .insert(name, Entry { tensor: tensor.shallow_clone().into(), is_trainable });
        tensor
    }
}

/// Initialises on the CPU, so that a seed gives the same weights on every device.
fn init_tensor(shape: &[i64], init: Init) -> Tensor {
    let mut tensor = Tensor::empty(shape, (Kind::Float, Device::Cpu));
    match init {
        Init::Constant(value) => tensor.fill_(value),
        Init::Normal(std) => tensor.normal_(0.0, std),
        Init::FanIn => {
            let bound = (shape[1..].iter().product::<i64>() as f64).sqrt().recip();
            tensor.uniform_(-bound, bound)
        }
    }
}
