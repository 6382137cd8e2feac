//! Where the processes of a job connect, from the variables that `torchrun` or Slurm sets.

use std::net::{IpAddr, Ipv4Addr};

use crate::TrainError;

const DEFAULT_PORT: u16 = 29500;

#[derive(Debug)]
pub(crate) struct Rendezvous {
    pub rank: u16,
    pub local_rank: u16,
    pub world_size: u16,
    /// The host and port of the key-value store through which the processes exchange addresses.
    pub store_host: String,
    pub store_port: u16,
    pub key_prefix: String,
    /// Whether this process runs the store.
    pub is_server: bool,
    /// The only address to listen on, if every process is on this machine.
    pub loopback_address: Option<IpAddr>,
}

impl Rendezvous {
    /// `None` if the job has one process. `lookup` gives the value of an environment variable.
    pub fn from_variables(
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, TrainError> {
        let get_text = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let get_number = |name: &str| {
            let parse = |value: String| {
                value.parse::<u16>().map_err(|_| {
                    TrainError::Distributed(format!(
                        "{name} must be an integer from 0 to 65535, got `{value}`"
                    ))
                })
            };
            get_text(name).map(parse).transpose()
        };
        // SLURM_NTASKS is also set for a single process in a batch script.
        let is_slurm = get_text("WORLD_SIZE").is_none();
        let [size_name, rank_name, local_rank_name] = match is_slurm {
            true => ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"],
            false => ["WORLD_SIZE", "RANK", "LOCAL_RANK"],
        };
        let Some(world_size @ 2..) = get_number(size_name)? else { return Ok(None) };
        let rank = get_number(rank_name)?.filter(|&rank| rank < world_size);
        let rank = rank.ok_or_else(|| {
            TrainError::Distributed(format!("{rank_name} must be below {size_name}"))
        })?;

        // Rank 0 of a job on several machines also sees its own name in MASTER_ADDR, so that name
        // alone does not show that the job is local.
        let is_local = match is_slurm {
            true => get_number("SLURM_STEP_NUM_NODES")? == Some(1),
            false => get_number("LOCAL_WORLD_SIZE")? == Some(world_size),
        };
        let master = get_text("MASTER_ADDR");
        let master_address = master.as_ref().and_then(|host| host.parse::<IpAddr>().ok());
        let loopback_address = master_address.filter(IpAddr::is_loopback).or_else(|| {
            (is_local || master.as_deref() == Some("localhost"))
                .then_some(Ipv4Addr::LOCALHOST.into())
        });
        // torchrun runs a store of its own, which outlives a failed attempt.
        let uses_agent_store =
            get_text("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|value| value == "True");
        let store_host = loopback_address
            .filter(|_| !uses_agent_store)
            .map(|address| address.to_string())
            .or(master);
        Ok(Some(Self {
            rank,
            local_rank: get_number(local_rank_name)?.unwrap_or(0),
            world_size,
            store_host: store_host.ok_or_else(|| {
                TrainError::Distributed("set MASTER_ADDR to the host of rank 0".into())
            })?,
            store_port: get_number("MASTER_PORT")?.unwrap_or(DEFAULT_PORT),
            key_prefix: format!(
                "passant/{}",
                get_text("TORCHELASTIC_RESTART_COUNT").unwrap_or_default()
            ),
            is_server: rank == 0 && !uses_agent_store,
            loopback_address,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_on_several_machines_listens_beyond_loopback() {
        let slurm = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0";
        let torchrun = "WORLD_SIZE=2 RANK=0";
        for (launcher, extra, expected_host, expects_loopback) in [
            (torchrun, "MASTER_ADDR=localhost", "127.0.0.1", true),
            (torchrun, "MASTER_ADDR=::1", "::1", true),
            (torchrun, "MASTER_ADDR=node1 LOCAL_WORLD_SIZE=2", "127.0.0.1", true),
            (
                torchrun,
                "MASTER_ADDR=node1 LOCAL_WORLD_SIZE=2 TORCHELASTIC_USE_AGENT_STORE=True",
                "node1",
                true,
            ),
            (torchrun, "MASTER_ADDR=node1 LOCAL_WORLD_SIZE=1", "node1", false),
            (slurm, "SLURM_STEP_NUM_NODES=1", "127.0.0.1", true),
            (slurm, "MASTER_ADDR=node1 SLURM_STEP_NUM_NODES=1", "127.0.0.1", true),
            (slurm, "MASTER_ADDR=node1 SLURM_STEP_NUM_NODES=2", "node1", false),
        ] {
            let lookup = |name: &str| {
                let mut pairs = launcher.split(' ').chain(extra.split(' '));
                pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            let actual = Rendezvous::from_variables(lookup).unwrap().unwrap();
            assert_eq!(actual.store_host, expected_host, "{extra}");
            assert_eq!(actual.loopback_address.is_some(), expects_loopback, "{extra}");
        }
    }
}
