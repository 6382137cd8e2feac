#![doc = include_str!("../README.md")]

mod atrous;
mod attention;
mod engine;
mod fusion;
mod gi_star;
mod inverted_residual;
mod kernels;
pub mod learning;
mod masked;
mod merge;
mod packed;
mod peak;
mod spots;
mod strip;
mod validation;

pub use atrous::atrous_conv2d;
pub use attention::multi_head_attention;
pub use engine::{Arithmetic, InstructionSet, can_use_kernels, map_parallel_no_grad};
pub use fusion::{Activation, Fusion};
pub use gi_star::{attention_gi_star, gi_star};
pub use inverted_residual::PackedInvertedResidual;
pub use merge::{MergeOptions, Merged, Role, Split, bipartite_merge};
pub use packed::{Geometry, PackedLayer};
pub use spots::{Spots, select_spots};
pub use strip::{Strips, global_pool, strip_pool};
pub use tch;
pub use validation::OpError;
