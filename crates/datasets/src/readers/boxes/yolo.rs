//! YOLO labels: one text file for each image, with `class x_centre y_centre width height` in
//! fractions of the image. The polygons and keypoints of Ultralytics are read as their boxes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use passant_metrics::{Corners, GroundTruthBox};
use yaml_rust2::{Yaml, YamlLoader};

use super::export::get_extension;
use super::sidecars::{SidecarLocator, format_image_name, format_missing_path};
use super::{AnnotatedImage, BoxAnnotations, CoordinateSpace, compute_bounding_box};
use crate::error::{DataError, Result};
use crate::read_text;
use crate::readers::{cells, get_file_name, get_parent, list_directory};

/// The class names are searched for in the labels' directory and this many directories above it.
const MAX_CONFIG_DISTANCE: usize = 3;
/// The last of COCO's 80 classes. A set without class names that ends here is in COCO's order.
const LAST_COCO_CLASS: usize = 79;

/// The classes of a set, from `data.yaml`, `classes.txt` or `obj.names`.
pub(super) struct ClassNames {
    file: PathBuf,
    names: BTreeMap<usize, String>,
    has_keypoints: bool,
}

impl ClassNames {
    /// `None` if `file` is not a file of class names.
    fn read(file: &Path) -> Result<Option<Self>> {
        let (names, has_keypoints) = match get_extension(file).as_str() {
            "yaml" | "yml" => {
                let config = read_yaml(file)?;
                let names = match &config["names"] {
                    Yaml::Array(names) => names.iter().map(format_scalar).enumerate().collect(),
                    Yaml::Hash(names) => (names.iter())
                        .filter_map(|(k, name)| {
                            Some((format_scalar(k).parse().ok()?, format_scalar(name)))
                        })
                        .collect(),
                    _ => return Ok(None),
                };
                (names, !config["kpt_shape"].is_badvalue())
            }
            _ => {
                let text = read_text(file)?;
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
                (lines.map(String::from).enumerate().collect(), false)
            }
        };
        Ok(Some(Self { file: file.into(), names, has_keypoints }))
    }
}

/// Finds the class names of each label directory. Each directory is searched once.
pub(super) struct ClassNameFinder<'a> {
    config: Option<&'a Path>,
    by_directory: HashMap<PathBuf, Option<Rc<ClassNames>>>,
}

impl<'a> ClassNameFinder<'a> {
    /// `config` is a YAML file that applies to every directory.
    pub fn new(config: Option<&'a Path>) -> Self {
        Self { config, by_directory: HashMap::new() }
    }

    fn find(&mut self, labels: &Path) -> Result<Option<Rc<ClassNames>>> {
        let labels =
            std::path::absolute(Path::new(".").join(labels)).map_err(DataError::io(labels))?;
        let start = self.config.map_or(labels.as_path(), get_parent);
        for directory in start.ancestors().take(MAX_CONFIG_DISTANCE + 1) {
            if !self.by_directory.contains_key(directory) {
                let names = self.read_directory(directory)?;
                self.by_directory.insert(directory.into(), names.map(Rc::new));
            }
            if let Some(names) = &self.by_directory[directory] {
                return Ok(Some(names.clone()));
            }
        }
        Ok(None)
    }

    fn read_directory(&self, directory: &Path) -> Result<Option<ClassNames>> {
        if let Some(config) = self.config {
            return ClassNames::read(config);
        }
        // A directory above the set may be unreadable, or have unrelated YAML files.
        let mut candidates = Vec::new();
        for file in list_directory(directory).unwrap_or_default() {
            match get_extension(&file).as_str() {
                "yaml" | "yml" if get_file_name(&file) != "data.yaml" => {
                    candidates.extend(ClassNames::read(&file).ok().flatten());
                }
                "yaml" | "names" | "labels" => candidates.extend(ClassNames::read(&file)?),
                _ if get_file_name(&file) == "classes.txt" => {
                    candidates.extend(ClassNames::read(&file)?)
                }
                _ => {}
            }
        }
        if let Some([first, second]) = candidates.array_windows().find(|[a, b]| a.names != b.names)
        {
            let (first, second) = (get_file_name(&first.file), get_file_name(&second.file));
            let cause =
                format!("{first} and {second} name different classes: name the YAML file to use");
            return Err(DataError::file(directory, cause));
        }
        Ok(candidates.into_iter().max_by_key(|names| names.has_keypoints))
    }
}

/// The directory that the YAML file `config` describes: its `path` if that exists, or else its own.
pub(super) fn find_dataset_root(config: &Path) -> Result<PathBuf> {
    let directory = Path::new(".").join(get_parent(config));
    let root = read_yaml(config)?["path"].as_str().map(|path| directory.join(path));
    Ok(root.filter(|root| root.is_dir()).unwrap_or(directory).components().collect())
}

fn read_yaml(file: &Path) -> Result<Yaml> {
    let documents = YamlLoader::load_from_str(&read_text(file)?)
        .map_err(|error| DataError::file(file, format!("it is not valid YAML: {error}")))?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

fn format_scalar(value: &Yaml) -> String {
    value.as_str().map(String::from).or(value.as_i64().map(|n| n.to_string())).unwrap_or_default()
}

/// The boxes of one label directory, before their classes are resolved.
pub(super) struct DirectoryLabels {
    class_names: Option<Rc<ClassNames>>,
    /// The image index, class and corners of each box.
    boxes: Vec<(usize, usize, Corners)>,
    /// The number of images without a label file.
    background_count: usize,
}

/// Whether the first line of `text` is a class and at least four numbers.
pub(super) fn starts_with_label(text: &str) -> bool {
    let fields: Vec<_> =
        list_lines(text).next().map_or_default(|(_, l)| l.split_whitespace().collect());
    fields.len() >= 5 && fields[..5].iter().all(|field| cells::parse_number(field).is_some())
}

/// The lines that are neither blank nor comments, with their 1-based numbers.
fn list_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, l)| !l.is_empty() && !l.starts_with('#'))
}

fn parse_line(line: &str, has_keypoints: bool) -> Result<(usize, Corners), String> {
    let parse =
        |field| cells::parse_number(field).ok_or_else(|| format!("`{field}` is not a number"));
    let numbers = line.split_whitespace().map(parse).collect::<Result<Vec<_>, _>>()?;
    let (class, corners) = match numbers[..] {
        // After the box may come a confidence or keypoints. A polygon has at least three points.
        [class, ref points @ ..]
            if points.len() >= 6 && points.len() % 2 == 0 && !has_keypoints =>
        {
            (class, compute_bounding_box(points.as_chunks().0.iter().copied()))
        }
        [class, x, y, width, height, ..] => {
            (class, [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0])
        }
        _ => {
            let count = numbers.len();
            return Err(format!("expected class, x, y, width and height, got {count} numbers"));
        }
    };
    if class < 0.0 || class.fract() != 0.0 {
        return Err(format!("the class must be a whole number from 0, got {class}"));
    }
    if corners[0] > corners[2] || corners[1] > corners[3] {
        return Err("the width and height must not be negative".into());
    }
    // Boxes of partly visible people extend beyond the image.
    if corners.iter().any(|corner| !(-2.0..=3.0).contains(corner)) {
        return Err(
            "the box is not in fractions of the image: divide by its width and height".into()
        );
    }
    Ok((class as usize, corners))
}

/// Adds the images of `files`, which share one directory, and returns their boxes.
pub(super) fn read_directory(
    annotations: &mut BoxAnnotations,
    files: &[PathBuf],
    locator: &mut SidecarLocator,
    finder: &mut ClassNameFinder,
) -> Result<DirectoryLabels> {
    let class_names = finder.find(get_parent(&files[0]))?;
    let has_keypoints = class_names.as_ref().is_some_and(|names| names.has_keypoints);
    let (is_whole_directory, shared_images) = (locator.root.is_dir(), locator.images);
    let directory = locator.find_directory(files)?;
    let mut boxes = Vec::new();
    for file in files {
        let text = read_text(file)?;
        let image = match directory.find_images(file) {
            [image] => image.clone(),
            // `classes.txt`, a list of images or a README.
            [] if !text.trim().is_empty() && !starts_with_label(&text) => continue,
            [] => format_missing_path(directory, file),
            [first, second, ..] => {
                let (first, second) = (first.display(), second.display());
                let cause = format!("it may label {first} or {second}: rename or remove one");
                return Err(DataError::file(file, cause));
            }
        };
        let image = AnnotatedImage::new(format_image_name(file), image, CoordinateSpace::Fractions);
        let index = annotations.add_image(image);
        for (number, line) in list_lines(&text) {
            let build_error = |cause| DataError::row(file, number, cause);
            let (class, corners) = parse_line(line, has_keypoints).map_err(build_error)?;
            if let Some(known) = class_names.as_ref().filter(|n| !n.names.contains_key(&class)) {
                return Err(build_error(format!("{} has no class {class}", known.file.display())));
            }
            boxes.push((index, class, corners));
        }
    }

    // By YOLO's convention, an image without a label file contains no objects. That does not hold
    // for a single label file, nor for an --images directory, which may serve other labels too.
    let stems: HashSet<_> = files.iter().filter_map(|file| file.file_stem()).collect();
    let has_backgrounds = is_whole_directory
        && shared_images != Some(&directory.path)
        && files.iter().any(|file| !directory.find_images(file).is_empty());
    let all_images = has_backgrounds.then_some(&directory.images_by_stem).into_iter().flatten();
    let backgrounds = all_images.filter(|(stem, _)| !stems.contains(stem.as_os_str()));
    let first_background = annotations.images.len();
    for image in backgrounds.flat_map(|(_, images)| images) {
        let name = format_image_name(image);
        annotations.add_image(AnnotatedImage::new(name, image.clone(), CoordinateSpace::Pixels));
    }
    let background_count = annotations.images.len() - first_background;
    annotations.files.extend(class_names.iter().map(|names| names.file.clone()));
    Ok(DirectoryLabels { class_names, boxes, background_count })
}

/// Resolves the classes of all `directories` of the set at `path`, and adds their boxes.
pub(super) fn add_boxes(
    annotations: &mut BoxAnnotations,
    directories: Vec<DirectoryLabels>,
    path: &Path,
) -> Result<()> {
    let unnamed = directories.iter().filter(|labels| labels.class_names.is_none());
    match unnamed.flat_map(|labels| &labels.boxes).map(|&(_, class, _)| class).max() {
        None => {}
        Some(0 | LAST_COCO_CLASS) => {
            annotations
                .notes
                .push("no file names the classes, so class 0 is read as `person`".into());
        }
        Some(last) => {
            let cause = format!(
                "the labels have classes up to {last}, but no data.yaml, classes.txt or obj.names \
                 says which is `person`: put a classes.txt with one name on each line beside them"
            );
            return Err(DataError::file(path, cause));
        }
    }
    let background_count: usize = directories.iter().map(|labels| labels.background_count).sum();
    if background_count > 0 {
        annotations.notes.push(format!(
            "{background_count} images have no label file, and are read as showing nobody"
        ));
    }
    for DirectoryLabels { class_names, boxes, .. } in directories {
        for (index, class, corners) in boxes {
            let subject = match (&class_names, class) {
                (Some(known), _) => annotations.classify_box(&known.names[&class]),
                (None, 0) => annotations.classify_box("person"),
                (None, _) => annotations.skip_box(&format!("class {class}")),
            };
            if let Some(subject) = subject {
                let added = annotations.add_box(index, GroundTruthBox::new(subject, corners));
                added.map_err(|cause| DataError::file(path, cause))?;
            }
        }
    }
    Ok(())
}
