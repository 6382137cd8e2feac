//! The source of each data set, and the checks that it is complete.

/// A file that can be fetched without signing in.
pub struct Download {
    pub name: &'static str,
    pub url: String,
}

#[derive(Default)]
pub struct Entry {
    pub name: &'static str,
    pub terms: &'static str,
    pub downloads: Vec<Download>,
    /// How to get the part that cannot be downloaded.
    pub manual_instructions: Option<&'static str>,
    /// The required files, each with its SHA-256 or an empty string.
    pub files: &'static [(&'static str, &'static str)],
    /// The minimum number of images.
    pub min_image_count: usize,
}

const RESEARCH_TERMS: &str = "for non-commercial research only";

fn build_drive_download(name: &'static str, id: &str) -> Download {
    let url =
        format!("https://drive.usercontent.google.com/download?export=download&confirm=t&id={id}");
    Download { name, url }
}

/// CORAL's authors publish their split of UTKFace with their code.
fn build_coral_download(name: &'static str) -> Download {
    let commit = "Raschka-research-group/coral-cnn/172046dbc5d3b1a6b219237929f20021ccf854d4";
    Download {
        name,
        url: format!("https://raw.githubusercontent.com/{commit}/datasets/train-test-csv/{name}"),
    }
}

pub fn list_entries() -> Vec<Entry> {
    let rap = |name, min_image_count| Entry {
        name,
        terms: "for research only, by signed agreement",
        manual_instructions: Some("apply at rapdataset.com"),
        files: &[("RAP_annotation.mat", "")],
        min_image_count,
        ..Entry::default()
    };
    vec![
        Entry {
            name: "peta",
            terms: RESEARCH_TERMS,
            downloads: vec![build_drive_download("PETA.zip", "1q4cux17K3zNBgIrDV4FtcHJPLzXNKfYG")],
            files: &[(
                "PETA.mat",
                "49a572e19d49801dd2f310c4b002803c125a157f595ec8df8e5b557171326eb9",
            )],
            min_image_count: 19_000,
            ..Entry::default()
        },
        Entry {
            name: "peta-original",
            terms: RESEARCH_TERMS,
            downloads: vec![Download {
                name: "PETA.zip",
                url: "https://www.dropbox.com/s/52ylx522hwbdxz6/PETA.zip?dl=1".into(),
            }],
            files: &[("Label.txt", "")],
            min_image_count: 19_000,
            ..Entry::default()
        },
        Entry {
            name: "pa100k",
            terms: "under CC BY 4.0",
            manual_instructions: Some(
                "download the Drive folder that github.com/xh-liu/HydraPlus-Net links to",
            ),
            files: &[(
                "annotation.mat",
                "2838933c41ba1ca8a76284f47ef671dc4c61d1326fb5899ddac915a1917e96d3",
            )],
            min_image_count: 100_000,
            ..Entry::default()
        },
        rap("rap1", 41_585),
        rap("rap2", 84_928),
        Entry {
            name: "utkface",
            terms: RESEARCH_TERMS,
            downloads: vec![
                build_coral_download("utk_train.csv"),
                build_coral_download("utk_test.csv"),
            ],
            manual_instructions: Some(
                "download the aligned and cropped UTKFace.tar.gz from susanqq.github.io/UTKFace",
            ),
            files: &[
                (
                    "utk_train.csv",
                    "47edc57e320e6db56872b4c2dc95fefc97c87c3e05bd5ef31f53b128dbc1f2e2",
                ),
                (
                    "utk_test.csv",
                    "e2afd2a68be8794d25b17cb40b6842e92eb87686dc7211538ba2816e92941670",
                ),
            ],
            min_image_count: 23_708,
        },
        Entry {
            name: "fairface",
            terms: "under CC BY 4.0",
            downloads: vec![
                build_drive_download(
                    "fairface_label_train.csv",
                    "1i1L3Yqwaio7YSOCj7ftgk8ZZchPG7dmH",
                ),
                build_drive_download("fairface_label_val.csv", "1wOdja-ezstMEp81tX1a-EYkFebev4h7D"),
                build_drive_download("fairface.zip", "1Z1RqRo0_JiavaZw2yzZG6WETdZQ8qX86"),
            ],
            files: &[
                (
                    "fairface_label_train.csv",
                    "90624451f2214ae1aa84021ae51c19ce45a375bd0bff901b935feadc59514795",
                ),
                (
                    "fairface_label_val.csv",
                    "19906f6917373dc19385e23ff0bacb75767fd0f99569ae6201d268af33d4c96b",
                ),
            ],
            min_image_count: 97_698,
            ..Entry::default()
        },
        Entry {
            name: "lagenda",
            terms: "under the terms that its authors state",
            downloads: vec![
                build_drive_download("lagenda_annotation.csv", "1mNYjYFb3MuKg-OL1UISoYsKObMUllbJx"),
                build_drive_download("lagenda.archive", "1QXO0NlkABPZT6x1_0Uc2i6KAtdcrpTbG"),
            ],
            min_image_count: 1,
            ..Entry::default()
        },
        Entry {
            name: "imdb-clean",
            terms: RESEARCH_TERMS,
            manual_instructions: Some(
                "run the scripts at github.com/yiminglin-ai/imdb-clean, which fetch and crop IMDB-WIKI",
            ),
            files: &[
                ("imdb_train_new_1024.csv", ""),
                ("imdb_valid_new_1024.csv", ""),
                ("imdb_test_new_1024.csv", ""),
            ],
            min_image_count: 1,
            ..Entry::default()
        },
        Entry {
            name: "adience",
            terms: RESEARCH_TERMS,
            manual_instructions: Some(
                "fill in the form at talhassner.github.io/home/projects/Adience/Adience-data.html",
            ),
            files: &[
                (
                    "fold_0_data.txt",
                    "03d076e1d368e8f69791368dec2081639dc967be397bc6789258349495dcf55c",
                ),
                (
                    "fold_1_data.txt",
                    "76bd1758661656041034273f9cb57aebc9e2a9d90c55ad79a59dbd7a90eefc17",
                ),
                (
                    "fold_2_data.txt",
                    "038f732e3d47eeb89161e5608225d2cfd037588d90c93c3c65f10b2bf20e5bad",
                ),
                (
                    "fold_3_data.txt",
                    "cdd66a02d352834a9f0e536ea576d5ca98e4c93ec192f53485ae9f02148eb5c4",
                ),
                (
                    "fold_4_data.txt",
                    "aba542b8faf39f31878ffe52401065000a4e9b24302b76127830b6ed98f1276a",
                ),
            ],
            min_image_count: 19_370,
            ..Entry::default()
        },
        Entry {
            name: "agedb",
            terms: RESEARCH_TERMS,
            manual_instructions: Some(
                "ask for the password at ibug.doc.ic.ac.uk/resources/agedb, and unpack the archive",
            ),
            min_image_count: 16_488,
            ..Entry::default()
        },
    ]
}
