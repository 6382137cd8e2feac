//! The distillation term of a run's loss.

use ndarray::{Array2, Axis};
use passant_imaging::Preprocess;
use passant_nn::{Loss, Model, to_array, to_tensor};
use tch::{Device, Tensor};

use crate::{Recipe, Run, Teacher, TrainError, TrainingCallback};

enum TargetSource {
    /// The soft targets of the training samples, then of the validation samples.
    Cached(Array2<f32>),
    Live(Teacher),
}

pub(crate) struct Distillation {
    loss: Loss,
    source: TargetSource,
    /// The teacher's column index for each of the student's soft targets. It is the teacher's
    /// column count where the teacher has no such target.
    column_indices: Tensor,
}

impl Distillation {
    /// Unless `teacher` is live, rank 0 computes the soft targets of all samples and broadcasts
    /// them. `None` if the run is stopped.
    pub fn prepare(
        run: &Run,
        teacher: Teacher,
        student: &mut dyn Model,
        callback: &mut dyn TrainingCallback,
    ) -> Result<Option<Self>, TrainError> {
        let ((loss, column_indices), column_count) =
            (teacher.match_student_outputs(student)?, teacher.count_soft_targets());
        let column_indices: Vec<_> =
            column_indices.iter().map(|index| index.unwrap_or(column_count) as i64).collect();
        let column_indices =
            Tensor::from_slice(&column_indices).to_device(student.parameters().device());
        student.card_mut().add_sources(teacher.model().card().sources.iter().cloned());
        if run.recipe.live_teacher {
            return Ok(Some(Self { loss, source: TargetSource::Live(teacher), column_indices }));
        }
        let data = run.corpus.collect_train_and_validation();
        let local_targets = match run.distributed.is_main_process() {
            true => teacher.load_soft_targets(
                &data,
                &run.directory.join(Run::SOFT_TARGETS_FILE),
                callback,
            )?,
            false => Some(Array2::zeros((data.samples.len(), column_count))),
        };
        let is_stopped =
            run.distributed.all_gather_integers([local_targets.is_none().into()])?.contains(&[1]);
        let Some(local_targets) = local_targets.filter(|_| !is_stopped) else { return Ok(None) };
        let reduced =
            run.distributed.all_reduce_sum(vec![to_tensor(local_targets.view(), Device::Cpu)])?;
        Ok(Some(Self { loss, source: TargetSource::Cached(to_array(&reduced[0])), column_indices }))
    }

    /// The soft targets of the samples at `indices`. `images` is the student's batch, normalised
    /// for `input`.
    pub fn get_soft_targets(
        &self,
        recipe: &Recipe,
        indices: &[usize],
        images: &Tensor,
        input: &Preprocess,
    ) -> Tensor {
        let soft_targets = match &self.source {
            TargetSource::Cached(cached) => {
                to_tensor(cached.select(Axis(0), indices).view(), images.device())
            }
            TargetSource::Live(teacher) => teacher.predict_soft_targets(images, input, recipe),
        };
        soft_targets.pad([0, 1], "constant", f64::NAN).index_select(1, &self.column_indices)
    }

    pub fn compute_loss(
        &self,
        recipe: &Recipe,
        outputs: &Tensor,
        soft_targets: &Tensor,
        labels: &Tensor,
    ) -> Tensor {
        let compute_loss_excluding =
            |rows: &Tensor| (self.loss)(outputs, &soft_targets.masked_fill(rows, f64::NAN));
        let unlabelled = labels.isnan().all_dim(1, true);
        compute_loss_excluding(&unlabelled) * recipe.teacher_weight
            + compute_loss_excluding(&unlabelled.logical_not())
    }
}
