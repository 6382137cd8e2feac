//! The rules of `docs/architecture.md`.

use std::path::Path;

/// A crate depends only on crates in later layers.
const LAYERS: [&[&str]; 7] = [
    &["cli"],
    &["passant"],
    &["train", "report", "export"],
    &["models-par", "models-agegender", "detect"],
    &["nn", "torch-ops"],
    &["ops", "datasets", "video"],
    &["sys", "metrics", "imaging"],
];
const WITHOUT_LIBTORCH: [&str; 5] = ["report", "video", "datasets", "metrics", "imaging"];

fn read_manifests() -> impl Iterator<Item = (String, toml::Table)> {
    let directories = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").read_dir().unwrap();
    directories.map(Result::unwrap).map(|directory| {
        let manifest = std::fs::read_to_string(directory.path().join("Cargo.toml")).unwrap();
        (directory.file_name().into_string().unwrap(), manifest.parse().unwrap())
    })
}

#[test]
fn dependencies_point_down_and_keep_libtorch_out_where_promised() {
    let layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name)).expect(name);
    for (name, manifest) in read_manifests() {
        let is_without_libtorch = WITHOUT_LIBTORCH.contains(&name.as_str());
        for dependency in manifest["dependencies"].as_table().unwrap().keys() {
            assert!(
                !is_without_libtorch || (dependency != "tch" && dependency != "torch-sys"),
                "{name} uses {dependency}"
            );
            if dependency.starts_with("passant") {
                let dependency = dependency.trim_start_matches("passant-");
                assert!(layer(dependency) > layer(&name), "{name} uses {dependency}");
                assert!(
                    !is_without_libtorch || WITHOUT_LIBTORCH.contains(&dependency),
                    "{name} uses {dependency}"
                );
                assert!(
                    layer(&name) != layer("train") || layer(dependency) != layer("detect"),
                    "{name} uses {dependency}"
                );
            }
        }
    }
}

#[test]
fn built_in_weights_are_under_10_mb_and_have_their_licence_note() {
    for (directory, name) in [
        ("models-par", "rmfa-lite"),
        ("models-agegender", "scgnet-lite"),
        ("detect", "detector-lite"),
    ] {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(directory);
        let size = directory.join(format!("weights/{name}.safetensors")).metadata().unwrap().len();
        assert!(size < 10_000_000, "{name} has {size} bytes");
        let note = std::fs::read_to_string(directory.join("README.md")).unwrap();
        assert!(note.contains("non-commercial research only"));
    }
}
