//! SGD, AdamW and Muon on plain tensors. `tch`'s optimisers cannot save their state.

use passant_nn::{Parameters, Tensors};
use tch::Tensor;

use crate::ffi::FusedStep;
use crate::{Optimiser, Recipe, TrainError, flat, muon};

/// The name prefix of the optimiser state in a checkpoint.
pub(crate) const MOMENT_PREFIX: &str = "moment";
const MOMENTUM: f64 = 0.9;
const MUON_MOMENTUM: f64 = 0.95;
const BETA2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

struct ParameterState {
    name: String,
    weight: Tensor,
    /// The running mean of the gradient and, for AdamW, of its square.
    moments: Vec<Tensor>,
}

#[derive(Clone, Copy, PartialEq)]
struct GroupOptions {
    algorithm: Optimiser,
    rate: f64,
    weight_decay: f64,
}

/// The parameters with the same options. They are updated in one call, since on a GPU the kernel
/// launch for a small tensor takes longer than its update.
struct ParameterGroup {
    options: GroupOptions,
    parameters: Vec<ParameterState>,
}

/// The optimiser of a [`Recipe`], with its state.
pub struct OptimiserState {
    groups: Vec<ParameterGroup>,
    max_gradient_norm: f64,
}

fn is_frozen(name: &str, recipe: &Recipe) -> bool {
    recipe.freeze.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn check_freeze(parameters: &Parameters, recipe: &Recipe) -> Result<(), TrainError> {
    let matches_parameter =
        |prefix: &&String| parameters.trainable().any(|(name, _)| name.starts_with(*prefix));
    match recipe.freeze.iter().find(|prefix| !matches_parameter(prefix)) {
        Some(prefix) => Err(TrainError::Recipe(format!(
            "`freeze` has `{prefix}`, which is not a prefix of any parameter name"
        ))),
        None if parameters.trainable().all(|(name, _)| is_frozen(name, recipe)) => {
            Err(TrainError::Recipe("`freeze` leaves nothing to train".into()))
        }
        None => Ok(()),
    }
}

impl OptimiserState {
    /// Also freezes the parameters that `recipe.freeze` selects.
    pub fn new(parameters: &Parameters, recipe: &Recipe) -> Self {
        let mut groups = Vec::<ParameterGroup>::new();
        for (name, weight) in parameters.trainable() {
            let weight = weight.set_requires_grad(!is_frozen(name, recipe));
            if !weight.requires_grad() {
                continue;
            }
            let options = GroupOptions {
                algorithm: match recipe.optimiser {
                    Optimiser::Muon if !muon::supports_weight(&weight) => Optimiser::AdamW,
                    algorithm => algorithm,
                },
                rate: if name.starts_with("backbone.") {
                    recipe.backbone_rate
                } else {
                    recipe.rate
                },
                weight_decay: if weight.dim() > 1 { recipe.weight_decay } else { 0.0 },
            };
            let moment_count = if options.algorithm == Optimiser::AdamW { 2 } else { 1 };
            let moments = (0..moment_count).map(|_| weight.zeros_like()).collect();
            let parameter = ParameterState { name: name.into(), weight, moments };
            match groups.iter_mut().find(|group| group.options == options) {
                Some(group) => group.parameters.push(parameter),
                None => groups.push(ParameterGroup { options, parameters: vec![parameter] }),
            }
        }
        Self { groups, max_gradient_norm: recipe.clip }
    }

    fn iter_parameters(&self) -> impl Iterator<Item = &ParameterState> {
        self.groups.iter().flat_map(|group| &group.parameters)
    }

    /// The moments by name, sharing memory with the optimiser.
    pub fn state(&self) -> Tensors {
        let moments = self.iter_parameters().flat_map(|parameter| {
            let name_moment = |(i, moment): (usize, &Tensor)| {
                (format!("{MOMENT_PREFIX}{i}.{}", parameter.name), moment.shallow_clone())
            };
            parameter.moments.iter().enumerate().map(name_moment)
        });
        moments.collect()
    }

    /// Runs the backward pass of `loss` and optimiser step number `step` (from 0), at `rate_factor`
    /// times the peak learning rates. Returns false, and changes nothing, if the gradient is not
    /// finite.
    pub fn run_step(&mut self, loss: &Tensor, step: usize, rate_factor: f64) -> bool {
        let gradients = self.compute_gradients(loss);
        self.apply_gradients(gradients, step, rate_factor)
    }

    pub(crate) fn compute_gradients(&self, loss: &Tensor) -> Vec<Tensor> {
        let weights: Vec<_> = self.iter_parameters().map(|parameter| &parameter.weight).collect();
        Tensor::run_backward(&[loss], &weights, false, false)
    }

    /// The update of [`Self::run_step`], after the backward pass.
    pub(crate) fn apply_gradients(
        &mut self,
        gradients: Vec<Tensor>,
        step: usize,
        rate_factor: f64,
    ) -> bool {
        let _no_grad = tch::no_grad_guard();
        let mut flat_gradients = flat::flatten_tensors(&gradients);
        let norm = flat_gradients.dot(&flat_gradients).double_value(&[]).sqrt();
        if !norm.is_finite() {
            return false;
        }
        if self.max_gradient_norm > 0.0 && norm > self.max_gradient_norm {
            flat_gradients *= self.max_gradient_norm / norm;
        }
        let mut clipped = flat::unflatten_tensors(&flat_gradients, &gradients).into_iter();
        drop(gradients);
        for group in &mut self.groups {
            let group_gradients: Vec<_> = clipped.by_ref().take(group.parameters.len()).collect();
            group.update(&group_gradients, step, rate_factor);
        }
        true
    }
}

impl ParameterGroup {
    fn update(&mut self, gradients: &[Tensor], step: usize, rate_factor: f64) {
        let (GroupOptions { algorithm, weight_decay, .. }, rate) =
            (self.options, self.options.rate * rate_factor);
        if algorithm == Optimiser::Muon {
            let direction = |(parameter, gradient): (&mut ParameterState, &Tensor)| {
                gradient
                    .lerp(&parameter.moments[0].lerp_(gradient, 1.0 - MUON_MOMENTUM), MUON_MOMENTUM)
            };
            let directions: Vec<_> =
                self.parameters.iter_mut().zip(gradients).map(direction).collect();
            for (parameter, update) in
                self.parameters.iter_mut().zip(muon::compute_updates(&directions, rate))
            {
                parameter.weight *= 1.0 - rate * weight_decay;
                parameter.weight -= update;
            }
        } else {
            let rows = self.parameters.iter().zip(gradients).map(|(parameter, gradient)| {
                [&parameter.weight, gradient].into_iter().chain(&parameter.moments).collect()
            });
            let (momentum, beta2, epsilon) = (MOMENTUM, BETA2, EPSILON);
            FusedStep { number: step as f64 + 1.0, rate, momentum, beta2, weight_decay, epsilon }
                .apply(&rows.collect::<Vec<_>>());
        }
    }
}

#[cfg(test)]
mod tests {
    use passant_nn::Init;
    use tch::nn::{self, OptimizerConfig};
    use tch::{Device, Kind};

    use super::*;

    fn build_single_weight() -> (Tensor, Parameters) {
        Parameters::build(None, Device::Cpu, |scope| scope.weight("w", &[7, 11], Init::FanIn))
            .unwrap()
    }

    #[test]
    fn sgd_and_adamw_match_libtorch() {
        for optimiser in [Optimiser::Sgd, Optimiser::AdamW] {
            let (actual, parameters) = build_single_weight();
            let recipe =
                Recipe { optimiser, rate: 0.05, weight_decay: 0.1, clip: 2.0, ..Recipe::default() };
            let mut state = OptimiserState::new(&parameters, &recipe);

            let store = nn::VarStore::new(Device::Cpu);
            let expected = store.root().var_copy("w", &actual);
            let mut reference = match optimiser {
                Optimiser::Sgd => nn::sgd(0.9, 0.0, 0.1, false).build(&store, 0.05),
                _ => nn::adamw(0.9, 0.999, 0.1).build(&store, 0.05),
            }
            .unwrap();
            let loss = |w: &Tensor| (w - 1.0).square().sum(Kind::Float);
            for step in 0..8 {
                assert!(state.run_step(&loss(&actual), step, 1.0));
                reference.backward_step_clip_norm(&loss(&expected), 2.0);
            }
            assert!(actual.allclose(&expected, 1e-4, 1e-5, false), "{optimiser:?}");
        }
    }

    #[test]
    fn a_gradient_that_is_not_finite_changes_nothing() {
        let (weight, parameters) = build_single_weight();
        let before = weight.detach().copy();
        let mut state = OptimiserState::new(&parameters, &Recipe::default());
        assert!(!state.run_step(&(&weight * f64::INFINITY).sum(Kind::Float), 0, 1.0));
        assert!(weight.equal(&before));
    }
}
