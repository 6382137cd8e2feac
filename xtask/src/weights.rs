//! `cargo xtask weights`: trains the built-in models again.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::{MODEL_FILE, run_command, workspace_root};

/// The tables of `xtask/label/person_tables.py`, in `detect`.
const PERSON_TABLES: [&str; 4] = ["voc", "cctv", "ccp", "lspet"];
/// The tables of `cargo xtask label` that are trained on, in `detector`.
const DETECTOR_TABLES: [&str; 5] = ["coco", "voc", "widerperson", "widerface", "portraits"];

struct Builtin {
    name: &'static str,
    /// The crate whose `weights` directory has the model and its configs.
    crate_name: &'static str,
    /// The configs of the earlier runs, each with the flag that passes its model to the next run.
    earlier_stages: &'static [[&'static str; 2]],
    /// The required data sets, by their names in `cargo xtask data`.
    sets: &'static [&'static str],
}

const BUILTIN: [Builtin; 3] = [
    Builtin {
        name: "rmfa-lite",
        crate_name: "models-par",
        earlier_stages: &[["teacher", "--teacher"]],
        sets: &["peta"],
    },
    Builtin {
        name: "scgnet-lite",
        crate_name: "models-agegender",
        earlier_stages: &[["start", "--init"], ["middle", "--init"]],
        sets: &["utkface", "fairface", "peta"],
    },
    Builtin { name: "detector-lite", crate_name: "detect", earlier_stages: &[], sets: &[] },
];

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(BUILTIN.map(|model| model.name)))]
    models: Vec<String>,
    /// YuNet's ONNX file, for `cargo xtask label` if its tables are needed and not yet written
    #[arg(long)]
    yunet: Option<PathBuf>,
    /// The directory for the runs, which are resumed, and the models
    #[arg(long, default_value = "runs/weights")]
    out: PathBuf,
    /// The directory that holds all data sets
    #[arg(long, env = "PASSANT_DATA")]
    root: PathBuf,
    /// The program to run [default: build it]
    #[arg(long)]
    passant: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { models, yunet, out, root, passant } = arguments;
    let is_selected =
        |model: &&Builtin| models.is_empty() || models.iter().any(|name| name == model.name);
    let selected_models = || BUILTIN.iter().filter(is_selected);
    for set in selected_models().flat_map(|model| model.sets) {
        crate::data::require_dataset(set, &root, false)?;
    }
    let lacks_tables = |model_name: &str, directory: &str, tables: &[&str]| {
        selected_models().any(|model| model.name == model_name)
            && !tables.iter().all(|name| root.join(format!("{directory}/{name}.csv")).exists())
    };
    if lacks_tables("detector-lite", "detector", &DETECTOR_TABLES) {
        let yunet = yunet
            .context("the detector's tables of boxes are missing: pass --yunet to write them")?;
        run_command(&mut crate::python::label_detector_data(&root, &yunet)?)?;
    }
    if lacks_tables("rmfa-lite", "detect", &PERSON_TABLES) {
        run_command(&mut crate::python::label_people(&root)?)?;
    }
    let passant = passant.map_or_else(crate::build_passant, Ok)?;
    for Builtin { name, crate_name, earlier_stages, .. } in selected_models() {
        let configs = workspace_root().join("crates").join(crate_name).join("weights");
        let train = |config: &str, previous_model: Option<(&str, PathBuf)>| {
            let run = out.join(name).join(config);
            let mut command = Command::new(&passant);
            command.arg("train").arg(configs.join(config).with_extension("toml"));
            command.arg("--out").arg(&run).env("PASSANT_DATA", &root);
            if let Some((flag, model)) = previous_model {
                command.arg(flag).arg(model);
            }
            if !run.join(MODEL_FILE).exists() {
                run_command(&mut command)?;
            }
            anyhow::Ok(run.join(MODEL_FILE))
        };
        let mut previous_model = None;
        for [config, flag] in *earlier_stages {
            previous_model = Some((*flag, train(config, previous_model)?));
        }
        let model = train(name, previous_model)?;
        println!(
            "{} can replace {}",
            model.display(),
            configs.join(name).with_extension("safetensors").display()
        );
    }
    Ok(())
}
