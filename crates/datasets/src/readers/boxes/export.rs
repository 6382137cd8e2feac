//! Finding the annotation files of an export, and the split of each.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::{BoxAnnotations, coco, table, xml, yolo};
use crate::error::{DataError, Result};
use crate::readers::samples::read_table;
use crate::readers::{get_file_name, get_parent, is_hidden};
use crate::text::read_text_prefix;
use crate::{Options, Split};

/// Annotation files are searched for down to this depth.
const MAX_DEPTH: usize = 6;
const EXTENSIONS: [&str; 4] = ["json", "xml", "txt", "csv"];

type FilesByDirectory = BTreeMap<PathBuf, Vec<PathBuf>>;

/// In order of precedence, where one directory has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Coco,
    CvatXml,
    Voc,
    Yolo,
    Table,
}

impl Format {
    /// The format of `file`, by its extension and first bytes.
    fn detect(file: &Path) -> Result<Option<Self>> {
        let extension = get_extension(file);
        let prefix = read_text_prefix(file)?;
        let contains_any = |keys: &[&str]| keys.iter().any(|key| prefix.contains(key));
        let coco_keys = ["\"images\"", "\"annotations\"", "\"categories\"", "\"licenses\""];
        let is_object = prefix.trim_start().starts_with('{');
        // Label Studio's YOLO export has a `notes.json` with only `categories` and `info`.
        let is_notes = get_file_name(file) == "notes.json";
        let has_corners =
            || ["xmin", "x_min"].iter().any(|key| prefix.to_lowercase().contains(key));
        Ok(match extension.as_str() {
            "json" if is_object && !is_notes && contains_any(&coco_keys) => Some(Self::Coco),
            "xml" if prefix.contains("<annotations") => Some(Self::CvatXml),
            "xml" if prefix.contains("<annotation") => Some(Self::Voc),
            "txt" if yolo::starts_with_label(&prefix) => Some(Self::Yolo),
            "csv" if has_corners() => Some(Self::Table),
            _ => None,
        })
    }

    /// Whether each image has an annotation file of its own.
    fn is_per_image(self) -> bool {
        matches!(self, Self::Voc | Self::Yolo)
    }
}

/// The annotation files of one format in a file or a directory tree.
pub(in crate::readers) struct Export {
    format: Format,
    /// The file or directory that was searched.
    path: PathBuf,
    files: FilesByDirectory,
    /// One file of each other format in the tree.
    other_formats: Vec<PathBuf>,
    /// The YAML file with the class names, if the user named it.
    yolo_config: Option<PathBuf>,
}

impl Export {
    fn new(format: Format, path: &Path, files: FilesByDirectory) -> Self {
        Self { format, path: path.into(), files, other_formats: Vec::new(), yolo_config: None }
    }

    /// `None` if `file` is a table or a list.
    pub fn from_file(file: &Path) -> Result<Option<Self>> {
        let format = match get_extension(file).as_str() {
            "yaml" | "yml" => return Self::from_yolo_config(file).map(Some),
            "json" => Format::Coco,
            "xml" => Format::detect(file)?.unwrap_or(Format::Voc),
            "txt" if Format::detect(file)?.is_some() => Format::Yolo,
            "txt" if read_text_prefix(file)?.trim().is_empty() => Format::Yolo,
            _ => return Ok(None),
        };
        let files = BTreeMap::from([(get_parent(file).into(), vec![file.into()])]);
        Ok(Some(Self::new(format, file, files)))
    }

    pub fn from_directory(root: &Path) -> Result<Option<Self>> {
        let mut formats = find_annotation_files(root)?.into_iter();
        let Some((format, files)) = formats.next() else { return Ok(None) };
        let other_formats = formats.filter_map(|(_, files)| files.into_values().flatten().next());
        Ok(Some(Self { other_formats: other_formats.collect(), ..Self::new(format, root, files) }))
    }

    fn from_yolo_config(config: &Path) -> Result<Self> {
        let root = yolo::find_dataset_root(config)?;
        let files = find_annotation_files(&root)?.remove(&Format::Yolo).ok_or_else(|| {
            DataError::file(config, format!("there are no YOLO labels in {}", root.display()))
        })?;
        Ok(Self { yolo_config: Some(config.into()), ..Self::new(Format::Yolo, &root, files) })
    }

    pub fn read(&self, options: &Options) -> Result<BoxAnnotations> {
        let mut annotations = BoxAnnotations::default();
        let mut sidecars = super::sidecars::SidecarLocator::new(&self.path, options);
        let mut class_names = yolo::ClassNameFinder::new(self.yolo_config.as_deref());
        let mut yolo_boxes = Vec::new();
        for (directory, files) in &self.files {
            // Per-image files share their directory's split; any other file has its own.
            for group in files.chunks(if self.format.is_per_image() { files.len() } else { 1 }) {
                let (first_index, file) = (annotations.images.len(), &group[0]);
                match self.format {
                    Format::Coco => coco::add_file(&mut annotations, file, options)?,
                    Format::CvatXml => xml::add_cvat_file(&mut annotations, file, options)?,
                    Format::Table => {
                        table::add_table(&mut annotations, &read_table(file)?, options)?
                    }
                    Format::Voc => xml::add_voc_files(&mut annotations, group, &mut sidecars)?,
                    Format::Yolo => yolo_boxes.push(yolo::read_directory(
                        &mut annotations,
                        group,
                        &mut sidecars,
                        &mut class_names,
                    )?),
                }
                let split =
                    self.parse_split(if self.format.is_per_image() { directory } else { file });
                for image in &mut annotations.images[first_index..] {
                    image.sample.split = image.sample.split.or(split);
                }
            }
        }
        yolo::add_boxes(&mut annotations, yolo_boxes, &self.path)?;
        annotations.files.extend(self.files.values().flatten().cloned());
        self.normalise_splits(&mut annotations)?;
        for file in &self.other_formats {
            annotations.notes.push(format!(
                "leaving out {} and any other file of its format: name its directory to read those",
                file.display()
            ));
        }
        annotations.finish(&self.path)
    }

    /// The split in the last component of `path` below the export's root that names one, such as
    /// `instances_val2017.json`, `valid` or `obj_train_data`.
    fn parse_split(&self, path: &Path) -> Option<Split> {
        path.strip_prefix(&self.path).ok()?.iter().rev().find_map(|component| {
            let name = component.to_string_lossy().replace("trainval", "train");
            name.split(|c: char| !c.is_alphabetic()).filter_map(Split::parse).min()
        })
    }

    /// Rejects an image that is annotated twice, and clears a split that has every image: tools
    /// call the only subset `train`.
    fn normalise_splits(&self, annotations: &mut BoxAnnotations) -> Result<()> {
        let (mut paths, has_several_files) = (HashSet::new(), self.path.is_dir());
        for image in annotations.images.iter().filter(|_| has_several_files) {
            // The missing images of several subsets may resolve to one directory.
            if !paths.insert(&image.sample.image) && image.sample.image.is_file() {
                let image = image.sample.image.display();
                let cause = format!("it annotates {image} twice: name one annotation file");
                return Err(DataError::file(&self.path, cause));
            }
        }
        let first_split = annotations.images.first().map(|image| image.sample.split);
        if annotations.images.iter().all(|image| Some(image.sample.split) == first_split) {
            annotations.images.iter_mut().for_each(|image| image.sample.split = None);
        }
        Ok(())
    }
}

/// The annotation files below `root`, by format and directory.
fn find_annotation_files(root: &Path) -> Result<BTreeMap<Format, FilesByDirectory>> {
    let mut groups = BTreeMap::<(PathBuf, String), Vec<PathBuf>>::new();
    let walk = walkdir::WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        let entry = match entry {
            Ok(entry) => entry,
            // A dangling link is a missing image, and a link cycle contains nothing new.
            Err(error) => match error.io_error().map(std::io::Error::kind) {
                None | Some(std::io::ErrorKind::NotFound) => continue,
                Some(_) => return Err(DataError::file(root, error.to_string())),
            },
        };
        let extension = get_extension(entry.path());
        if entry.file_type().is_file() && EXTENSIONS.contains(&extension.as_str()) {
            let key = (get_parent(entry.path()).into(), extension);
            groups.entry(key).or_default().push(entry.into_path());
        }
    }

    let mut formats = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for ((directory, _), mut files) in groups {
        files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        retain_instance_files(&mut files);
        for file in &files {
            let Some(format) = Format::detect(file)? else { continue };
            let selected = formats.entry(format).or_default().entry(directory.clone()).or_default();
            // One recognised file stands for its directory, so that a damaged one is reported.
            if format.is_per_image() {
                selected.clone_from(&files);
                break;
            }
            selected.push(file.clone());
        }
    }
    Ok(formats)
}

/// The official `annotations` directory also has captions and keypoints for the same images.
fn retain_instance_files(files: &mut Vec<PathBuf>) {
    for prefix in ["instances_", "person_keypoints_"] {
        let has_prefix = |file: &PathBuf| {
            get_extension(file) == "json" && get_file_name(file).starts_with(prefix)
        };
        if files.iter().any(has_prefix) {
            return files.retain(has_prefix);
        }
    }
}

pub(super) fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
