//! The training loop.

use std::time::{Duration, Instant};

use ndarray::{Array2, Axis};
use passant_datasets::{Batch, Dataset, Loader, Split};
use passant_metrics::Scores;
use passant_nn::{
    Loss, Mode, Model, ModelCard, ModelError, ModelFile, Tensors, normalise, to_tensor,
};

use crate::average::WeightAverage;
use crate::checkpoint::Progress;
use crate::distillation::Distillation;
use crate::log::Log;
use crate::mix::mix_images;
use crate::optimiser::OptimiserState;
use crate::schedule::Schedule;
use crate::{Event, Run, TrainError, TrainingCallback, build_measurements, compute_outputs};

/// The checkpoint interval, which bounds the work that a crash can lose.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(120);
const LOG_INTERVAL_STEPS: usize = 20;

/// How a run ended.
#[derive(Debug)]
pub enum Outcome {
    /// [`Run::MODEL`] was written, with this card.
    Finished(ModelCard),
    /// The run was stopped, and can be resumed.
    Stopped,
    /// This process is not rank 0 and has completed its steps. Rank 0 writes the model.
    WorkerFinished,
}

struct Trainer<'a> {
    run: &'a Run,
    model: &'a mut dyn Model,
    schedule: Schedule<'a>,
    loader: Loader,
    /// The labels of the training samples, then of the validation samples.
    labels: Array2<f32>,
    validation: Dataset,
    loss: Loss,
    distillation: Option<Distillation>,
    optimiser: OptimiserState,
    average: WeightAverage,
    /// Weights, moments and averaged weights, sharing memory with `model`, `optimiser` and
    /// `average`.
    state: Tensors,
    progress: Progress,
    /// `Some` only in the main process.
    log: Option<Log>,
    last_save: Instant,
}

impl Run {
    /// Trains `model` on the training split, and calibrates and scores it on the validation split
    /// after each epoch. The best model is scored once on each set's test split, and becomes
    /// [`Run::MODEL`]. It seeds libtorch's generator, which a whole process shares.
    pub fn fit(
        mut self,
        model: &mut dyn Model,
        callback: &mut dyn TrainingCallback,
    ) -> Result<Outcome, TrainError> {
        let (resumed, teacher) = (self.resumed.take(), self.corpus.teacher.take());
        let mut trainer = Trainer::new(&self, model, resumed)?;
        trainer.save_checkpoint()?;
        if let Some(teacher) = teacher {
            trainer.distillation = Distillation::prepare(&self, teacher, trainer.model, callback)?;
            if trainer.distillation.is_none() {
                return Ok(Outcome::Stopped);
            }
        }
        let epochs = self.recipe.epochs;
        let (completed, steps) =
            (trainer.progress.step, trainer.schedule.count_steps_before(epochs));
        callback.handle_event(Event::Started { completed, steps, epochs });
        while trainer.progress.epoch_count < epochs {
            let Some(busy_fraction) = trainer.train_epoch(callback)? else {
                return Ok(Outcome::Stopped);
            };
            trainer.finish_epoch(busy_fraction, callback)?;
        }
        Ok(if self.distributed.is_main_process() {
            Outcome::Finished(trainer.finish()?)
        } else {
            Outcome::WorkerFinished
        })
    }
}

impl<'a> Trainer<'a> {
    fn new(
        run: &'a Run,
        model: &'a mut dyn Model,
        resumed: Option<(Progress, Tensors)>,
    ) -> Result<Self, TrainError> {
        let (data, recipe) = (&run.corpus.joined, &run.recipe);
        let (train, validation) =
            (data.select_split(Split::Train), data.select_split(Split::Validation));
        // A detector's labels come with each mosaic. Padded to the largest box count, the labels of
        // a whole set would take gigabytes.
        let read_labels = |model: &dyn Model, samples: &Dataset| match data.task {
            passant_datasets::Task::Detect => Ok(Array2::default((0, 0))),
            _ => model.labels(samples),
        };
        let loss = model.loss(read_labels(model, &train)?.view(), recipe.label_smoothing);
        let optimiser = OptimiserState::new(model.parameters(), recipe);
        let average = match recipe.average_epochs {
            0 => WeightAverage::default(),
            _ => WeightAverage::new(model.parameters().tensors()),
        };
        let mut state = model.parameters().tensors();
        state.extend(optimiser.state());
        state.extend(average.state());
        let mut progress = Progress::default();
        if let Some((saved, tensors)) = resumed {
            let restored = passant_nn::copy_tensors(&state, &tensors, |name| Some(name));
            restored.map_err(ModelError::in_file(&run.directory.join(Run::CHECKPOINT)))?;
            progress = saved;
        }
        run.distributed.broadcast_tensors(&state)?;
        let position = run
            .distributed
            .all_gather_integers([progress.step, progress.epoch_count].map(|count| count as i64))?
            [0];
        [progress.step, progress.epoch_count] = position.map(|count| count as usize);
        model.card_mut().add_sources(data.sources.iter().cloned());

        let input = model.card().preprocess;
        let schedule = Schedule::new(recipe, [&train, &validation], input);
        let all_data = run.corpus.collect_train_and_validation();
        Ok(Self {
            loader: Loader::new(&all_data.samples, input),
            labels: read_labels(model, &all_data)?,
            distillation: None,
            log: run
                .distributed
                .is_main_process()
                .then(|| Log::open(&run.directory, progress.step, progress.epoch_count))
                .transpose()?,
            last_save: Instant::now(),
            run,
            model,
            schedule,
            validation,
            loss,
            optimiser,
            average,
            state,
            progress,
        })
    }

    fn count_epoch_steps(&self) -> usize {
        self.progress
            .step
            .saturating_sub(self.schedule.count_steps_before(self.progress.epoch_count))
    }

    fn get_rate_factor(&self) -> f64 {
        self.schedule.get_rate_factor(self.progress.epoch_count, self.count_epoch_steps())
    }

    fn save_checkpoint(&mut self) -> Result<(), TrainError> {
        let sums: Vec<_> = self.state.values().map(|tensor| tensor.sum(None)).collect();
        if !passant_nn::is_finite(&tch::Tensor::stack(&sums, 0)) {
            return Err(self.build_not_finite_error("network state"));
        }
        self.last_save = Instant::now();
        Ok(self.run.save_checkpoint(&self.progress, &self.state)?)
    }

    /// Runs the remaining steps of this epoch. Returns the fraction of the time that was not spent
    /// waiting for the loader, or `None` if the run was stopped.
    fn train_epoch(
        &mut self,
        callback: &mut dyn TrainingCallback,
    ) -> Result<Option<f64>, TrainError> {
        let epoch = self.progress.epoch_count;
        // A model is validated and saved at the input size of its current epoch.
        self.loader.preprocess = self.schedule.get_input(epoch);
        self.model.card_mut().preprocess = self.loader.preprocess;
        let (start, mut busy_time) = (Instant::now(), Duration::ZERO);
        let plan = self.schedule.build_plan(epoch).skip(self.count_epoch_steps());
        for batch in
            self.loader.run(plan.narrow(|count| self.run.distributed.get_shard_range(count)))
        {
            let step_start = Instant::now();
            self.train_step(&batch?)?;
            let loss = self.progress.loss_sum / self.count_epoch_steps() as f64;
            callback.handle_event(Event::Step { step: self.progress.step, epoch: epoch + 1, loss });
            let should_stop = self
                .run
                .distributed
                .all_gather_integers([callback.should_stop().into()])?
                .contains(&[1]);
            if should_stop || self.last_save.elapsed() > CHECKPOINT_INTERVAL {
                self.save_checkpoint()?;
            }
            if should_stop {
                return Ok(None);
            }
            busy_time += step_start.elapsed();
        }
        Ok(Some(busy_time.div_duration_f64(start.elapsed())))
    }

    fn train_step(&mut self, batch: &Batch) -> Result<(), TrainError> {
        let (step, recipe, device) =
            (self.progress.step, &self.run.recipe, self.model.parameters().device());
        // The CPU generator keeps only the low 32 bits of a seed.
        let distributed = &self.run.distributed;
        let seed = recipe.seed.wrapping_mul(0x9E37_79B9).wrapping_add(step as u32 + 1);
        tch::manual_seed((seed ^ (distributed.rank() as u32).reverse_bits()).into());
        let mut images = normalise(&batch.pixels, &self.loader.preprocess, device);
        let labels = match batch.ground_truth_boxes.as_slice() {
            [] => self.labels.select(Axis(0), &batch.indices),
            boxes => Batch::encode_targets(
                [self.loader.preprocess.width, self.loader.preprocess.height],
                boxes,
                &batch.quarter_turns,
            ),
        };
        let mut labels = to_tensor(labels.view(), device);
        let soft_targets = self.distillation.as_ref().map(|distillation| {
            (images, labels) = mix_images(&images, &labels, recipe.mix);
            distillation.get_soft_targets(recipe, &batch.indices, &images, &self.loader.preprocess)
        });
        let labels = distributed.all_gather_rows(labels)?;
        let mode = if recipe.freeze_statistics { Mode::Eval } else { Mode::Train };
        let outputs = distributed.all_gather_rows(
            recipe.run_with_precision(device, || self.model.forward(&images, mode)),
        )?;
        let mut loss = (self.loss)(&outputs, &labels);
        if let Some((distillation, soft_targets)) = self.distillation.as_ref().zip(soft_targets) {
            loss += distillation.compute_loss(
                recipe,
                &outputs,
                &distributed.all_gather_rows(soft_targets)?,
                &labels,
            );
        }

        // The backward pass is queued before the loss is read, so that a GPU stays busy during that
        // synchronisation.
        let gradients = self.optimiser.compute_gradients(&loss);
        let (loss_value, rate_factor) = (loss.double_value(&[]), self.get_rate_factor());
        if !loss_value.is_finite() {
            return Err(self.build_not_finite_error("loss"));
        }
        if !self.optimiser.apply_gradients(
            distributed.all_reduce_sum(gradients)?,
            step,
            rate_factor,
        ) {
            return Err(self.build_not_finite_error("gradient"));
        }
        self.progress.step += 1;
        self.progress.loss_sum += loss_value;
        if let count @ 1.. = self.schedule.count_averaged_steps(self.progress.step) {
            self.average.update(count);
        }
        if let Some(log) =
            self.log.as_mut().filter(|_| self.progress.step.is_multiple_of(LOG_INTERVAL_STEPS))
        {
            log.write_step(self.progress.step, loss_value, recipe.rate * rate_factor)?;
        }
        Ok(())
    }

    fn build_not_finite_error(&self, quantity: &'static str) -> TrainError {
        let Progress { step, epoch_count, .. } = self.progress;
        let rate = self.run.recipe.rate * self.get_rate_factor();
        TrainError::NotFinite { quantity, epoch: epoch_count + 1, step: step + 1, rate }
    }

    fn finish_epoch(
        &mut self,
        busy_fraction: f64,
        callback: &mut dyn TrainingCallback,
    ) -> Result<(), TrainError> {
        let skips_validation = self.schedule.is_refit_epoch(self.progress.epoch_count)
            || !self.run.distributed.is_main_process();
        let (scores, is_best) = if skips_validation {
            (Scores::new(), false)
        } else {
            self.with_average(Self::validate)?
        };
        let loss = std::mem::take(&mut self.progress.loss_sum) / self.count_epoch_steps() as f64;
        self.progress.epoch_count += 1;
        let epoch = self.progress.epoch_count;
        if let Some(log) = &mut self.log {
            log.write_epoch(self.progress.step, epoch, loss, busy_fraction, &scores)?;
        }
        self.save_checkpoint()?;
        callback.handle_event(Event::Epoch { epoch, loss, scores: &scores, is_best });
        Ok(())
    }

    /// Calls `function` with the averaged weights swapped into the model, if averaging has started.
    fn with_average<T>(&mut self, function: impl FnOnce(&mut Self) -> T) -> T {
        if self.schedule.count_averaged_steps(self.progress.step) == 0 {
            return function(self);
        }
        self.average.swap();
        let result = function(self);
        self.average.swap();
        result
    }

    /// Calibrates and scores the model, and saves it if it is the best so far.
    fn validate(&mut self) -> Result<(Scores, bool), TrainError> {
        let (data, recipe) = (&self.validation, &self.run.recipe);
        let outputs = compute_outputs(self.model, data, |_| {})?;
        if !outputs.iter().all(|output| output.is_finite()) {
            return Err(self.build_not_finite_error("output on validation data"));
        }
        if recipe.calibrate {
            self.model.calibrate(outputs.view(), self.model.labels(data)?.view());
        }
        let answers = self.model.answers(outputs.view(), data)?;
        let selection_score = answers.merit();
        let is_best = self.progress.best_score.is_none_or(|best| selection_score >= best);
        if is_best {
            // Written before the checkpoint: after a crash between the two writes, this epoch is
            // validated again.
            self.model.card_mut().measurements =
                build_measurements(&answers, data, "validation", data);
            self.model.to_file().write(&self.run.directory.join(Run::BEST), recipe.storage)?;
            self.progress.best_score = Some(selection_score);
        }
        Ok((answers.scores(), is_best))
    }

    /// Scores the final model as it is stored, so that the card holds what `eval --raw` reports.
    fn finish(mut self) -> Result<ModelCard, TrainError> {
        let (recipe, best_path) = (&self.run.recipe, self.run.directory.join(Run::BEST));
        let mut file = ModelFile::read(&best_path)?;
        if recipe.refit_epochs > 0 {
            self.average.swap();
            file.tensors = recipe.storage.convert(&self.model.parameters().tensors());
            file.card.preprocess = self.schedule.input;
            file.card.measurements.clear();
        }
        self.model.restore(&file)?;
        *self.model.card_mut() = file.card.clone();
        for dataset in &self.run.corpus.sets {
            let test = dataset.select_split(Split::Test);
            if !test.samples.is_empty() && self.model.labels(&test).is_ok() {
                let answers = self
                    .model
                    .answers(compute_outputs(self.model, &test, |_| {})?.view(), &test)?;
                file.card.measurements.extend(build_measurements(&answers, &test, "test", dataset));
            }
        }
        file.write(&self.run.directory.join(Run::MODEL), recipe.storage)?;
        std::fs::remove_file(&best_path).map_err(ModelError::io(&best_path))?;
        Ok(file.card)
    }
}
