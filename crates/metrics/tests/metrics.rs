//! The metrics against scikit-learn (`tests/reference/metrics.py`), and cases to check by hand.

use ndarray::{Array2, Axis, array};
use passant_metrics::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

fn load_reference(part: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("fixtures/sklearn.json")).unwrap()[part].take()
}

fn parse_matrix(rows: &Value) -> Array2<f32> {
    let rows: Vec<Vec<f32>> = serde_json::from_value(rows.clone()).unwrap();
    Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap()
}

fn assert_scores(answers: &Answers, expected: &Value) {
    let (actual, expected) = (answers.scores(), expected.as_object().unwrap());
    assert_eq!(actual.len(), expected.len());
    for (name, value) in expected {
        assert!(
            (actual[name] - value.as_f64().unwrap()).abs() < 1e-5,
            "{name} is {}",
            actual[name]
        );
    }
}

#[test]
fn attribute_metrics_match_scikit_learn() {
    let case = load_reference("attributes");
    let (truth, probability) = (parse_matrix(&case["truth"]), parse_matrix(&case["decided"]));
    let decided = probability.mapv(|p| p > 0.5);
    let answers = AttributeAnswers { names: Vec::new(), truth, probability, decided };
    assert_scores(&Answers::Attributes(answers), &case["scores"]);
}

fn build_answer(true_age: [f32; 2], years: f32, true_female: f32, female: f32) -> AgeAnswer {
    AgeAnswer { true_age, years, interval: [f32::NAN; 2], true_female, female }
}

#[test]
fn age_metrics_match_scikit_learn() {
    let case = load_reference("ages");
    let samples = parse_matrix(&case["rows"])
        .outer_iter()
        .map(|r| build_answer([r[0]; 2], r[1], r[2], r[3]))
        .collect();
    assert_scores(
        &Answers::AgeGender { samples, bins: Some(FAIRFACE_BINS.into()) },
        &case["scores"],
    );
}

#[test]
fn ranges_count_for_bins_but_not_for_mae_and_not_if_they_span_two() {
    let unknown = f32::NAN;
    let samples = vec![
        build_answer([25.0, 32.0], 35.4, unknown, 0.9),
        build_answer([25.0, 32.0], 35.5, unknown, 0.9),
        build_answer([8.0, 23.0], 10.0, unknown, 0.9),
        build_answer([unknown; 2], 1.0, unknown, 0.9),
    ];
    let scores = Answers::AgeGender { samples, bins: Some(ADIENCE_BINS.into()) }.scores();
    assert_eq!(Vec::from_iter(scores), [("bin_accuracy".to_owned(), 50.0)]);
}

#[test]
fn an_attribute_without_positives_is_left_out_and_a_right_no_scores_fully() {
    let scores =
        attribute_scores(array![[1.0, 0.0], [0.0, 0.0]].view(), Array2::default((2, 2)).view())
            .unwrap();
    assert_eq!(scores.per_attribute, [Some(50.0), None]);
    assert_eq!(scores.mean_accuracy, Some(50.0));
    assert_eq!(scores.samples.unwrap().sample_f1, 50.0);
    assert!(
        attribute_scores(Array2::zeros((2, 3)).view(), Array2::default((3, 2)).view()).is_err()
    );
}

#[test]
fn labels_of_one_class_give_no_score_but_a_measurable_recall() {
    for label in [0.0, 1.0] {
        let truth = array![[label, 1.0 - label], [label, 1.0 - label]];
        let decided = truth.mapv(|label| label > 0.5);
        let answers =
            AttributeAnswers { names: Vec::new(), probability: truth.clone(), truth, decided };
        let scores = answers.scores();
        assert_eq!(scores.per_attribute_precision, [None, None]);
        assert_eq!(Vec::from_iter(scores.per_attribute_recall.into_iter().flatten()), [100.0]);
        assert_eq!(Answers::Attributes(answers).scores(), Scores::new());
    }
}

#[test]
fn each_attribute_has_a_precision_and_a_recall() {
    let truth = array![[1.0], [1.0], [0.0], [0.0], [0.0]];
    let decided = array![[true], [false], [true], [true], [true]];
    let scores = attribute_scores(truth.view(), decided.view()).unwrap();
    assert_eq!(scores.per_attribute_precision, [Some(25.0)]);
    assert_eq!(scores.per_attribute_recall, [Some(50.0)]);
    assert_eq!(scores.macro_f1, Some(100.0 / 3.0));
}

#[test]
fn a_missing_estimate_lowers_the_answer_rate_and_is_no_error_of_zero() {
    let samples =
        vec![build_answer([30.0; 2], 34.0, 1.0, 0.9), build_answer([30.0; 2], f32::NAN, 1.0, 0.9)];
    assert_eq!(samples[1].error(), None);
    let scores = Answers::AgeGender { samples, bins: None }.scores();
    assert_eq!([scores["mae"], scores["age_answered"]], [4.0, 50.0]);
    assert!(!scores.contains_key("gender_answered"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn unknown_labels_count_for_nothing(cells in prop::collection::vec(any::<(bool, bool)>(), 30)) {
        let mut truth = Array2::from_shape_fn((6, 5), |(r, c)| f32::from(cells[r * 5 + c].0));
        let decided = Array2::from_shape_fn((6, 5), |(r, c)| cells[r * 5 + c].1);
        let corner = ndarray::s![..5, ..4];
        let expected = attribute_scores(truth.slice(corner), decided.slice(corner)).unwrap();
        truth.index_axis_mut(Axis(0), 5).fill(f32::NAN);
        truth.index_axis_mut(Axis(1), 4).fill(f32::NAN);
        let actual = attribute_scores(truth.view(), decided.view()).unwrap();
        prop_assert_eq!((actual.mean_accuracy, actual.samples), (expected.mean_accuracy, expected.samples));
    }
}
