//! Data-parallel training. Each process takes a shard of every batch. All compute the loss of the
//! whole batch and sum their gradients, so that the step equals that of a single process.

use std::ops::Range;

use tch::{Device, Kind, Tensor};

use crate::ffi::ProcessGroup;
use crate::rendezvous::Rendezvous;
use crate::{TrainError, flat};

/// This process's rank in a distributed job. The default is a job of one process.
#[derive(Default)]
pub struct DistributedContext {
    rank: u16,
    peer_count: u16,
    local_rank: u16,
    group: Option<ProcessGroup>,
}

impl DistributedContext {
    /// Joins the processes that `torchrun` or Slurm's `srun` has started, if there are several.
    pub fn from_env() -> Result<Self, TrainError> {
        let Some(rendezvous) = Rendezvous::from_variables(|name| std::env::var(name).ok())? else {
            return Ok(Self::default());
        };
        let group = Some(ProcessGroup::join(&rendezvous)?);
        let Rendezvous { rank, local_rank, world_size, .. } = rendezvous;
        Ok(Self { rank, peer_count: world_size - 1, local_rank, group })
    }

    /// Whether this is the process that validates and writes the run directory.
    pub fn is_main_process(&self) -> bool {
        self.rank == 0
    }

    /// The rank among the processes on this machine, which selects the GPU.
    pub fn local_rank(&self) -> usize {
        self.local_rank.into()
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank.into()
    }

    pub(crate) fn world_size(&self) -> usize {
        usize::from(self.peer_count) + 1
    }

    /// This process's range of `count` items.
    pub(crate) fn get_shard_range(&self, count: usize) -> Range<usize> {
        count * self.rank() / self.world_size()..count * (self.rank() + 1) / self.world_size()
    }

    /// The sum over the processes of each of `tensors`, which share a type and a device.
    pub(crate) fn all_reduce_sum(&self, tensors: Vec<Tensor>) -> Result<Vec<Tensor>, TrainError> {
        let Some(group) = &self.group else { return Ok(tensors) };
        let flat_tensor = flat::flatten_tensors(&tensors).to_device(Device::Cpu);
        group.all_reduce_sum(&flat_tensor)?;
        Ok(flat::unflatten_tensors(&flat_tensor.to_device(tensors[0].device()), &tensors))
    }

    /// The `values` of every process, indexed by rank.
    pub(crate) fn all_gather_integers<const N: usize>(
        &self,
        values: [i64; N],
    ) -> Result<Vec<[i64; N]>, TrainError> {
        let mut gathered = vec![[0; N]; self.world_size()];
        gathered[self.rank()] = values;
        let sum = self.all_reduce_sum(vec![Tensor::from_slice(gathered.as_flattened())])?;
        sum[0].copy_data(gathered.as_flattened_mut(), N * self.world_size());
        Ok(gathered)
    }

    /// Broadcasts `tensors` from rank 0 to all other ranks.
    pub(crate) fn broadcast_tensors(
        &self,
        tensors: &passant_nn::Tensors,
    ) -> Result<(), TrainError> {
        let get_contribution = |tensor: &Tensor| {
            if self.is_main_process() { tensor.detach() } else { tensor.zeros_like() }
        };
        let sums = self.all_reduce_sum(tensors.values().map(get_contribution).collect())?;
        let copies = tensors.values().zip(sums).filter(|_| !self.is_main_process());
        copies.for_each(|(tensor, sum)| tensor.detach().copy_(&sum));
        Ok(())
    }

    /// Concatenates the rows of all ranks, in rank order. Gradients flow to this rank's rows.
    /// Narrower rows are padded with NaN.
    pub(crate) fn all_gather_rows(&self, local_rows: Tensor) -> Result<Tensor, TrainError> {
        if self.group.is_none() {
            return Ok(local_rows);
        }
        let shapes = self.all_gather_integers(local_rows.size2().expect("a matrix").into())?;
        let width = shapes.iter().map(|shape| shape[1]).max().unwrap_or(0);
        let local_rows = local_rows.pad([0, width - local_rows.size()[1]], "constant", f64::NAN);
        let build_zeros =
            |shape: &[i64; 2]| Tensor::zeros([shape[0], width], (Kind::Float, local_rows.device()));
        let mut shards: Vec<_> = shapes.iter().map(build_zeros).collect();
        shards[self.rank()] = local_rows.detach();
        let mut shards = self.all_reduce_sum(shards)?;
        shards[self.rank()] = local_rows;
        Ok(Tensor::cat(&shards, 0))
    }
}
