//! Camera motion, estimated from boxes alone as the translation on which several tracks agree.

use super::MAX_COST;
use super::motion::{BoxFilter, Measurement};

/// Only the largest tracks vote, which bounds the time in a crowd.
const MAX_VOTER_COUNT: usize = 16;
/// The translations that each track proposes.
const PROPOSAL_COUNT: usize = 3;
/// The cost of any translation, which favours a still camera.
const TRANSLATION_COST: f32 = 1.0;
/// The further cost for each person's size of translation.
const DISTANCE_COST: f32 = 1.0;

/// The translation in pixels that best aligns the predicted `tracks` with `measurements`, or zero
/// if a still camera explains them about as well.
pub(super) fn estimate_translation(
    mut tracks: Vec<BoxFilter>,
    measurements: &[Measurement],
) -> [f32; 2] {
    if tracks.len() < 2 {
        return [0.0; 2];
    }
    tracks.sort_by(|a, b| b.get_size().total_cmp(&a.get_size()));
    tracks.truncate(MAX_VOTER_COUNT);
    let median_size = tracks[tracks.len() / 2].get_size();
    let compute_distance_cost = |[x, y]: [f32; 2]| DISTANCE_COST * x.hypot(y) / median_size;
    let compute_residual = |track: &BoxFilter, measurement: &Measurement| {
        [0, 1].map(|axis| measurement.0[axis] - track.get_position()[axis])
    };
    // The cost of each track that has a match after a translation by `offset`, and its residual.
    let find_matches = |offset: [f32; 2]| -> Vec<(f32, [f32; 2])> {
        let find_match = |track: &BoxFilter| {
            let moved = track.translate(offset);
            let costs = measurements.iter().map(|m| (moved.compute_cost(*m), m));
            let (cost, best) = costs.min_by(|a, b| a.0.total_cmp(&b.0))?;
            (cost < MAX_COST).then(|| (cost, compute_residual(track, best)))
        };
        tracks.iter().filter_map(find_match).collect()
    };
    let compute_gain =
        |matches: &[(f32, [f32; 2])]| matches.iter().map(|(cost, _)| MAX_COST - cost).sum::<f32>();
    let propose = |track: &BoxFilter| {
        let rate = |measurement: &Measurement| {
            let offset = compute_residual(track, measurement);
            (
                track.translate(offset).compute_cost(*measurement) + compute_distance_cost(offset),
                offset,
            )
        };
        let mut proposals: Vec<_> = measurements.iter().map(rate).collect();
        proposals.sort_by(|a, b| a.0.total_cmp(&b.0));
        proposals.into_iter().take(PROPOSAL_COUNT).map(|(_, offset)| offset)
    };
    let mut best = (compute_gain(&find_matches([0.0; 2])) + TRANSLATION_COST, [0.0; 2]);
    for offset in tracks.iter().flat_map(propose) {
        let matches = find_matches(offset);
        let gain = compute_gain(&matches) - compute_distance_cost(offset);
        if matches.len() >= 2 && gain > best.0 {
            best = (gain, [0, 1].map(|axis| compute_median(matches.iter().map(|m| m.1[axis]))));
        }
    }
    best.1
}

fn compute_median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f32::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
