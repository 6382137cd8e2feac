//! The reported attributes, age and gender of labelled people.

use indexmap::IndexMap;
use passant_datasets::{DataError, Dataset, Sample};
use passant_imaging::{ImageError, PixelBudget, RgbImage};
use passant_metrics::ndarray::{Array2, ArrayView1};
use passant_metrics::{AgeAnswer, Answers, Subject, iou};
use passant_models_agegender::Scgnet;
use passant_models_par::Rmfa;
use passant_nn::{Model, ModelError};
use passant_ops::map_parallel_no_grad;

use super::{BATCH_SIZE, InputMode};
use crate::{Crop, Describer, Person, PersonCrops, PersonDetection};

/// The person of each sample, in order.
pub(super) fn describe_samples(
    describer: &Describer,
    data: &Dataset,
    on_progress: &mut impl FnMut(usize),
) -> Result<Vec<Person>, DataError> {
    match InputMode::for_dataset(data) {
        InputMode::Crops(crop) => describe_crops(describer, &data.samples, crop, on_progress),
        InputMode::Boxes(crop) => describe_boxes(describer, &data.samples, crop, on_progress),
        InputMode::Photos => unreachable!("only a detector's data has this mode"),
    }
}

fn describe_crops(
    describer: &Describer,
    samples: &[Sample],
    crop: Crop,
    on_progress: &mut impl FnMut(usize),
) -> Result<Vec<Person>, DataError> {
    let (preparer, budget) = (describer.preparer(crop), PixelBudget::default());
    let mut people = Vec::with_capacity(samples.len());
    for batch in samples.chunks(BATCH_SIZE) {
        let prepare = |sample: &Sample| sample.load(&budget, |image| preparer.prepare(image));
        let crops = map_parallel_no_grad(batch.iter().collect(), prepare);
        people.extend(describer.describe_prepared(crops.into_iter().collect::<Result<_, _>>()?));
        on_progress(batch.len());
    }
    Ok(people)
}

/// The boxes of one photo are passed together, as each face is assigned to at most one of them.
fn describe_boxes(
    describer: &Describer,
    samples: &[Sample],
    crop: Crop,
    on_progress: &mut impl FnMut(usize),
) -> Result<Vec<Person>, DataError> {
    let mut indices_by_path = IndexMap::<_, Vec<usize>>::new();
    for (index, sample) in samples.iter().enumerate() {
        indices_by_path.entry(&sample.image).or_default().push(index);
    }
    let budget = PixelBudget::default();
    let crop_photo = |indices: &Vec<usize>| {
        let photo = Sample { image: samples[indices[0]].image.clone(), ..Sample::default() };
        let members: Vec<_> = indices.iter().map(|&index| &samples[index]).collect();
        let crops = photo.load(&budget, |image| crop_boxes(describer, image, &members, crop))?;
        crops.map_err(|cause| DataError::Image { path: photo.image, cause })
    };
    let mut people = vec![Person::default(); samples.len()];
    for batch in Vec::from_iter(indices_by_path.values()).chunks(BATCH_SIZE) {
        let crops: Vec<_> = map_parallel_no_grad(batch.to_vec(), crop_photo)
            .into_iter()
            .collect::<Result<_, _>>()?;
        let described = describer.describe_person_crops(crops.into_iter().flatten().collect());
        on_progress(described.len());
        for (&index, person) in batch.iter().copied().flatten().zip(described) {
            people[index] = person;
        }
    }
    Ok(people)
}

/// The crops of the region of each of `samples`, in order.
fn crop_boxes(
    describer: &Describer,
    image: &RgbImage,
    samples: &[&Sample],
    crop: Crop,
) -> Result<Vec<PersonCrops>, ImageError> {
    let subject = if crop == Crop::Face { Subject::Face } else { Subject::Person };
    let boxes: Vec<_> =
        samples.iter().filter_map(|sample| Some((subject, sample.region?))).collect();
    boxes.iter().try_for_each(|(_, region)| region.crop(image).map(drop))?;
    let paired = describer.pair_given_boxes(image, &boxes);
    let find_detection = |(_, region): &(Subject, crate::PixelBox)| {
        let compute_iou = |each: &PersonDetection| iou(each.corners(), region.corners());
        let best = paired.iter().max_by(|a, b| compute_iou(a).total_cmp(&compute_iou(b)));
        best.copied().unwrap_or_default()
    };
    Ok(describer.crop_people(image, &Vec::from_iter(boxes.iter().map(find_detection))))
}

/// Scores `present`. An attribute that is reported as not visible is not present.
pub(super) fn build_attribute_answers(
    model: &Rmfa,
    people: &[Person],
    data: &Dataset,
) -> Result<Answers, ModelError> {
    let (attributes, shape) = (model.attributes(), (people.len(), model.attributes().len()));
    let probabilities = Array2::from_shape_fn(shape, |(row, column)| {
        let reported = people[row].attributes.as_ref();
        reported.and_then(|all| all.get(&attributes[column].name).copied()).unwrap_or(f32::NAN)
    });
    let present = Array2::from_shape_fn(shape, |(row, column)| {
        people[row].present.as_ref().is_some_and(|names| names.contains(&attributes[column].name))
    });
    model.build_answers(probabilities.view(), present.view(), data)
}

/// Scores `age` and `gender`, of those that `model` has a head for.
pub(super) fn build_age_answers(
    model: &Scgnet,
    people: &[Person],
    data: &Dataset,
) -> Result<Answers, ModelError> {
    let build_answer = |(person, labels): (&Person, ArrayView1<f32>)| AgeAnswer {
        true_age: [labels[0], labels[1]],
        years: person.age.map_or(f32::NAN, |age| age.years),
        interval: person.age.and_then(|age| Some([age.low?, age.high?])).unwrap_or([f32::NAN; 2]),
        true_female: labels[2],
        // The probability is rounded after the label is chosen, so 0.5 can have either label.
        female: person.gender.map_or(f32::NAN, |gender| match gender.label {
            crate::GenderLabel::Female => gender.female.max(0.5f32.next_up()),
            crate::GenderLabel::Male => gender.female,
        }),
    };
    let samples = people.iter().zip(model.labels(data)?.rows()).map(build_answer).collect();
    Ok(Answers::AgeGender { samples, bins: data.age_bins.clone() })
}
