//! `passant explain`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use passant::output::OutputFile;
use passant::{AnyModel, Crop, RgbImage};
use passant_imaging::Encoding;
use passant_models_agegender::Scgnet;
use passant_models_par::Rmfa;

use crate::failure::{Exit, to_usage_error};
use crate::flags::{ComputeArguments, CropFlag, open_model};
use crate::outputs::{ForceFlag, get_model_path};
use crate::terminal::{escape_for_terminal, print_message};

#[derive(clap::Args)]
pub struct Arguments {
    /// A crop of one person or one face
    input: PathBuf,
    /// What it is a crop of, which chooses the built-in model
    #[arg(long, value_name = "KIND", required_unless_present = "model")]
    crop: Option<CropFlag>,
    /// A model file or name
    #[arg(long)]
    model: Option<PathBuf>,
    /// An attribute to draw; repeat it for several [default: those that are present]
    #[arg(long = "attribute", value_name = "NAME")]
    attributes: Vec<String>,
    /// The directory for the images
    #[arg(long)]
    out: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    compute: ComputeArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (model, attribute_indices) = load_model(&arguments).map_err(to_usage_error)?;
    let crop =
        passant::open(&arguments.input).with_context(|| arguments.input.display().to_string())?;
    let images = match &model {
        AnyModel::Attributes(model) => draw_attribute_maps(model, &crop, attribute_indices),
        AnyModel::AgeGender(model) => draw_token_maps(model, &crop),
        AnyModel::Detector(_) => {
            return Err(to_usage_error(anyhow::anyhow!(
                "to see a detector's boxes, use predict --annotate"
            )));
        }
    };
    // The file names depend on the attributes that are present, so this is the earliest check.
    let model_path = arguments.model.as_deref().map(get_model_path);
    let mut guard = arguments.force.create_guard(model_path.iter().chain([&arguments.input]));
    let mut files = Vec::new();
    for (name, _) in &images {
        let path = build_unused_path(&arguments, name, &files);
        files.push(guard.reserve_file(&path).map_err(to_usage_error)?);
    }
    for (file, (_, image)) in files.iter().zip(&images) {
        file.write(&passant_imaging::encode(image, Encoding::Png)?)?;
    }
    let mut stdout = std::io::stdout().lock();
    for file in files {
        writeln!(stdout, "{}", escape_for_terminal(&file.path().to_string_lossy()))?;
    }
    Ok(Exit::Done)
}

/// The model, and the indices of the attributes that were asked for.
fn load_model(arguments: &Arguments) -> Result<(AnyModel, Vec<usize>)> {
    let (device, crop) = (arguments.compute.init_device(), arguments.crop.map(Crop::from));
    let model = match &arguments.model {
        Some(name) => open_model(name, device)?,
        None => AnyModel::builtin(crop.context("pass --crop or --model")?.task(), device)?,
    };
    let name = &model.card().name;
    ensure!(crop.is_none_or(|crop| model.takes(crop)), "{name} was not trained on such crops");
    let attributes =
        if let AnyModel::Attributes(model) = &model { model.attributes() } else { &[] };
    let find = |requested: &String| {
        let index = attributes.iter().position(|a| a.names().any(|name| name == requested));
        index.with_context(|| {
            format!("{name} has no attribute `{requested}`: `passant models` lists them")
        })
    };
    let attribute_indices = arguments.attributes.iter().map(find).collect::<Result<_>>()?;
    Ok((model, attribute_indices))
}

fn draw_attribute_maps(
    model: &Rmfa,
    crop: &RgbImage,
    mut attribute_indices: Vec<usize>,
) -> Vec<(String, RgbImage)> {
    if attribute_indices.is_empty() {
        let present = model.predict(std::slice::from_ref(crop)).remove(0).present;
        attribute_indices.extend((0..present.len()).filter(|&index| present[index]));
    }
    if attribute_indices.is_empty() {
        print_message("no attribute is present: name one with --attribute");
    }
    let maps = attribute_indices.iter().zip(model.explain(crop, &attribute_indices));
    maps.map(|(&index, map)| (model.attributes()[index].name.clone(), map.heat_map(crop))).collect()
}

fn draw_token_maps(model: &Scgnet, crop: &RgbImage) -> Vec<(String, RgbImage)> {
    let explanation = model.explain(crop);
    let attention = (1..)
        .zip(&explanation.attention)
        .map(|(n, map)| (format!("attention-{n}"), map.heat_map(crop)));
    let spots =
        (1..).zip(&explanation.spots).map(|(n, map)| (format!("spots-{n}"), map.signs(crop)));
    attention.chain(spots).collect()
}

/// `OUT/STEM-NAME.png`. Attribute names come from users, so only their letters and digits are kept.
fn build_unused_path(arguments: &Arguments, name: &str, reserved: &[OutputFile]) -> PathBuf {
    let sanitise = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
    let mut file = arguments.input.file_stem().unwrap_or_default().to_owned();
    file.push(format!("-{}", name.chars().take(48).map(sanitise).collect::<String>()));
    loop {
        let path = arguments.out.join(Path::new(&file).with_added_extension("png"));
        if reserved.iter().all(|other| other.path() != path) {
            return path;
        }
        file.push("_");
    }
}
