//! The detection metrics against pycocotools (`tests/reference/coco_ap.py`), and small cases.

use passant_metrics::Subject::{Face, Person};
use passant_metrics::{Answers, BoxAnswer, Corners, Detection, GroundTruthBox, Scores, Subject};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

fn build_truth(subject: Subject, corners: Corners, ignore: bool) -> GroundTruthBox {
    GroundTruthBox { ignore, ..GroundTruthBox::new(subject, corners) }
}

fn compute_all_scores(samples: Vec<BoxAnswer>) -> Scores {
    let answers = Answers::Boxes { samples, thresholds: [0.5; 2] };
    answers.scores().into_iter().chain(answers.compute_breakdown()).collect()
}

fn load_reference() -> (Vec<BoxAnswer>, Value) {
    let mut fixture: Value =
        serde_json::from_str(include_str!("fixtures/pycocotools.json")).unwrap();
    let parse_image = |image: &Value| {
        // A row is the subject's index, the crowd flag or the score, and four corners.
        let [truths, detections] = ["ground_truth", "detections"]
            .map(|key| serde_json::from_value::<Vec<[f32; 6]>>(image[key].clone()).unwrap());
        let parse_truth = |[subject, crowd, corners @ ..]: [f32; 6]| {
            build_truth(Subject::ALL[subject as usize], corners, crowd > 0.0)
        };
        let parse_detection = |[subject, score, corners @ ..]: [f32; 6]| Detection {
            subject: Subject::ALL[subject as usize],
            corners,
            score,
        };
        BoxAnswer {
            ground_truth_boxes: truths.into_iter().map(parse_truth).collect(),
            detections: detections.into_iter().map(parse_detection).collect(),
        }
    };
    let samples = fixture["images"].as_array().unwrap().iter().map(parse_image).collect();
    (samples, fixture["scores"].take())
}

#[test]
fn coco_ap_matches_pycocotools() {
    let (samples, expected) = load_reference();
    let mut actual = compute_all_scores(samples);
    actual.retain(|name, _| name.contains("coco"));
    assert_eq!(actual.len(), expected.as_object().unwrap().len(), "{actual:?}");
    for (name, value) in actual {
        let expected = expected[&name].as_f64().unwrap();
        assert!((value - expected).abs() < 1e-9, "{name}: expected {expected}, got {value}");
    }
}

#[test]
fn a_duplicate_is_a_false_positive_and_a_detection_in_a_crowd_is_ignored() {
    let square_at = |x: f32| [x, 0.0, x + 10.0, 10.0];
    let ground_truth_boxes = vec![
        build_truth(Person, square_at(0.0), false),
        build_truth(Person, square_at(20.0), false),
        build_truth(Person, [50.0, 0.0, 99.0, 99.0], true),
    ];
    let detections = [(1.0, 0.9), (0.0, 0.8), (60.0, 0.7), (21.0, 0.3)]
        .map(|(x, score)| Detection { subject: Person, corners: square_at(x), score })
        .into();
    let scores = compute_all_scores(vec![
        BoxAnswer { ground_truth_boxes, detections },
        BoxAnswer::default(),
    ]);
    assert!((scores["person_ap50"] - (50.0 + 50.0 * 2.0 / 3.0)).abs() < 1e-9);
    let names = ["person_recall", "person_precision", "person_false_per_image", "nobody_accuracy"];
    assert_eq!(names.map(|name| scores[name]), [50.0, 50.0, 0.5, 100.0]);
    assert!(scores.keys().all(|name| !name.starts_with("face")));
}

#[test]
fn benchmark_recall_omits_small_boxes_and_precision_counts_every_reported_box() {
    for (subject, edge) in [(Person, 48.0), (Face, 20.0)] {
        // The height of each box, whether it is labelled, and the score of its detection.
        let boxes = [
            (edge - 1.0, true, 0.9),
            (edge - 1.0, true, 0.1),
            (edge - 1.0, false, 0.9),
            (edge, true, 0.9),
            (edge, true, 0.5),
            (edge, true, 0.9),
            (4.0 * edge, true, 0.1),
        ];
        let mut sample = BoxAnswer::default();
        for (index, (height, is_labelled, score)) in boxes.into_iter().enumerate() {
            let corners = [20.0 * index as f32, 0.0, 20.0 * index as f32 + 10.0, height];
            sample
                .ground_truth_boxes
                .extend(is_labelled.then(|| build_truth(subject, corners, false)));
            sample.detections.push(Detection { subject, corners, score });
        }
        let scores = compute_all_scores(vec![sample]);
        for (name, expected) in [
            (format!("recall_from_{edge}px"), Some(75.0)),
            ("precision".into(), Some(80.0)),
            (format!("recall_0_to_{edge}px"), Some(50.0)),
            (format!("recall_{edge}_to_{}px", 2.0 * edge), Some(100.0)),
            (format!("recall_{}_to_{}px", 2.0 * edge, 4.0 * edge), None),
            (format!("recall_from_{}px", 4.0 * edge), Some(0.0)),
        ] {
            assert_eq!(
                scores.get(&format!("{}_{name}", subject.name())).copied(),
                expected,
                "{name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn the_subset_scorer_agrees_with_scoring_the_selected_images(
        rows in prop::collection::vec(0..12usize, 0..16),
    ) {
        let (mut samples, _) = load_reference();
        // The order of equal scores depends on the order of the images, so make them distinct.
        for (index, detection) in samples.iter_mut().flat_map(|s| &mut s.detections).enumerate() {
            detection.score += index as f32 * 1e-6;
        }
        let answers = Answers::Boxes { samples, thresholds: [0.5; 2] };
        let (actual, expected) = (answers.build_subset_scorer()(&rows), answers.select(&rows).scores());
        prop_assert!(actual.keys().eq(expected.keys()));
        for (name, value) in actual {
            prop_assert!((value - expected[&name]).abs() < 1e-9, "{}", name);
        }
    }
}
