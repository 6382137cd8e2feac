//! Matching annotations to the inputs of `predict --boxes`.

use std::path::{Path, PathBuf};

use passant_datasets::GivenBoxes;

use crate::TestDirectory;

/// For each of `inputs`, the left edges of its boxes in a 100 x 100 image, or its error.
fn match_inputs(
    directory: &TestDirectory,
    annotations: &str,
    inputs: &[impl AsRef<Path>],
) -> Result<Vec<Result<Vec<f32>, String>>, String> {
    let paths: Vec<_> = inputs.iter().map(|input| directory.path().join(input)).collect();
    let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
    let boxes = GivenBoxes::read(&directory.path().join(annotations), None, &paths)
        .map_err(|error| error.to_string())?;
    let list_left_edges = |input: &Path| match boxes.get_boxes(input, (100, 100)) {
        Ok(regions) => Ok(regions.iter().map(|(_, region)| region.corners()[0]).collect()),
        Err(error) => Err(error.to_string()),
    };
    Ok(paths.into_iter().map(list_left_edges).collect())
}

fn write_table(directory: &TestDirectory, name: &str, images: &[impl AsRef<str>]) {
    let format_row = |(index, image): (usize, &str)| format!("{image},{},2,99,99\n", index % 90);
    let rows: String = images.iter().map(AsRef::as_ref).enumerate().map(format_row).collect();
    directory.write(name, format!("image,x0,y0,x1,y1\n{rows}"));
}

#[test]
fn two_thousand_inputs_with_one_file_name_get_their_own_boxes() {
    let directory = TestDirectory::new();
    let names: Vec<_> = (0..2000).map(|index| format!("{index}/frame.png")).collect();
    let inputs: Vec<_> = names.iter().map(|name| format!("frames/{name}")).collect();
    directory.touch(&inputs);
    let expected: Vec<_> = (0..2000u16).map(|index| Ok(vec![f32::from(index % 90)])).collect();
    for table in ["frames/by_file.csv", "elsewhere/by_suffix.csv"] {
        write_table(&directory, table, &names);
        assert_eq!(match_inputs(&directory, table, &inputs).unwrap(), expected);
    }
}

#[test]
fn paths_of_another_machine_match_by_their_longest_suffix() {
    let directory = TestDirectory::new();
    let images = [r"C:\old\cam1\a.jpg", "/old/cam2/a.jpg", "/data/upload/3/ab12cd34-b.jpg"];
    write_table(&directory, "t.csv", &images);
    let inputs = ["new/cam2/a.jpg", "new/cam1/a.jpg", "new/b.jpg", "new/cam3/a.jpg", "new/c.jpg"];
    let results = match_inputs(&directory, "t.csv", &inputs).unwrap();
    assert_eq!(results[..3], [Ok(vec![1.0]), Ok(vec![0.0]), Ok(vec![2.0])]);
    assert!(results[3].as_ref().unwrap_err().contains("may be this image"));
    assert!(results[4].as_ref().unwrap_err().contains("does not name this image"));
}

#[test]
fn one_name_for_two_inputs_is_refused() {
    let directory = TestDirectory::new();
    write_table(&directory, "t.csv", &["a.jpg"]);
    let error = match_inputs(&directory, "t.csv", &["x/a.jpg", "y/a.jpg"]).unwrap_err();
    assert!(error.contains("several inputs are called `a.jpg`"), "{error}");
    assert_eq!(match_inputs(&directory, "t.csv", &["x/a.jpg"; 2]), Ok(vec![Ok(vec![0.0]); 2]));
}

#[test]
fn a_copy_of_the_labelled_image_matches_and_another_image_of_that_name_does_not() {
    let directory = TestDirectory::new();
    directory.write("set/labels/a.txt", "0 0.5 0.5 0.5 0.5");
    for (name, contents) in [("set/images/a.png", "1"), ("copy/a.png", "1"), ("other/a.png", "2")] {
        directory.write(name, contents);
    }
    let results = match_inputs(&directory, "set", &["copy/a.png", "other/a.png"]).unwrap();
    assert_eq!((&results[0], results[1].is_err()), (&Ok(vec![25.0]), true));
    // Without the labelled images, the name decides.
    std::fs::remove_dir_all(directory.path().join("set/images")).unwrap();
    assert_eq!(match_inputs(&directory, "set", &["other/a.png"]), Ok(vec![Ok(vec![25.0])]));
}
