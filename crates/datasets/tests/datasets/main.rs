//! The readers on generated files of each layout, and the loader.

mod age_sets;
mod boxes;
mod exports;
mod given_boxes;
mod layouts;
mod loader;
mod predictions;
mod splits;
mod tables;

use std::path::{Path, PathBuf};

use passant_datasets::imaging::RgbImage;
use passant_datasets::{Dataset, Options, Split};
use proptest::test_runner::{Config, RngSeed};

fn build_proptest_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Readers only look whether an image is there, so each holds just its name.
    fn touch(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        names.into_iter().for_each(|name| drop(self.write(name.as_ref(), name.as_ref())));
    }

    /// Writes a black PNG under any name; readers identify images by content.
    fn write_image(&self, name: &str, [width, height]: [u32; 2]) -> PathBuf {
        let (path, png) = (self.write(name, ""), self.path().join(".image.png"));
        RgbImage::new(width, height).save(&png).unwrap();
        std::fs::rename(png, &path).unwrap();
        path
    }

    /// Opens the file or directory `name`.
    fn open_path(&self, name: &str, options: Options) -> Result<Dataset, String> {
        Dataset::open(self.path().join(name), &options).map_err(|error| error.to_string())
    }

    fn open(&self, options: Options) -> Result<Dataset, String> {
        Dataset::open(self.path(), &options).map_err(|error| error.to_string())
    }
}

fn list_column_names(data: &Dataset) -> Vec<&str> {
    data.columns.iter().map(|column| column.name.as_str()).collect()
}

/// Each sample's labels, with `?` for unknown.
fn format_labels(data: &Dataset) -> Vec<String> {
    let text = |label: &f32| if label.is_nan() { "?".into() } else { label.to_string() };
    data.samples.iter().map(|s| s.labels.iter().map(text).collect::<Vec<_>>().join(" ")).collect()
}

fn count_splits(data: &Dataset) -> [usize; 3] {
    [Split::Train, Split::Validation, Split::Test].map(|split| data.count(split))
}
