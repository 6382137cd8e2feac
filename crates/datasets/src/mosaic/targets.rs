//! A detector's ground truth as rows of numbers, which is how labels reach a loss.

use ndarray::{Array2, ArrayView1};
use passant_metrics::{GroundTruthBox, Subject};

use crate::Batch;

/// An entry is a tag, a flag and four corners. The tags below these are subjects.
const ENTRY_LENGTH: usize = 6;
/// The head of the preceding box.
const HEAD_TAG: u8 = 2;
/// The flag holds the image's quarter turns.
const ROTATION_TAG: u8 = 3;

impl Batch {
    /// A row for each image: `size`, its entries, then NaN. Images beyond `quarter_turns` are upright.
    pub fn encode_targets(
        size: [u32; 2],
        boxes: &[Vec<GroundTruthBox>],
        quarter_turns: &[u8],
    ) -> Array2<f32> {
        let encode_image = |(index, boxes): (usize, &Vec<GroundTruthBox>)| {
            let mut row = size.map(|side| side as f32).to_vec();
            let mut push_entry = |tag: u8, flag: u8, corners: [f32; 4]| {
                row.extend([tag, flag].map(f32::from).into_iter().chain(corners));
            };
            for truth in boxes {
                push_entry(truth.subject as u8, truth.ignore.into(), truth.corners);
                truth.head.into_iter().for_each(|head| push_entry(HEAD_TAG, 0, head));
            }
            if let Some(&turns @ 1..) = quarter_turns.get(index) {
                push_entry(ROTATION_TAG, turns, [0.0; 4]);
            }
            row
        };
        let rows: Vec<_> = boxes.iter().enumerate().map(encode_image).collect();
        let shape = (rows.len(), rows.iter().map(Vec::len).fold(size.len(), usize::max));
        Array2::from_shape_fn(shape, |(row, column)| *rows[row].get(column).unwrap_or(&f32::NAN))
    }

    /// The size, quarter turns and boxes in a row of [`Self::encode_targets`].
    pub fn decode_targets(row: ArrayView1<f32>) -> ([u32; 2], u8, Vec<GroundTruthBox>) {
        let values: Vec<_> =
            row.iter().skip(2).copied().take_while(|value| !value.is_nan()).collect();
        let (mut boxes, mut quarter_turns) = (Vec::<GroundTruthBox>::new(), 0);
        for &[tag, flag, corners @ ..] in values.as_chunks::<ENTRY_LENGTH>().0 {
            match tag as u8 {
                HEAD_TAG => boxes.last_mut().expect("a head follows its body").head = Some(corners),
                ROTATION_TAG => quarter_turns = flag as u8,
                subject => boxes.push(GroundTruthBox {
                    ignore: flag > 0.0,
                    ..GroundTruthBox::new(Subject::ALL[usize::from(subject)], corners)
                }),
            }
        }
        ([row[0] as u32, row[1] as u32], quarter_turns, boxes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_survive_encoding() {
        let body = GroundTruthBox::new(Subject::Person, [1.0, 2.0, 30.0, 40.0]);
        let boxes = vec![
            GroundTruthBox { head: Some([5.0, -2.0, 9.0, 8.0]), ..body },
            GroundTruthBox { subject: Subject::Face, ignore: true, ..body },
        ];
        let rows = Batch::encode_targets([64, 32], &[boxes.clone(), Vec::new()], &[3, 0]);
        assert_eq!(Batch::decode_targets(rows.row(0)), ([64, 32], 3, boxes));
        assert_eq!(Batch::decode_targets(rows.row(1)), ([64, 32], 0, Vec::new()));
    }
}
