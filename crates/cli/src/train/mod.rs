//! `passant train`.

mod config;
mod init;
mod progress;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use passant::AnyModel;
use passant_datasets::{Dataset, Options, Split, Task};
use passant_train::{Corpus, DistributedContext, Outcome, Recipe, Run, Teacher};

use crate::failure::{Exit, to_usage_error};
use crate::flags::{
    ComputeArguments, DatasetArguments, check_missing_images, find_data, open_data, open_model,
};
use crate::outputs::{ForceFlag, check_run_directory, get_model_path, list_images};
use crate::terminal::{self, print_message};
use config::{Config, DataEntry, Preset, apply_overrides};
use init::Init;
pub use init::open_model_or_preset;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML config; the flags below take precedence over it
    config: Option<PathBuf>,
    /// A data set's directory, a table of labels, or COCO, YOLO or VOC annotations; repeat it to train on several
    #[arg(long)]
    data: Vec<PathBuf>,
    /// The run's directory. An unfinished run in it is resumed
    #[arg(long)]
    out: PathBuf,
    /// par (attributes), agegender or detect [default: what the data labels]
    #[arg(long)]
    task: Option<Task>,
    /// The network and its recipe [default: the lite one of the task]
    #[arg(long)]
    preset: Option<Preset>,
    /// builtin, backbone, scratch or a model file [default: builtin for a lite preset without a
    /// config, otherwise backbone]
    #[arg(long)]
    init: Option<PathBuf>,
    /// A teacher model, whose outputs are learnt in addition to the labels
    #[arg(long, value_name = "MODEL")]
    teacher: Option<PathBuf>,
    /// Passes over the data
    #[arg(long)]
    epochs: Option<usize>,
    /// Samples in a step, over all processes
    #[arg(long)]
    batch_size: Option<usize>,
    /// The seed of every random choice
    #[arg(long)]
    seed: Option<u32>,
    /// Only print the estimated duration of the whole run on this machine, in seconds
    #[arg(long)]
    estimate: bool,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    dataset: DatasetArguments,
    #[command(flatten)]
    compute: ComputeArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let distributed = DistributedContext::from_env()?;
    let is_main_process = distributed.is_main_process();
    let plan = build_plan(&arguments, &distributed).map_err(to_usage_error)?;
    if arguments.estimate {
        let seconds =
            crate::bench::estimate_training_seconds(&plan.model, &plan.recipe, &plan.corpus);
        writeln!(std::io::stdout(), "{seconds:.0}")?;
        return Ok(Exit::Done);
    }
    if is_main_process {
        let inputs = plan.input_files.iter().cloned().chain(list_images(&plan.corpus.joined));
        check_run_directory(&arguments.force.create_guard(inputs), &arguments.out)
            .map_err(to_usage_error)?;
    }
    let (run, mut model) = open_run(plan, &arguments.out, distributed).map_err(to_usage_error)?;
    let card = match run.fit(&mut *model, &mut progress::ProgressReporter::new(is_main_process)?)? {
        Outcome::Finished(card) => card,
        Outcome::WorkerFinished => return Ok(Exit::Done),
        Outcome::Stopped => {
            print_message("stopped and saved: run the same command to resume");
            return Ok(Exit::Interrupted);
        }
    };
    let mut out = std::io::stdout().lock();
    card.measurements.iter().try_for_each(|measurement| {
        writeln!(out, "{}", terminal::format_measurement(measurement))
    })?;
    writeln!(out, "{}", arguments.out.join(Run::MODEL).display())?;
    Ok(Exit::Done)
}

/// The data, recipe and initial model of a run.
struct Plan {
    corpus: Corpus,
    recipe: Recipe,
    init: Init,
    init_name: PathBuf,
    model: AnyModel,
    /// The config, annotation and model files, which the run must not replace.
    input_files: Vec<PathBuf>,
}

fn build_plan(arguments: &Arguments, distributed: &DistributedContext) -> Result<Plan> {
    let device = arguments.compute.init_device_for_rank(distributed.local_rank())?;
    let mut config =
        arguments.config.as_deref().map_or_else(|| Ok(Config::default()), Config::read)?;
    let base = arguments.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let data_base = if arguments.data.is_empty() { base } else { Path::new("") };
    if !arguments.data.is_empty() {
        let build_entry = |path: &PathBuf| DataEntry { path: path.clone(), ..DataEntry::default() };
        config.data = arguments.data.iter().map(build_entry).collect();
    }
    let preset = arguments.preset.or(config.preset);
    let task = arguments.task.or(preset.map(Preset::task));
    let read_corpus = |split| read_corpus(&config.data, data_base, &arguments.dataset, task, split);
    let mut corpus = read_corpus(SplitRule::Stratified)?;
    if corpus.differs_from_checkpoint(distributed, &arguments.out)? {
        let legacy_corpus = read_corpus(SplitRule::Legacy)?;
        if !legacy_corpus.differs_from_checkpoint(distributed, &arguments.out)? {
            corpus = legacy_corpus;
        }
    }
    corpus.notes.iter().for_each(print_message);
    let data = &corpus.joined;
    let preset = preset.unwrap_or(Preset::lite(data.task));
    let expected_task = arguments.task.filter(|&task| task != data.task).unwrap_or(preset.task());
    ensure!(
        expected_task == data.task,
        "{} labels {}, not {expected_task}",
        data.name(),
        data.task
    );

    let mut recipe = apply_overrides(Recipe::default(), &preset.config().recipe, "recipe")?;
    recipe = apply_overrides(recipe, &config.recipe, "recipe")?;
    recipe.epochs = arguments.epochs.unwrap_or(recipe.epochs);
    recipe.batch_size = arguments.batch_size.unwrap_or(recipe.batch_size);
    recipe.seed = arguments.seed.unwrap_or(recipe.seed);
    recipe.check()?;

    let is_lite = preset == Preset::lite(data.task);
    let resolve_config_path = |name: &Option<PathBuf>| {
        name.clone().map(|name| if Init::is_keyword(&name) { name } else { base.join(name) })
    };
    let default = if is_lite && arguments.config.is_none() { "builtin" } else { "backbone" };
    let init_name =
        arguments.init.clone().or(resolve_config_path(&config.init)).unwrap_or(default.into());
    ensure!(
        is_lite || init_name != Path::new("builtin"),
        "only the lite presets have built-in weights"
    );
    let mut init = Init::open(&init_name, data.task, device)?;
    if Init::is_keyword(&init_name) {
        init = init.resolve_from_checkpoint(&arguments.out, device);
    }
    tch::manual_seed(recipe.seed.into());
    let model = init::build_model(&config, preset, &init, data, device)?;
    if let AnyModel::AgeGender(model) = &model {
        corpus.update_regions(|set| model.expand_face_regions(set));
    }
    let mut input_files = Vec::from_iter(arguments.config.clone());
    input_files
        .extend(config.data.iter().filter_map(|entry| find_data(data_base, &entry.path).ok()));
    input_files.extend((!Init::is_keyword(&init_name)).then(|| get_model_path(&init_name)));
    if let Some(name) = arguments.teacher.clone().or(resolve_config_path(&config.teacher)) {
        input_files.push(get_model_path(&name));
        corpus.teacher = Some(Teacher::new(open_model(&name, device)?));
    }
    Ok(Plan { corpus, recipe, init, init_name, model, input_files })
}

fn open_run(plan: Plan, out: &Path, distributed: DistributedContext) -> Result<(Run, AnyModel)> {
    let Plan { corpus, recipe, init, init_name, model, .. } = plan;
    let [train, validation] =
        [Split::Train, Split::Validation].map(|split| corpus.joined.count(split));
    let summary =
        format!("{}: {train} images to train on, {validation} to validate on", model.card().name);
    let init_file = init_name.file_name().unwrap_or_default().to_string_lossy();
    let run = Run::open_distributed(distributed, out, &*model, &init_file, recipe, corpus)?;
    if let Some(error) =
        run.get_data_to_validate().and_then(|data| data.validate_images().flatten().next())
    {
        anyhow::bail!("{error}. `passant data check` lists every unreadable image");
    }
    print_message(summary);
    if let Init::Parent(parent) = &init {
        let terms: Vec<_> =
            parent.card().sources.iter().map(|s| format!("{} ({})", s.name, s.terms)).collect();
        print_message(format_args!(
            "fine-tuning {}, whose terms apply to the new model: {}. --init backbone starts without it",
            parent.card().name,
            terms.join(", ")
        ));
    }
    Ok((run, model))
}

/// How a user's data is split if it has no validation rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SplitRule {
    Stratified,
    /// The split that a checkpoint of Passant 0.1.0 records. The data has been read once by then,
    /// so its notes are not printed again.
    Legacy,
}

fn read_corpus(
    entries: &[DataEntry],
    base: &Path,
    flags: &DatasetArguments,
    task: Option<Task>,
    split_rule: SplitRule,
) -> Result<Corpus> {
    ensure!(
        entries.iter().any(|entry| !entry.unlabelled),
        "there is no labelled data: pass --data, or put a [[data]] table in the config"
    );
    let open = |entry: &DataEntry, unlabelled: Option<Task>| {
        let options = Options {
            protocol: flags.protocol.or(entry.protocol).unwrap_or_default(),
            view: flags.view.or(entry.view),
            images: flags.images.clone().or(entry.images.as_ref().map(|images| base.join(images))),
            legacy_split: split_rule == SplitRule::Legacy,
            ..flags.to_options(task)
        };
        let mut set = match unlabelled {
            Some(task) => Dataset::unlabelled(find_data(base, &entry.path)?, task, &options)?,
            None if options.legacy_split => Dataset::open(find_data(base, &entry.path)?, &options)?,
            None => open_data(base, &entry.path, &options)?,
        };
        set.sources = entry.source.clone().map_or(set.sources, |source| vec![source]);
        if !options.legacy_split {
            check_missing_images(&set, flags.allow_missing || entry.allow_missing)?;
        }
        Ok((set, entry.repeat.map_or(1, |count| count.get().into())))
    };
    let (unlabelled, labelled): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.unlabelled);
    let mut sets =
        labelled.into_iter().map(|entry| open(entry, None)).collect::<Result<Vec<_>>>()?;
    for entry in unlabelled {
        sets.push(open(entry, Some(sets[0].0.task))?);
    }
    Ok(Corpus::new(sets)?)
}
