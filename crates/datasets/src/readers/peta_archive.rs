//! PETA as its authors publish it: ten subsets, each with a `Label.txt` and no split.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::{RESEARCH_TERMS, get_file_name, list_directory, peta};
use crate::error::{DataError, Result};
use crate::splits::hold_out;
use crate::{Dataset, Sample, Split, read_text};

pub(super) const LABEL_FILE: &str = "archive/Label.txt";
const IMAGE_COUNT: usize = 19_000;

/// In the order of `PETA.mat`.
const BENCHMARK: &str = "personalLess30 personalLess45 personalLess60 personalLarger60 \
    carryingBackpack carryingOther lowerBodyCasual upperBodyCasual lowerBodyFormal upperBodyFormal \
    accessoryHat upperBodyJacket lowerBodyJeans footwearLeatherShoes upperBodyLogo hairLong \
    personalMale carryingMessengerBag accessoryMuffler accessoryNothing carryingNothing \
    upperBodyPlaid carryingPlasticBags footwearSandals footwearShoes lowerBodyShorts \
    upperBodyShortSleeve lowerBodyShortSkirt footwearSneaker upperBodyThinStripes \
    accessorySunglasses lowerBodyTrousers upperBodyTshirt upperBodyOther upperBodyVNeck";

pub(super) fn read(root: &Path) -> Result<Dataset> {
    let mut images = Vec::new();
    for subset in
        list_directory(root)?.into_iter().filter(|subset| subset.join(LABEL_FILE).exists())
    {
        let labels = subset.join(LABEL_FILE);
        let text = read_text(&labels)?.replace("footwearSneakers", "footwearSneaker");
        let line = |line: &str| {
            let mut words = line.split_whitespace().map(String::from);
            Some((words.next()?, words.collect::<BTreeSet<_>>()))
        };
        let people: HashMap<_, _> = text.lines().filter_map(line).collect();
        for image in list_directory(&subset.join("archive"))? {
            if !passant_imaging::has_image_extension(&image) {
                continue;
            }
            // CUHK's keys are whole file names.
            let name = get_file_name(&image);
            let keys = [&*name, name.split(['_', '.']).next().unwrap_or_default()];
            let found = keys.into_iter().find_map(|key| people.get_key_value(key));
            let (key, tokens) =
                found.ok_or_else(|| DataError::file(&labels, format!("{name} has no line")))?;
            images.push((
                image.clone(),
                format!("{} {key}", get_file_name(&subset)),
                tokens.clone(),
            ));
        }
    }

    let benchmark: Vec<_> = BENCHMARK.split_whitespace().collect();
    let tokens: BTreeSet<_> =
        images.iter().flat_map(|(.., tokens)| tokens).map(String::as_str).collect();
    let names = benchmark.iter().chain(tokens.iter().filter(|token| !benchmark.contains(token)));
    let columns: Vec<_> =
        names.map(|name| peta::build_column(name, benchmark.contains(name))).collect();
    let sample = |(image, person, tokens): (_, _, BTreeSet<_>)| Sample {
        image,
        person: Some(person),
        split: Some(Split::Train),
        labels: columns.iter().map(|column| f32::from(tokens.contains(&column.name))).collect(),
        ..Sample::default()
    };
    let mut samples: Vec<_> = images.into_iter().map(sample).collect();
    hold_out(&mut samples, 0.4, Split::Test);
    hold_out(&mut samples, 0.1, Split::Validation);

    let mut set = Dataset::attributes("PETA (split by person)", RESEARCH_TERMS, columns, samples);
    set.notes.push(
        "this layout has no split, so two fifths of the people are the test split. The built-in \
         model was trained on some of them; the benchmark's split needs PETA.mat"
            .into(),
    );
    set.record_unnamed_missing(IMAGE_COUNT, root);
    Ok(set)
}
