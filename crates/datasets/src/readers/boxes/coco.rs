//! COCO JSON, as the official set, CVAT, Roboflow and Label Studio write it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use passant_metrics::{GroundTruthBox, Subject};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{AnnotatedImage, BoxAnnotations, CoordinateSpace, format_names, parse_category};
use crate::Options;
use crate::error::{DataError, Result};
use crate::image_paths::ImageLocator;
use crate::readers::cells;
use crate::text::read_text_with_limit;

/// The official `instances_train2017.json` has 448 MiB.
const SIZE_LIMIT_MIB: u64 = 1024;
/// The attributes that CVAT adds to every box.
const CVAT_BUILTIN_ATTRIBUTES: [&str; 4] = ["occluded", "rotation", "track_id", "keyframe"];

#[derive(Deserialize)]
struct Coco {
    images: Vec<CocoImage>,
    annotations: Vec<CocoBox>,
    categories: Option<Vec<CocoCategory>>,
}

#[derive(Deserialize)]
struct CocoImage {
    id: CocoId,
    file_name: String,
    width: Option<CocoNumber>,
    height: Option<CocoNumber>,
}

#[derive(Deserialize)]
struct CocoBox {
    image_id: CocoId,
    bbox: Option<Vec<CocoNumber>>,
    #[serde(default)]
    category_id: CocoId,
    iscrowd: Option<CocoNumber>,
    ignore: Option<CocoNumber>,
    attributes: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct CocoCategory {
    id: CocoId,
    name: String,
    supercategory: Option<String>,
}

/// An ID as text, so that `7`, `7.0` and `"7"` are equal.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[serde(from = "Value")]
struct CocoId(Box<str>);

impl From<Value> for CocoId {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::String(text) => text.trim().into(),
            other => other.to_string().trim_end_matches(".0").into(),
        })
    }
}

/// A number, which may be written as a string or a boolean.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct CocoNumber(f32);

impl TryFrom<Value> for CocoNumber {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = match &value {
            Value::Number(number) => number.as_f64().map(|number| number as f32),
            Value::Bool(flag) => Some(f32::from(*flag)),
            Value::String(text) => (text.trim().parse().ok())
                .or_else(|| cells::parse_label(text.trim()).ok())
                .filter(|number: &f32| number.is_finite()),
            _ => None,
        };
        number.map(Self).ok_or_else(|| format!("expected a number, got {value}"))
    }
}

pub(super) fn add_file(
    annotations: &mut BoxAnnotations,
    path: &Path,
    options: &Options,
) -> Result<()> {
    let build_error = |cause: String| DataError::file(path, cause);
    let coco: Coco =
        serde_json::from_str(&read_text_with_limit(path, SIZE_LIMIT_MIB)?).map_err(|error| {
            build_error(format!("it is not COCO JSON with `images` and `annotations`: {error}"))
        })?;
    let names: Vec<_> = coco.images.iter().map(|image| image.file_name.as_str()).collect();
    let locator = ImageLocator::choose(path, options.images.as_deref(), &[], &names)?;
    let mut indices = HashMap::new();
    for CocoImage { id, file_name, width, height } in &coco.images {
        if file_name.is_empty() {
            return Err(build_error(format!("the image with the id {} has no file_name", id.0)));
        }
        let space = CoordinateSpace::from_size(width.map(|n| n.0), height.map(|n| n.0));
        let image = AnnotatedImage::new(file_name, locator.resolve(file_name), space);
        if indices.insert(id, annotations.add_image(image)).is_some() {
            return Err(build_error(format!("two images have the id {}", id.0)));
        }
    }

    let categories = resolve_categories(&coco, &mut annotations.notes).map_err(build_error)?;
    let mut attribute_names = BTreeSet::new();
    for (position, annotation) in coco.annotations.iter().enumerate() {
        let build_error =
            |cause: String| build_error(format!("annotation {}: {cause}", position + 1));
        let CocoBox { image_id, category_id, .. } = annotation;
        let subject = match categories.get(category_id) {
            None if categories.is_empty() => Some(Subject::Person),
            None => return Err(build_error(format!("no category has the id {}", category_id.0))),
            Some(&(name, subject)) => subject.or_else(|| annotations.skip_box(name)),
        };
        let Some(subject) = subject else { continue };
        let Some(&index) = indices.get(image_id) else {
            return Err(build_error(format!("no image has the id {}", image_id.0)));
        };
        let Some(&[x, y, width, height]) = annotation.bbox.as_deref() else {
            return Err(build_error("`bbox` must be [x, y, width, height]".into()));
        };
        let corners = [x.0, y.0, x.0 + width.0, y.0 + height.0];
        let ignore = [annotation.iscrowd, annotation.ignore].iter().flatten().any(|n| n.0 != 0.0);
        let ground_truth = GroundTruthBox { ignore, ..GroundTruthBox::new(subject, corners) };
        annotations.add_box(index, ground_truth).map_err(build_error)?;
        let attributes = annotation.attributes.as_deref().and_then(Value::as_object);
        attribute_names.extend(attributes.into_iter().flat_map(Map::keys));
    }
    attribute_names.retain(|name| !CVAT_BUILTIN_ATTRIBUTES.contains(&name.as_str()));
    annotations.note_unread_attributes(attribute_names.into_iter());
    Ok(())
}

/// The name and subject of each category. A category whose name is not a subject inherits the
/// subject of its nearest `supercategory`.
///
/// Roboflow puts all classes under an unused parent that is named after the project, so under
/// `people` there may be `helmet`. Such a parent passes its subject on only to a sole class.
fn resolve_categories<'a>(
    coco: &'a Coco,
    notes: &mut Vec<String>,
) -> Result<BTreeMap<&'a CocoId, (&'a str, Option<Subject>)>, String> {
    let categories = coco.categories.as_deref().unwrap_or_default();
    let used_ids: BTreeSet<_> = coco.annotations.iter().map(|b| &b.category_id).collect();
    let used: Vec<_> = categories.iter().filter(|c| used_ids.contains(&c.id)).collect();
    let is_placeholder = |category: &&CocoCategory| {
        category.supercategory.as_deref() == Some("none") && !used_ids.contains(&category.id)
    };
    let placeholder = categories.iter().find(is_placeholder).map(|c| c.name.as_str());
    let parents: HashMap<_, _> = categories
        .iter()
        .filter_map(|c| Some((c.name.as_str(), c.supercategory.as_deref()?)))
        .collect();
    let has_named_subject = used.iter().any(|category| parse_category(&category.name).is_some());

    let mut resolved = BTreeMap::new();
    for category in categories {
        let name = category.name.as_str();
        let mut subject = parse_category(name);
        // The limit ends a cycle, as in COCO's own `person` under `person`.
        let first_parent = category.supercategory.as_deref();
        let mut ancestors =
            std::iter::successors(first_parent, |n| parents.get(n).copied()).take(16);
        let inherited = ancestors.find_map(|parent| Some((parent, parse_category(parent)?)));
        if let Some((parent, inherited)) = inherited
            && subject.is_none()
            && used_ids.contains(&category.id)
        {
            if placeholder != Some(parent) || used.len() == 1 {
                notes.push(format!("reading the category `{name}` as its parent `{parent}`"));
                subject = Some(inherited);
            } else if !has_named_subject {
                return Err(format!(
                    "the categories {} are all under `{parent}`, which does not say which of them \
                     are people: rename those to `person`",
                    format_names(used.iter().map(|category| &category.name))
                ));
            }
        }
        resolved.insert(&category.id, (name, subject));
    }
    Ok(resolved)
}
