//! The tracking metrics against TrackEval, and their invariants.

use passant_metrics::tracking::{
    BoxRole, GroundTruthTrackBox, TrackBox, TrackingCounts, TrackingFrame,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// Reads rows of frame number, ID, x, y, width, height, and for ground truth the role's index.
fn parse_sequence(sequence: &Value) -> Vec<TrackingFrame> {
    let mut frames = vec![TrackingFrame::default(); sequence["length"].as_u64().unwrap() as usize];
    for key in ["ground_truth", "predictions"] {
        for row in serde_json::from_value::<Vec<Vec<f32>>>(sequence[key].clone()).unwrap() {
            let (frame, id) = (&mut frames[row[0] as usize - 1], row[1] as u64);
            let corners = [row[2], row[3], row[2] + row[4], row[3] + row[5]];
            let roles = [BoxRole::Scored, BoxRole::Distractor, BoxRole::Unscored];
            match row.get(6).map(|&index| roles[index as usize]) {
                Some(role) => frame.ground_truth.push(GroundTruthTrackBox { id, corners, role }),
                None => frame.predictions.push(TrackBox { id, corners }),
            }
        }
    }
    frames
}

#[test]
fn scores_equal_those_of_trackeval_for_each_sequence_and_combined() {
    let fixture: Value = serde_json::from_str(include_str!("fixtures/trackeval.json")).unwrap();
    let assert_scores_equal = |counts: TrackingCounts, expected: &Value| {
        assert_eq!(counts.id_switches, expected["id_switches"].as_u64().unwrap() as usize);
        let scores = counts.compute_scores();
        assert_eq!(scores.len(), 7);
        for (name, actual) in scores {
            let expected = expected[&name].as_f64().unwrap();
            assert!((actual - expected).abs() < 1e-9, "{name}: {actual}, expected {expected}");
        }
    };
    let score_sequence = |sequence: &Value| {
        let counts = TrackingCounts::from_sequence(&parse_sequence(sequence));
        assert_scores_equal(counts, &sequence["scores"]);
        counts
    };
    let total = fixture["sequences"].as_array().unwrap().iter().map(score_sequence).sum();
    assert_scores_equal(total, &fixture["combined"]);
}

#[test]
fn scores_with_a_denominator_of_zero_are_omitted() {
    assert!(TrackingCounts::from_sequence(&[]).compute_scores().is_empty());
    let truth = GroundTruthTrackBox { id: 1, corners: [0.0, 0.0, 9.0, 9.0], role: BoxRole::Scored };
    let frame = TrackingFrame { ground_truth: vec![truth], predictions: Vec::new() };
    let scores = TrackingCounts::from_sequence(&[frame]).compute_scores();
    assert_eq!([scores["mota"], scores["idf1"], scores["hota"]], [0.0; 3]);
    assert!(!scores.contains_key("precision"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

    #[test]
    fn the_ground_truth_with_other_ids_scores_100(
        frames in prop::collection::vec(prop::collection::btree_map(0..6_u64, 0.0..9_f32, 1..6), 1..9),
    ) {
        let mut sequence = vec![TrackingFrame::default(); frames.len()];
        for (frame, offsets) in sequence.iter_mut().zip(frames) {
            for (id, offset) in offsets {
                let x = 30.0 * id as f32 + offset;
                let corners = [x, 0.0, x + 40.0, 100.0];
                frame.ground_truth.push(GroundTruthTrackBox { id, corners, role: BoxRole::Scored });
                frame.predictions.insert(0, TrackBox { id: 99 - id, corners });
            }
        }
        for (name, score) in TrackingCounts::from_sequence(&sequence).compute_scores() {
            prop_assert!((score - 100.0).abs() < 1e-9, "{name} is {score}");
        }
    }
}
