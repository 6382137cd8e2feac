//! The validation split of data that has none.

use passant_datasets::{Column, Dataset, Options, Sample, Split};
use proptest::prelude::*;

use crate::{TestDirectory, build_proptest_config};

fn build_dataset(labels: &[Vec<f32>]) -> Dataset {
    let build_sample = |(index, labels): (usize, &Vec<f32>)| Sample {
        image: format!("{index}.jpg").into(),
        labels: labels.clone(),
        ..Sample::default()
    };
    let columns = (0..labels[0].len()).map(|index| Column::new(format!("a{index}"))).collect();
    Dataset::attributes("", "", columns, labels.iter().enumerate().map(build_sample).collect())
}

fn count_labels(data: &Dataset, split: Split, column: usize, label: f32) -> usize {
    data.samples.iter().filter(|s| s.split == Some(split) && s.labels[column] == label).count()
}

/// Reads a table of 41 images, in which `format_label` gives the label cell for each index.
fn split_table(
    header: &str,
    format_label: impl Fn(usize) -> &'static str,
    options: Options,
) -> Dataset {
    let directory = TestDirectory::new();
    directory.touch((0..41).map(|index| format!("{index}.jpg")));
    let rows: String = (0..41).map(|i| format!("{i}.jpg,{}\n", format_label(i))).collect();
    directory.write("labels.csv", format!("image,{header}\n{rows}"));
    let mut data = directory.open(options).unwrap();
    data.complete_splits().unwrap();
    data
}

#[test]
fn eleven_positives_in_41_rows_are_held_out_in_proportion() {
    for offset in (0..30).step_by(3) {
        let format_label = |index| if (offset..offset + 11).contains(&index) { "1" } else { "0" };
        let data = split_table("helmet", format_label, Options::default());
        assert_eq!(
            [1.0, 0.0].map(|label| count_labels(&data, Split::Validation, 0, label)),
            [2, 4]
        );
    }
}

#[test]
fn a_rare_age_band_is_in_both_splits() {
    let data = split_table("age", |index| if index < 2 { "80" } else { "25" }, Options::default());
    assert_eq!([Split::Train, Split::Validation].map(|s| count_labels(&data, s, 0, 80.0)), [1, 1]);
}

#[test]
fn many_rare_labels_do_not_displace_a_frequent_one() {
    // Column 0 is positive in 11 rows, and each other column in 2 of the other 30.
    let build_row = |row: usize| {
        let rare_labels = (0..15).map(|pair| row >= 11 && (row - 11) / 2 == pair);
        [row < 11].into_iter().chain(rare_labels).map(f32::from).collect()
    };
    let labels: Vec<_> = (0..41).map(build_row).collect();
    let mut data = Dataset { stratify_validation: true, ..build_dataset(&labels) };
    data.complete_splits().unwrap();
    assert_eq!([1.0, 0.0].map(|label| count_labels(&data, Split::Validation, 0, label)), [1, 5]);
}

#[test]
fn benchmark_sets_and_the_legacy_split_ignore_labels() {
    let list_held_names = |data: &Dataset| -> Vec<_> {
        let held = data.samples.iter().filter(|sample| sample.split == Some(Split::Validation));
        held.map(|sample| sample.image.file_stem().unwrap().to_str().unwrap().to_owned()).collect()
    };
    // The six lowest SHA-256 hashes of "passant validation N.jpg".
    let expected = ["5", "16", "20", "23", "30", "39"];
    let mut benchmark = build_dataset(&Vec::from_iter((0..41).map(|i| vec![f32::from(i < 2)])));
    benchmark.complete_splits().unwrap();
    assert_eq!(list_held_names(&benchmark), expected);
    let options = Options { legacy_split: true, ..Options::default() };
    assert_eq!(
        list_held_names(&split_table("hat", |i| if i < 2 { "1" } else { "0" }, options)),
        expected
    );
}

proptest! {
    #![proptest_config(build_proptest_config(200))]

    #[test]
    fn every_repeated_label_value_is_in_both_splits(
        labels in prop::collection::vec(
            [0.03, 0.2, 0.5].map(|rate| prop::bool::weighted(rate).prop_map(f32::from)).to_vec(),
            40..120,
        ),
    ) {
        let mut data = Dataset { stratify_validation: true, ..build_dataset(&labels) };
        data.complete_splits().unwrap();
        prop_assert_eq!(data.count(Split::Validation), (labels.len() as f64 * 0.15).round() as usize);
        for (column, label) in (0..3).flat_map(|column| [(column, 0.0), (column, 1.0)]) {
            let [train, validation] =
                [Split::Train, Split::Validation].map(|s| count_labels(&data, s, column, label));
            prop_assert_eq!((train > 0, validation > 0), (train + validation > 0, train + validation > 1));
        }
    }
}
