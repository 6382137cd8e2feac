//! The models' predictions for one person, from one image or averaged along a track, and the
//! consistent description that follows from them.

use passant_models_agegender::Prediction;
use passant_models_par::Rmfa;
use passant_nn::sigmoid;

use crate::result::thousandths;
use crate::vocabulary::{AgeBand, AttributeSchema};
use crate::{Age, Gender, GenderLabel, Origin, Person};

/// The age error is roughly proportional to the age plus this many years.
const AGE_ERROR_OFFSET: f32 = 10.0;
/// The lowest variance of a gender prediction. It bounds the weight of one overconfident frame.
const MIN_GENDER_VARIANCE: f32 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WeightedMean {
    sum: f64,
    weight: f64,
}

impl WeightedMean {
    /// The mean of one `value`, or of none.
    pub fn new(value: Option<f32>, weight: f32) -> Self {
        value.map_or_default(|value| Self {
            sum: f64::from(value) * f64::from(weight),
            weight: weight.into(),
        })
    }

    fn add(&mut self, other: &Self) {
        self.sum += other.sum;
        self.weight += other.weight;
    }

    fn get(self) -> Option<f32> {
        (self.weight > 0.0).then(|| (self.sum / self.weight) as f32)
    }
}

/// An age model's predictions for one view, each weighted by its inverse variance.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AgeGenderMeans {
    years: WeightedMean,
    interval: [WeightedMean; 2],
    female: WeightedMean,
    observation_count: u64,
}

impl From<Prediction> for AgeGenderMeans {
    fn from(Prediction { years, interval, female }: Prediction) -> Self {
        // Intervals widen with age, so absolute widths would bias the mean towards low estimates.
        let age_weight = years.zip(interval).map_or(1.0, |(years, [low, high])| {
            ((years + AGE_ERROR_OFFSET) / (high - low).max(1.0)).powi(2)
        });
        let gender_variance = female.map_or(1.0, |female| female * (1.0 - female));
        Self {
            years: WeightedMean::new(years, age_weight),
            interval: [0, 1].map(|i| WeightedMean::new(interval.map(|ends| ends[i]), age_weight)),
            female: WeightedMean::new(female, gender_variance.max(MIN_GENDER_VARIANCE).recip()),
            observation_count: 1,
        }
    }
}

impl AgeGenderMeans {
    fn add(&mut self, other: &Self) {
        self.years.add(&other.years);
        self.interval.iter_mut().zip(&other.interval).for_each(|(end, other)| end.add(other));
        self.female.add(&other.female);
        self.observation_count += other.observation_count;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PredictionAccumulator {
    /// Each attribute's probability; empty if no body was observed.
    pub attributes: Vec<WeightedMean>,
    pub face: AgeGenderMeans,
    /// From an age model that was trained on bodies.
    pub body: AgeGenderMeans,
}

impl PredictionAccumulator {
    pub fn add(&mut self, other: &Self) {
        let attribute_count = self.attributes.len().max(other.attributes.len());
        self.attributes.resize(attribute_count, WeightedMean::default());
        self.attributes.iter_mut().zip(&other.attributes).for_each(|(mean, other)| mean.add(other));
        self.face.add(&other.face);
        self.body.add(&other.body);
    }

    /// The description of the person, without boxes.
    pub fn build_person(&self, attribute_model: Option<(&Rmfa, &AttributeSchema)>) -> Person {
        let mut person = Person::default();
        let mut by_priority = [(self.face, Origin::Face), (self.body, Origin::Body)];
        // A face that is rarely detected along a track is often the back of a head.
        if self.face.observation_count.pow(2) < self.body.observation_count.min(64) {
            by_priority.reverse();
        }
        for (means, origin) in by_priority {
            let [low, high] = means.interval.map(WeightedMean::get);
            let interval = low.zip(high).map(<[f32; 2]>::from);
            let age = means.years.get().map(|years| Age::new(years, interval, origin));
            person.age = person.age.or(age);
            person.gender = person.gender.or(means.female.get().map(|p| Gender::new(p, origin)));
        }
        if let Some((model, schema)) = attribute_model.filter(|_| !self.attributes.is_empty()) {
            let probabilities = self.attributes.iter().map(|mean| mean.get().unwrap_or(f32::NAN));
            reconcile_attributes(&mut person, probabilities.collect(), model, schema);
        }
        person
    }
}

/// Sets the attributes of `person`, and the age and gender if they are still unknown, so that no
/// two of them contradict each other.
fn reconcile_attributes(
    person: &mut Person,
    mut probabilities: Vec<f32>,
    model: &Rmfa,
    schema: &AttributeSchema,
) {
    let margins = model.compute_margins(&probabilities);
    let mut present = model.decide(&probabilities);
    for alternatives in &schema.exclusive {
        let get_margin = |indices: &Vec<usize>| {
            indices.iter().filter(|&&i| present[i]).map(|&i| margins[i]).fold(f32::MIN, f32::max)
        };
        let best = alternatives.iter().max_by(|a, b| get_margin(a).total_cmp(&get_margin(b)));
        let rejected = alternatives.iter().filter(|indices| Some(*indices) != best);
        rejected.flatten().for_each(|&index| present[index] = false);
    }
    if let Some((index, means_female)) = schema.gender {
        // Converts between the attribute's probability and that of female, in either direction.
        let convert = |probability: f32| if means_female { probability } else { 1.0 - probability };
        let female = convert(probabilities[index]);
        let gender = person.gender.insert(match person.gender {
            Some(gender) if gender.from == Origin::Face => gender,
            // Both models predicted from the body.
            Some(other) => Gender::new(female.midpoint(other.female), Origin::Body),
            None => Gender::new(female, Origin::Body),
        });
        probabilities[index] = convert(gender.female);
        present[index] = means_female == (gender.label == GenderLabel::Female);
    }
    match person.age {
        Some(age) => set_bands_from_age(age, &schema.age_bands, &mut probabilities, &mut present),
        None => person.age = estimate_age_from_bands(&schema.age_bands, &probabilities, &present),
    }
    let names = model.attributes().iter().map(|attribute| attribute.name.clone());
    person.attributes =
        Some(names.clone().zip(probabilities.into_iter().map(thousandths)).collect());
    person.present = Some(
        names.zip(present).filter_map(|(name, is_present)| is_present.then_some(name)).collect(),
    );
}

/// Sets the age bands from a logistic distribution that has the 80% interval of `age`.
fn set_bands_from_age(
    age: Age,
    bands: &[AgeBand],
    probabilities: &mut [f32],
    present: &mut [bool],
) {
    let width = age.high.zip(age.low).map_or(16.0, |(high, low)| (high - low).max(0.1));
    let compute_cdf = |years: f32| sigmoid((years - age.years) * 2.0 * 9f32.ln() / width);
    for (rank, &(index, [start, end])) in bands.iter().enumerate() {
        let start = if rank == 0 { f32::NEG_INFINITY } else { start };
        let end = if rank + 1 == bands.len() { f32::INFINITY } else { end };
        probabilities[index] = compute_cdf(end) - compute_cdf(start);
        present[index] = (start..end).contains(&age.years);
    }
}

/// The expected age, clamped to the band that is present. The interval is the shortest range of
/// bands around that one with 80% of the probability.
fn estimate_age_from_bands(
    bands: &[AgeBand],
    probabilities: &[f32],
    present: &[bool],
) -> Option<Age> {
    let chosen = bands.iter().position(|band| present[band.0])?;
    let sum_mass = |first: usize, last: usize| {
        bands[first..=last].iter().map(|band| probabilities[band.0]).sum::<f32>()
    };
    let total = sum_mass(0, bands.len() - 1);
    let ranges =
        (0..=chosen).flat_map(|first| (chosen..bands.len()).map(move |last| (first, last)));
    let compute_cost =
        |&(first, last): &(usize, usize)| (last - first) as f32 - sum_mass(first, last) / total;
    let (first, last) = ranges
        .filter(|&(first, last)| sum_mass(first, last) >= 0.8 * total)
        .min_by(|a, b| compute_cost(a).total_cmp(&compute_cost(b)))?;
    let mean = bands
        .iter()
        .map(|&(index, [start, end])| probabilities[index] * start.midpoint(end))
        .sum::<f32>()
        / total;
    let [start, end] = bands[chosen].1;
    Some(Age::new(
        mean.clamp(start, end - 1.0),
        Some([bands[first].1[0], bands[last].1[1] - 1.0]),
        Origin::Body,
    ))
}

#[cfg(all(test, feature = "builtin"))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;
    use crate::crop_regions::BodyPart;

    fn create_means(years: f32, half_width: f32, female: f32) -> AgeGenderMeans {
        let interval = Some([years - half_width, years + half_width]);
        Prediction { years: Some(years), interval, female: Some(female) }.into()
    }

    fn describe_track(faces: &[AgeGenderMeans], bodies: &[AgeGenderMeans]) -> Person {
        let mut track = PredictionAccumulator::default();
        faces.iter().for_each(|&face| track.add(&PredictionAccumulator { face, ..<_>::default() }));
        bodies
            .iter()
            .for_each(|&body| track.add(&PredictionAccumulator { body, ..<_>::default() }));
        track.build_person(None)
    }

    #[test]
    fn the_face_has_priority_unless_it_is_rare_on_a_long_track() {
        let [face, body] = [20.0, 50.0].map(|years| create_means(years, 5.0, 0.5));
        let actual = [[1, 0], [2, 4], [2, 30], [8, 5000]].map(|[face_count, body_count]| {
            describe_track(&vec![face; face_count], &vec![body; body_count]).age.unwrap().years
        });
        assert_eq!(actual, [20.0, 20.0, 50.0, 20.0]);
    }

    #[test]
    fn one_confident_observation_outweighs_three_uncertain_ones() {
        let (sharp, blurred) = (create_means(70.0, 5.0, 0.02), create_means(30.0, 15.0, 0.7));
        let person = describe_track(&[blurred, blurred, sharp, blurred], &[]);
        // The weights are 64 and 16 / 9.
        assert_eq!(person.age.unwrap().years, 66.9);
        assert!(person.gender.unwrap().female < 0.35);
    }

    #[test]
    fn observations_of_equal_relative_confidence_have_equal_weights() {
        let faces = [create_means(10.0, 2.0, 0.5), create_means(50.0, 6.0, 0.5)];
        assert_eq!(describe_track(&faces, &[]).age.unwrap().years, 30.0);
    }

    #[test]
    fn descriptions_are_consistent_and_omit_invisible_attributes() {
        let model = Rmfa::builtin(tch::Device::Cpu).unwrap();
        let schema = AttributeSchema::new(model.attributes());
        assert!(schema.exclusive.iter().flatten().all(|indices| !indices.is_empty()));
        let predictions = (
            prop::collection::vec(0f32..1.0, model.attributes().len()),
            prop::option::of((0f32..99.0, 0f32..1.0)),
        );
        let config = Config { rng_seed: RngSeed::Fixed(1), ..Config::default() };
        let check_person = |(probabilities, face): (Vec<f32>, Option<(f32, f32)>)| {
            let hide_feet = |(probability, part): (f32, &Option<_>)| {
                WeightedMean::new((*part != Some(BodyPart::Feet)).then_some(probability), 1.0)
            };
            let attributes = probabilities.into_iter().zip(&schema.parts).map(hide_feet).collect();
            let (years, female) = face.unzip();
            let face = Prediction { years, interval: None, female }.into();
            let person = PredictionAccumulator { attributes, face, ..<_>::default() }
                .build_person(Some((&model, &schema)));
            let is_present =
                |name: &str| person.present.as_ref().unwrap().iter().any(|other| other == name);
            let years = person.age.unwrap().years;
            prop_assert_eq!(is_present("male"), person.gender.unwrap().label == GenderLabel::Male);
            prop_assert_eq!(
                ["age_under_16", "age_31_to_45", "age_over_60"].map(is_present),
                [years < 16.0, (31.0..46.0).contains(&years), years >= 61.0]
            );
            for pair in
                [["long_hair", "bald"], ["jeans", "shorts"], ["backpack", "carrying_nothing"]]
            {
                prop_assert!(!pair.into_iter().all(is_present));
            }
            prop_assert!(person.attributes.as_ref().unwrap()["boots"].is_nan());
            prop_assert!(!is_present("boots"));
            Ok(())
        };
        TestRunner::new(config).run(&predictions, check_person).unwrap();
    }
}
