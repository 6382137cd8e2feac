//! The detector's loss: quality focal loss (Li et al., 2020) on the scores, generalised IoU
//! (Rezatofighi et al., 2019) on the boxes, L1 on the heads, and cross-entropy on the orientation.
//! Each ground-truth box takes as many of its best candidate cells as their IoUs sum to, as in
//! SimOTA (Ge et al., 2021). The predictions never leave their device.

use passant_datasets::Batch;
use passant_metrics::Subject;
use passant_nn::to_array;
use tch::{Kind, Reduction, Tensor};

use crate::assignment::{
    MAX_CANDIDATE_CELLS, compute_negative_weights, count_cells, list_candidate_cells,
};
use crate::candidate::encode_head;
use crate::network::{BOX_LENGTH, FULL_CELL_LENGTH, HEAD_OFFSET, ORIENTATION_OFFSET};

/// The range of the number of positive cells of one box.
const MIN_POSITIVE_CELLS: f64 = 3.0;
const MAX_POSITIVE_CELLS: i64 = 10;
const BOX_WEIGHT: f64 = 2.0;
const HEAD_WEIGHT: f64 = 0.15;
const ORIENTATION_WEIGHT: f64 = 0.1;

/// The ground truth of a batch. A prediction index counts images, then cells, then subjects.
#[derive(Default)]
struct Targets {
    /// For each box, `MAX_CANDIDATE_CELLS` prediction indices, padded with -1.
    candidates: Vec<i64>,
    corners: Vec<f32>,
    /// For each box, its encoded head, or NaN.
    heads: Vec<f32>,
    /// For each box, those of its image.
    quarter_turns: Vec<i64>,
    /// For each prediction.
    negative_weights: Vec<u8>,
}

impl Targets {
    fn from_labels(labels: &Tensor) -> Self {
        let mut targets = Self::default();
        for (image_index, row) in to_array(labels).rows().into_iter().enumerate() {
            let (size, quarter_turns, boxes) = Batch::decode_targets(row);
            let first_cell = image_index * count_cells(size);
            targets.negative_weights.extend(compute_negative_weights(&boxes, size));
            for truth in boxes.iter().filter(|truth| !truth.ignore) {
                let indices = list_candidate_cells(truth.corners, size).map(|cell| {
                    ((first_cell + cell) * Subject::ALL.len() + truth.subject as usize) as i64
                });
                targets
                    .candidates
                    .extend(indices.chain(std::iter::repeat(-1)).take(MAX_CANDIDATE_CELLS));
                targets.corners.extend(truth.corners);
                // Heads are read only from upright images.
                let head = truth.head.filter(|_| quarter_turns == 0);
                targets
                    .heads
                    .extend(head.map_or([f32::NAN; 4], |head| encode_head(head, truth.corners)));
                targets.quarter_turns.push(quarter_turns.into());
            }
        }
        targets
    }
}

/// The positive predictions of each box. All are `[boxes, MAX_POSITIVE_CELLS]`.
struct Positives {
    indices: Tensor,
    /// The IoU with the box, or -1 for a prediction that is not a positive of that box.
    ious: Tensor,
}

/// `predictions` is `[predictions, BOX_LENGTH]`, `candidates` is `[boxes, MAX_CANDIDATE_CELLS]` and
/// `truth` is `[boxes, 1, 4]`. Also returns each prediction's highest IoU as a positive, or -1.
fn select_positives(
    predictions: &Tensor,
    candidates: &Tensor,
    truth: &Tensor,
) -> (Positives, Tensor) {
    let (is_padding, candidates) = (candidates.lt(0), candidates.clamp_min(0));
    let predicted = predictions.index(&[Some(&candidates)]);
    let ious = compute_ious(&predicted.narrow(2, 1, 4), truth).0.masked_fill(&is_padding, -1.0);
    let alignment = ious.pow_tensor_scalar(3) * predicted.select(2, 0).sigmoid().sqrt();
    let order = alignment.masked_fill(&is_padding, -1.0).topk(MAX_POSITIVE_CELLS, 1, true, true).1;
    let (indices, ious) = (candidates.gather(1, &order, false), ious.gather(1, &order, false));
    let count = ious.relu().sum_dim_intlist(1, true, None).clamp_min(MIN_POSITIVE_CELLS);
    let rank = Tensor::arange(MAX_POSITIVE_CELLS, (Kind::Float, ious.device()));
    let ious = ious.masked_fill(&rank.ge_tensor(&count), -1.0);
    // A prediction that several boxes choose belongs to the one that it overlaps most.
    let best_ious = scatter_max(&indices.flatten(0, 1), &ious.flatten(0, 1), predictions.size()[0]);
    let ious = ious.masked_fill(&ious.lt_tensor(&best_ious.take(&indices)), -1.0);
    (Positives { indices, ious }, best_ious)
}

/// For each index below `length`, the highest of the `values` from -1 to 1 that have that index, or -1.
/// `tch` does not bind libtorch's `scatter_reduce` with a maximum.
fn scatter_max(indices: &Tensor, values: &Tensor, length: i64) -> Tensor {
    let order = (indices.to_kind(Kind::Double) * 4.0 + values).argsort(0, false);
    let (indices, values) = (indices.take(&order), values.take(&order));
    let is_highest = indices.ne_tensor(&indices.pad([0, 1], "constant", -1.0).slice(0, 1, None, 1));
    let maxima = Tensor::full([length + 1], -1.0, (values.kind(), values.device()));
    // All other values go to a spare last element.
    maxima
        .scatter(0, &indices.masked_fill(&is_highest.logical_not(), length), &values)
        .narrow(0, 0, length)
}

/// `outputs` are `[batch, cells * cell_length]`, and `labels` are those of [`Batch::encode_targets`].
pub(crate) fn compute_loss(outputs: &Tensor, labels: &Tensor, cell_length: usize) -> Tensor {
    let (targets, device) = (Targets::from_labels(labels), outputs.device());
    let box_count = targets.quarter_turns.len() as i64;
    let upload_rows = |values: Tensor, length: usize| {
        values.view([box_count, 1, length as i64]).to_device(device)
    };
    let cells = outputs.reshape([-1, cell_length as i64]);
    let predictions = cells.narrow(1, 0, HEAD_OFFSET as i64).reshape([-1, BOX_LENGTH as i64]);
    let truth = upload_rows(Tensor::from_slice(&targets.corners), 4);
    let candidates = upload_rows(Tensor::from_slice(&targets.candidates), MAX_CANDIDATE_CELLS);
    let (Positives { indices, ious }, best_ious) =
        select_positives(&predictions.detach(), &candidates.squeeze_dim(1), &truth);
    let weights = ious.clamp_min(0.1) * ious.ge(0.0);

    let (logits, scores) = (predictions.select(1, 0), best_ious.relu());
    let is_counted = Tensor::from_slice(&targets.negative_weights)
        .to_device(device)
        .logical_or(&best_ious.ge(0.0));
    let entropy =
        logits.binary_cross_entropy_with_logits::<Tensor>(&scores, None, None, Reduction::None);
    let focal = (entropy * (logits.sigmoid() - scores).square() * is_counted).sum(None);

    let select_rows = |rows: &Tensor, indices: &Tensor| {
        rows.index_select(0, &indices.flatten(0, 1)).unflatten(0, [box_count, MAX_POSITIVE_CELLS])
    };
    let generalised_ious =
        compute_ious(&select_rows(&predictions, &indices).narrow(2, 1, 4), &truth).1;
    let mut positive_losses = (1.0f64 - generalised_ious) * BOX_WEIGHT;
    if cell_length == FULL_CELL_LENGTH {
        let cells = select_rows(&cells, &indices.floor_divide_scalar(Subject::ALL.len() as i64));
        let heads = upload_rows(Tensor::from_slice(&targets.heads), 4);
        let errors = cells.narrow(2, HEAD_OFFSET as i64, 4) - heads.nan_to_num(0.0, None, None);
        let errors = errors.abs().masked_fill(&heads.isnan(), 0.0);
        let quarter_turns = upload_rows(Tensor::from_slice(&targets.quarter_turns), 1);
        let log_probabilities = cells.narrow(2, ORIENTATION_OFFSET as i64, 4).log_softmax(2, None);
        let log_likelihoods = log_probabilities.take_along_dim(&quarter_turns, 2).squeeze_dim(2);
        positive_losses = positive_losses + errors.sum_dim_intlist(2, false, None) * HEAD_WEIGHT
            - log_likelihoods * ORIENTATION_WEIGHT;
    }
    (focal + (positive_losses * &weights).sum(None)) / weights.sum(None).clamp_min(1.0)
}

/// The IoU and the generalised IoU of corners `[..., 4]`, which are broadcast.
fn compute_ious(a: &Tensor, b: &Tensor) -> (Tensor, Tensor) {
    let [[a0, a1], [b0, b1]] = [a, b].map(|boxes| [0, 2].map(|start| boxes.narrow(-1, start, 2)));
    let compute_area = |low: &Tensor, high: &Tensor| {
        let sides = (high - low).relu();
        sides.select(-1, 0) * sides.select(-1, 1)
    };
    let intersection = compute_area(&a0.maximum(&b0), &a1.minimum(&b1));
    let union = compute_area(&a0, &a1) + compute_area(&b0, &b1) - &intersection;
    let hull = compute_area(&a0.minimum(&b0), &a1.maximum(&b1));
    let iou = intersection / &union;
    let generalised = &iou - (&hull - union) / hull;
    (iou, generalised)
}

#[cfg(test)]
mod tests {
    use passant_metrics::GroundTruthBox;
    use passant_nn::to_tensor;

    use super::*;

    #[test]
    fn generalised_iou_is_one_for_equal_boxes_and_negative_for_distant_ones() {
        let a = Tensor::from_slice(&[0f32, 0., 2., 2., 0., 0., 1., 1.]).view([2, 4]);
        let b = Tensor::from_slice(&[0f32, 0., 2., 2., 3., 0., 4., 1.]).view([2, 4]);
        assert_eq!(Vec::<f32>::try_from(compute_ious(&a, &b).1).unwrap(), [1.0, -0.5]);
    }

    #[test]
    fn a_prediction_that_two_boxes_choose_goes_to_the_one_with_the_higher_iou() {
        let predictions = Tensor::from_slice(&[0f32, 0., 0., 10., 10., 0., 50., 0., 60., 10.]);
        let truth = Tensor::from_slice(&[0f32, 0., 10., 20., 0., 0., 10., 10.]).view([2, 1, 4]);
        let candidates = Tensor::full([2, MAX_CANDIDATE_CELLS as i64], -1, tch::kind::INT64_CPU);
        let _ = candidates.select(1, 0).fill_(0);
        let (positives, best_ious) =
            select_positives(&predictions.view([2, 5]), &candidates, &truth);
        assert_eq!(Vec::<f32>::try_from(positives.ious.amax(1, false)).unwrap(), [-1.0, 1.0]);
        assert_eq!(Vec::<f32>::try_from(best_ious).unwrap(), [1.0, -1.0]);
    }

    #[test]
    fn the_loss_is_near_zero_only_if_box_head_and_orientation_are_right() {
        let (body, head) = ([8.0, 8.0, 16.0, 16.0], [10.0, 8.0, 14.0, 11.0]);
        let truth =
            GroundTruthBox { head: Some(head), ..GroundTruthBox::new(Subject::Person, body) };
        let mut cells = vec![[0.0; FULL_CELL_LENGTH]; count_cells([32; 2])];
        for cell in &mut cells {
            cell[..HEAD_OFFSET].copy_from_slice(&[-20.0, 0.0, 0.0, 4.0, 4.0].repeat(2));
        }
        let compute = |cells: &[[f32; FULL_CELL_LENGTH]], boxes: &[GroundTruthBox]| {
            let labels = Batch::encode_targets([32; 2], &[boxes.to_vec()], &[0]);
            let outputs = Tensor::from_slice(cells.as_flattened()).unsqueeze(0);
            compute_loss(&outputs, &to_tensor(labels.view(), tch::Device::Cpu), FULL_CELL_LENGTH)
                .double_value(&[])
        };
        assert!(compute(&cells, &[]) < 1e-6);
        let cell = &mut cells[4 + 1];
        (cell[0], cell[ORIENTATION_OFFSET]) = (20.0, 20.0);
        cell[1..BOX_LENGTH].copy_from_slice(&body);
        cell[HEAD_OFFSET..ORIENTATION_OFFSET].copy_from_slice(&encode_head(head, body));
        assert!(compute(&cells, &[truth]) < 1e-5);
        for index in [1, HEAD_OFFSET, ORIENTATION_OFFSET] {
            let mut wrong_cells = cells.clone();
            wrong_cells[4 + 1][index] = -1.0;
            assert!(compute(&wrong_cells, &[truth]) > 0.05, "output {index}");
        }
    }
}
