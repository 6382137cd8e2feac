//! The smoke budget: generated images, and networks that train in a second.

use std::path::Path;

use anyhow::Result;
use toml::toml;

use super::experiments::{Job, merge_tables};

const IMAGE_COUNT: u32 = 48;
const IMAGE_SIZE: u32 = 32;

/// Keeps a job's switches and seed, and replaces its sizes and data.
pub fn shrink_job(mut job: Job) -> Job {
    let (set, model) = match job.preset().starts_with("rmfa") {
        true => (
            "attributes",
            toml! { backbone = "mobilenetv3" levels = [0, 1, 2, 3] width = 8 reduced = 4 growth = 4 },
        ),
        false => {
            ("ages", toml! { stem = "patches" widths = [8, 8] depths = [1, 2] head_width = 4 })
        }
    };
    let overrides = toml! {
        init = "scratch"
        data = [{ path = set }]
        input = { width = IMAGE_SIZE, height = IMAGE_SIZE }
        recipe = { epochs = 2, small_epochs = 0, refit_epochs = 0, batch_size = 8, freeze = [] }
        model = model
    };
    merge_tables(&mut job.config, &overrides);
    Job { test: toml! { path = set }, ..job }
}

/// Writes the two data sets. An image's red channel encodes one label, and its green channel the
/// other.
pub fn generate_datasets(root: &Path) -> Result<()> {
    for (set, header) in [("attributes", "red,green"), ("ages", "age,gender")] {
        let (directory, mut table) = (root.join(set), format!("image,split,{header}\n"));
        std::fs::create_dir_all(&directory)?;
        for index in 0..IMAGE_COUNT {
            let (red, green) = (index % 2, index / 2 % 2);
            let pixel = [200 * red, 200 * green, 5 * index].map(|value| value as u8);
            let mut encoder = png::Encoder::new(
                std::fs::File::create(directory.join(format!("{index}.png")))?,
                IMAGE_SIZE,
                IMAGE_SIZE,
            );
            encoder.set_color(png::ColorType::Rgb);
            encoder
                .write_header()?
                .write_image_data(&pixel.repeat((IMAGE_SIZE * IMAGE_SIZE) as usize))?;
            let split = ["train", "train", "val", "test"][(index / 4 % 4) as usize];
            let labels = match set {
                "ages" => format!("{},{}", 20 + 30 * red, ["M", "F"][green as usize]),
                _ => format!("{red},{green}"),
            };
            table += &format!("{index}.png,{split},{labels}\n");
        }
        std::fs::write(directory.join("labels.csv"), table)?;
    }
    Ok(())
}
