//! PASCAL VOC's XML, with one file for each image, and CVAT's, with one file for all.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use passant_metrics::{Corners, GroundTruthBox};
use roxmltree::{Document, Node, ParsingOptions};

use super::sidecars::{ImageDirectory, SidecarLocator, format_image_name, format_missing_path};
use super::{AnnotatedImage, BoxAnnotations, CoordinateSpace, rotate_box};
use crate::error::{DataError, Result};
use crate::image_paths::{ImageLocator, split_name};
use crate::readers::{cells, get_parent};
use crate::{Options, Split, read_text};

/// The lists in `ImageSets/Main`. A later list overrides an earlier one.
const SPLIT_LISTS: [(&str, Split); 4] = [
    ("trainval.txt", Split::Train),
    ("train.txt", Split::Train),
    ("val.txt", Split::Validation),
    ("test.txt", Split::Test),
];

/// Adds the VOC annotations `files`, which share one directory.
pub(super) fn add_voc_files(
    annotations: &mut BoxAnnotations,
    files: &[PathBuf],
    locator: &mut SidecarLocator,
) -> Result<()> {
    let lists = get_parent(&files[0]).join("../ImageSets/Main");
    let splits = match locator.root.is_dir() {
        true => read_split_lists(&lists, &mut annotations.files)?,
        false => HashMap::new(),
    };
    let directory = locator.find_directory(files)?;
    let mut unlisted_count = 0;
    for file in files {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let split = splits.get(&*stem).copied();
        // In VOC 2012, the images outside these lists do not have a box for every person.
        if split.is_none() && !splits.is_empty() {
            unlisted_count += 1;
            continue;
        }
        let text = read_text(file)?;
        let document = parse_document(file, &text, "annotation")?;
        let mut image = locate_voc_image(document.root_element(), file, directory)?;
        image.sample.split = split;
        let index = annotations.add_image(image);
        for object in list_children(document.root_element(), "object") {
            add_voc_object(annotations, index, object).map_err(|c| build_error(file, object, c))?;
        }
    }
    if unlisted_count > 0 {
        annotations.notes.push(format!(
            "leaving out {unlisted_count} images that no train, val or test list in ImageSets/Main names"
        ));
    }
    Ok(())
}

/// The split of each file stem. The lists that exist are appended to `files`.
fn read_split_lists(directory: &Path, files: &mut Vec<PathBuf>) -> Result<HashMap<String, Split>> {
    let mut splits = HashMap::new();
    for (name, split) in SPLIT_LISTS {
        let list = directory.join(name);
        if list.is_file() {
            splits.extend(read_text(&list)?.lines().map(|stem| (stem.trim().to_owned(), split)));
            files.push(list);
        }
    }
    splits.remove("");
    Ok(splits)
}

/// The image with the stem of `file` takes precedence over `<filename>`, which becomes stale when
/// files are renamed.
fn locate_voc_image(root: Node, file: &Path, directory: &ImageDirectory) -> Result<AnnotatedImage> {
    let declared_name = get_child_text(root, "filename").and_then(|name| split_name(name).pop());
    let declared_path = declared_name.as_ref().map(|name| directory.path.join(name));
    let mut name = format_image_name(file);
    let path = match (directory.find_images(file), declared_path) {
        ([image], _) => image.clone(),
        ([], Some(path)) => {
            name = format_image_name(&file.with_file_name(path.file_name().unwrap_or_default()));
            path
        }
        ([], None) => format_missing_path(directory, file),
        (images, Some(path)) if images.contains(&path) => path,
        ([first, second, ..], _) => {
            let (first, second) = (first.display(), second.display());
            let cause = format!("it may label {first} or {second}: name one in <filename>");
            return Err(DataError::file(file, cause));
        }
    };
    let size = list_children(root, "size").next();
    let [width, height] =
        ["width", "height"].map(|side| cells::parse_number(get_child_text(size?, side)?));
    Ok(AnnotatedImage::new(name, path, CoordinateSpace::from_size(width, height)))
}

fn add_voc_object(
    annotations: &mut BoxAnnotations,
    index: usize,
    object: Node,
) -> Result<(), String> {
    let category = get_child_text(object, "name").ok_or("the object has no <name>")?;
    let Some(subject) = annotations.classify_box(category) else { return Ok(()) };
    let difficult = get_child_text(object, "difficult").unwrap_or_default();
    let is_head = |part: &Node| get_child_text(*part, "name") == Some("head");
    let ground_truth = GroundTruthBox {
        ignore: cells::parse_label(difficult) == Ok(1.0),
        head: list_children(object, "part").find(is_head).map(read_voc_box).transpose()?,
        ..GroundTruthBox::new(subject, read_voc_box(object)?)
    };
    annotations.add_box(index, ground_truth)
}

/// VOC numbers pixels from 1 and includes the last, so only the first corner moves. Tools that
/// number them from 0 write a 0 at the border, which stays.
fn read_voc_box(parent: Node) -> Result<Corners, String> {
    let node = list_children(parent, "bndbox").next().ok_or("the object has no <bndbox>")?;
    let names = ["xmin", "ymin", "xmax", "ymax"];
    let [x0, y0, x1, y1] = parse_corners(names, |name| get_child_text(node, name))?;
    if [x0, y0, x1, y1].iter().all(|corner| (0.0..=1.0).contains(corner)) {
        return Ok([x0, y0, x1, y1]);
    }
    let shift = |start: f32| if start >= 1.0 { start - 1.0 } else { start };
    Ok([shift(x0), shift(y0), x1, y1])
}

/// Adds a file in the format "CVAT for images".
pub(super) fn add_cvat_file(
    annotations: &mut BoxAnnotations,
    file: &Path,
    options: &Options,
) -> Result<()> {
    let text = read_text(file)?;
    let document = parse_document(file, &text, "annotations")?;
    let root = document.root_element();
    if let Some(track) = list_children(root, "track").next() {
        return Err(build_error(
            file,
            track,
            "tracks are not read: export as \"CVAT for images\"".into(),
        ));
    }
    // A project's export has a directory of images for each subset.
    let mut subsets = std::collections::BTreeMap::<_, Vec<_>>::new();
    for image in list_children(root, "image") {
        subsets.entry(image.attribute("subset").unwrap_or_default()).or_default().push(image);
    }
    for (subset, images) in subsets {
        let names: Vec<_> =
            images.iter().map(|i| i.attribute("name").unwrap_or_default()).collect();
        let subset_file = file.with_file_name(format!("{subset}.xml"));
        let named_file = if subset.is_empty() { file } else { &subset_file };
        let locator = ImageLocator::choose(named_file, options.images.as_deref(), &[], &names)?;
        for (node, name) in images.into_iter().zip(names) {
            let [width, height] =
                ["width", "height"].map(|s| cells::parse_number(node.attribute(s)?));
            let space = CoordinateSpace::from_size(width, height);
            let mut image = AnnotatedImage::new(name, locator.resolve(name), space);
            image.sample.split = Split::parse(subset);
            let index = annotations.add_image(image);
            for shape in node.children().filter(Node::is_element) {
                add_cvat_shape(annotations, index, shape)
                    .map_err(|c| build_error(file, shape, c))?;
            }
        }
    }
    let attributes = root.descendants().filter(|node| node.has_tag_name("attribute"));
    let names: BTreeSet<_> = attributes.filter_map(|node| node.attribute("name")).collect();
    annotations.note_unread_attributes(names.into_iter());
    Ok(())
}

fn add_cvat_shape(
    annotations: &mut BoxAnnotations,
    index: usize,
    shape: Node,
) -> Result<(), String> {
    let (tag, category) = (shape.tag_name().name(), shape.attribute("label").unwrap_or_default());
    if tag == "tag" {
        return Ok(());
    }
    let Some(subject) = annotations.classify_box(category) else { return Ok(()) };
    if tag != "box" {
        return Err(format!(
            "a <{tag}> is not read: export as COCO, which has a box for each shape"
        ));
    }
    let corners @ [x0, y0, x1, y1] =
        parse_corners(["xtl", "ytl", "xbr", "ybr"], |name| shape.attribute(name))?;
    let degrees = shape.attribute("rotation").and_then(cells::parse_number).unwrap_or(0.0);
    let corners = rotate_box(corners, degrees, [x0.midpoint(x1), y0.midpoint(y1)]);
    annotations.add_box(index, GroundTruthBox::new(subject, corners))
}

fn parse_corners<'a>(
    names: [&str; 4],
    get_text: impl Fn(&str) -> Option<&'a str>,
) -> Result<Corners, String> {
    let mut corners = [0.0; 4];
    for (corner, name) in corners.iter_mut().zip(names) {
        let text = get_text(name).ok_or_else(|| format!("the box has no `{name}`"))?;
        *corner = cells::parse_number(text)
            .ok_or_else(|| format!("`{name}` is `{text}`, which is not a number"))?;
    }
    Ok(corners)
}

fn parse_document<'a>(file: &Path, text: &'a str, root_name: &str) -> Result<Document<'a>> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    // XML allows no blank line before its declaration, but editors and templates add one.
    let start = text.trim_start();
    let document =
        Document::parse_with_options(if start.starts_with("<?") { start } else { text }, options)
            .map_err(|error| DataError::file(file, format!("it is not valid XML: {error}")))?;
    let actual = document.root_element().tag_name().name();
    if actual != root_name {
        let cause = format!("expected the root element <{root_name}>, got <{actual}>");
        return Err(DataError::file(file, cause));
    }
    Ok(document)
}

fn build_error(file: &Path, node: Node, cause: String) -> DataError {
    DataError::row(file, node.document().text_pos_at(node.range().start).row as usize, cause)
}

fn list_children<'a, 'input>(
    parent: Node<'a, 'input>,
    name: &str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    parent.children().filter(move |node| node.tag_name().name().eq_ignore_ascii_case(name))
}

/// The trimmed text of the first child called `name`, without comments.
fn get_child_text<'a>(parent: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let texts = list_children(parent, name).next()?.children().filter(Node::is_text);
    texts.filter_map(|node| node.text()).map(str::trim).find(|text| !text.is_empty())
}
