//! From the image names in an annotation file to paths on this machine.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::Split;
use crate::error::{DataError, Result};

/// The number of names that are looked up to compare candidate directories.
const PROBE_COUNT: usize = 64;

/// Resolves all names of one annotation file by one rule in one directory, so that a missing image
/// is never replaced by a file of the same name elsewhere.
pub(crate) struct ImageLocator {
    directory: PathBuf,
    rewrite: Option<NameRewrite>,
}

#[derive(Clone, Copy)]
struct NameRewrite {
    /// The number of leading directories that are dropped. The file name always stays.
    dropped_count: usize,
    strips_upload_prefix: bool,
}

impl ImageLocator {
    /// Chooses the directory and rule under which most of `names` exist; the earliest wins a tie.
    /// `images` replaces the directories that the location of `file` implies, and
    /// `extra_directories` follows them.
    pub fn choose(
        file: &Path,
        images: Option<&Path>,
        extra_directories: &[PathBuf],
        names: &[&str],
    ) -> Result<Self> {
        let mut directories = list_candidate_directories(file, images);
        directories.extend(extra_directories.iter().filter(|_| images.is_none()).cloned());
        let step = names.len().div_ceil(PROBE_COUNT).max(1);
        let probes: Vec<_> = names.iter().copied().step_by(step).collect();

        let mut rewrites = vec![None];
        if images.is_some() || probes.iter().all(|name| is_from_other_root(name)) {
            let depth = probes.iter().map(|name| split_name(name).len()).max().unwrap_or(0);
            for strips_upload_prefix in [false, true] {
                let rewrite = |dropped_count| NameRewrite { dropped_count, strips_upload_prefix };
                rewrites.extend((0..depth).map(rewrite).map(Some));
            }
        }
        let mut best = (0, Self { directory: directories[0].clone(), rewrite: None });
        for rewrite in rewrites {
            for directory in &directories {
                if best.0 == probes.len() {
                    break;
                }
                let locator = Self { directory: directory.clone(), rewrite };
                let count = probes.iter().filter(|name| locator.resolve(name).is_file()).count();
                if count > best.0 {
                    best = (count, locator);
                }
            }
        }
        best.1.ensure_distinct_paths(file, names)?;
        Ok(best.1)
    }

    /// The path of the image called `name`. It may not exist.
    pub fn resolve(&self, name: &str) -> PathBuf {
        let Some(rewrite) = self.rewrite else { return join_name(&self.directory, name) };
        let mut components = split_name(name);
        let file_name = components.pop().unwrap_or_default();
        let mut path = self.directory.clone();
        path.extend(components.iter().skip(rewrite.dropped_count));
        let stripped = strip_upload_prefix(&file_name).filter(|_| rewrite.strips_upload_prefix);
        path.join(stripped.unwrap_or(&file_name))
    }

    fn ensure_distinct_paths(&self, file: &Path, names: &[&str]) -> Result<()> {
        let mut names_by_path = HashMap::new();
        for name in names.iter().filter(|_| self.rewrite.is_some()) {
            let (path, components) = (self.resolve(name), split_name(name));
            let other = names_by_path.entry(path.clone()).or_insert_with(|| components.clone());
            if *other != components {
                let cause = format!(
                    "`{}` and `{}` would both be {}: keep the images in their original \
                     subdirectories, and pass the directory above those as --images",
                    other.join("/"),
                    components.join("/"),
                    path.display()
                );
                return Err(DataError::file(file, cause));
            }
        }
        Ok(())
    }
}

/// `name`, which may have Windows separators, relative to `directory`.
pub(crate) fn join_name(directory: &Path, name: &str) -> PathBuf {
    directory.join(name.replace('\\', "/"))
}

/// Whether the leading directories of `name` may be those of the machine or server that exported it.
pub(crate) fn is_from_other_root(name: &str) -> bool {
    let name = name.replace('\\', "/");
    name.contains(":/") || ["/", "../", "images/"].iter().any(|start| name.starts_with(start))
}

/// The directories and file name of a path or URL, without `.` and `..`.
pub(crate) fn split_name(name: &str) -> Vec<String> {
    let path = if name.contains("://") || name.starts_with("/data/") {
        // Label Studio names local files `/data/local-files/?d=PATH`.
        let (path, query) = name.split_once('?').unwrap_or((name, ""));
        percent_encoding::percent_decode_str(query.strip_prefix("d=").unwrap_or(path))
            .decode_utf8_lossy()
    } else {
        Cow::Borrowed(name)
    };
    let components = path.split(['/', '\\']).filter(|part| !["", ".", ".."].contains(part));
    components.map(String::from).collect()
}

/// The original name of a file that Label Studio stores as `ab12cd34-NAME` or `ab12cd34__NAME`.
pub(crate) fn strip_upload_prefix(file_name: &str) -> Option<&str> {
    let (hash, rest) = file_name.split_at_checked(8)?;
    let original = rest.strip_prefix('-').or(rest.strip_prefix("__"))?;
    hash.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(original)
}

/// Whether `name` is a conventional name for a directory of annotation files.
pub(crate) fn is_annotation_directory(name: &std::ffi::OsStr) -> bool {
    ["annotations", "annotation", "labels"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Where exports keep the images of `file`. For `annotations/instances_val2017.json` these include
/// `val2017` (COCO) and `images/val2017` (CVAT).
fn list_candidate_directories(file: &Path, images: Option<&Path>) -> Vec<PathBuf> {
    let directory = file.parent().unwrap_or(Path::new(""));
    let mut roots = vec![images.unwrap_or(directory).to_owned()];
    let absolute = std::path::absolute(file).unwrap_or_default();
    let directory_name = absolute.parent().and_then(Path::file_name);
    if images.is_none() && directory_name.is_some_and(is_annotation_directory) {
        roots.push(match directory.file_name().and(directory.parent()) {
            Some(parent) => parent.into(),
            None => directory.join(".."),
        });
    }
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let subset = stem.trim_start_matches("instances_").trim_start_matches("person_keypoints_");
    let split_word = stem.split(['_', '-', '.']).find(|word| Split::parse(word).is_some());
    let mut candidates = vec![roots[0].clone()];
    for root in roots {
        for subset in [subset].into_iter().chain(split_word) {
            candidates.extend([root.join(subset), root.join("images").join(subset)]);
        }
        candidates.extend([root.join("images"), root.join("data"), root]);
    }
    candidates
}
