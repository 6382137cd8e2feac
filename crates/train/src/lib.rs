#![doc = include_str!("../README.md")]

mod average;
mod callback;
mod checkpoint;
mod corpus;
mod distillation;
mod distributed;
mod error;
mod evaluate;
mod ffi;
mod fit;
mod flat;
mod log;
mod mix;
mod muon;
mod optimiser;
mod recipe;
mod regions;
mod rendezvous;
mod run;
mod schedule;
mod teacher;
mod tensorboard;

pub use callback::{Event, TrainingCallback};
pub use corpus::Corpus;
pub use distributed::DistributedContext;
pub use error::TrainError;
pub use evaluate::{build_measurements, compute_outputs};
pub use fit::Outcome;
pub use optimiser::OptimiserState;
pub use passant_datasets as datasets;
pub use passant_nn as nn;
pub use recipe::{Optimiser, Recipe};
pub use run::Run;
pub use teacher::Teacher;
