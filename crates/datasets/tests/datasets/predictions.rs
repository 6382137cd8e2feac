//! `predict`'s CSV as a table of labels.

use passant_datasets::{Dataset, Options, Task, View};

use crate::{TestDirectory, format_labels, list_column_names};

const HEADER: &str = "source,width,height,error,x0,y0,x1,y1,score,face_x0,face_y0,face_x1,face_y1,\
    age,age_low,age_high,age_from,gender,gender_female,gender_from,present,frame,time,track";

/// A row with a body, a face and an age.
fn format_row(gender: &str, present: &str, attributes: &str) -> String {
    format!(
        "'=a.jpg,100,80,,10,5,50,75,0.9,20,8,30,20,31.5,25,40,face,{gender},face,{present},,,,{attributes}\n"
    )
}

fn open(rows: &str, options: Options) -> Dataset {
    let directory = TestDirectory::new();
    directory.write_image("=a.jpg", [100, 80]);
    directory.write("labels.csv", format!("{HEADER},male,hat,bag,helmet\n{rows}"));
    directory.open(options).unwrap()
}

#[test]
fn corrections_and_added_columns_become_labels() {
    let rows = [
        // As predicted: `present` decides, whatever the probability, and an empty cell is unknown.
        format_row("male,0.1", "male|hat", "0.9,0.4,,1"),
        // Corrected in the cells.
        format_row("male,0.1", "male|hat", "0.9,0,yes,0"),
        // Corrected in `present`, with a new name.
        format_row("male,0.1", "Bag | vest", "0.9,0.9,0.1,"),
        // Corrected in `gender`.
        format_row("F,0", "male", "1,0.1,0.1,no"),
    ];
    let data = open(&rows.concat(), Options::default());
    assert_eq!(list_column_names(&data), ["helmet", "male", "hat", "bag", "vest"]);
    assert_eq!(format_labels(&data), ["1 1 1 ? 0", "0 1 0 1 0", "? 0 0 1 1", "0 0 0 0 0"]);
    assert_eq!(data.samples[0].region.unwrap().corners(), [10.0, 5.0, 50.0, 75.0]);
    let notes = data.notes.join("\n");
    assert!(notes.contains("no column: `vest`") && notes.contains("column `age`"), "{notes}");
}

#[test]
fn headers_may_have_spaces_for_underscores() {
    let directory = TestDirectory::new();
    directory.touch(["=a.jpg"]);
    let header = format!("{HEADER},long_hair").to_uppercase().replace('_', " ");
    directory
        .write("labels.csv", format!("{header}\n{}", format_row("male,0.1", "long_hair", "0.4")));
    let data = directory.open(Options::default()).unwrap();
    assert_eq!(list_column_names(&data), ["LONG HAIR", "female"]);
    assert_eq!(format_labels(&data), ["1 0"]);
}

#[test]
fn rows_without_a_person_image_are_counted() {
    let empty_row = |start: &str| format!("{start}{}\n", ",".repeat(24));
    let person = format_row("male,0.1", "male", "0.9,0.1,0.1,1");
    let frame = person.replace("male,,,,", "male,3,0.1,1,");
    let rows = [person, frame, empty_row("b.jpg,9,9,"), empty_row("c.jpg,,,damaged")].concat();
    let data = open(&rows, Options::default());
    assert_eq!(data.samples.len(), 1);
    for cause in ["that report an error", "of video frames", "without a box"] {
        let prefix = format!("leaving out 1 rows {cause}");
        assert!(data.notes.iter().any(|note| note.starts_with(&prefix)), "{:?}", data.notes);
    }
}

#[test]
fn other_tasks_read_ages_and_boxes_and_name_the_added_column() {
    let row = format_row("female,0.9", "hat", "0.1,0.9,0.1,1");
    for (view, corners) in [(None, [20., 8., 30., 20.]), (Some(View::Body), [10., 5., 50., 75.])] {
        let data = open(&row, Options { task: Some(Task::AgeGender), view, ..Options::default() });
        assert_eq!(format_labels(&data), ["31.5 31.5 1"]);
        assert_eq!(data.samples[0].region.unwrap().corners(), corners);
        assert!(data.notes[0].contains("column `helmet`"));
    }
    let data = open(&row, Options { task: Some(Task::Detect), ..Options::default() });
    let boxes = data.samples[0].ground_truth_boxes.iter().flatten();
    assert_eq!(
        Vec::from_iter(boxes.map(|b| (b.subject.name(), b.corners))),
        [("person", [10., 5., 50., 75.]), ("face", [20., 8., 30., 20.])]
    );
    assert!(data.notes[0].contains("column `helmet`"));
}

#[test]
fn face_crops_train_ages_unless_a_label_column_is_added() {
    let row = "a.jpg,64,64,,,,,,,0,0,64,64,42,26,55,face,male,0.014,face,,,,";
    let directory = TestDirectory::new();
    directory.touch(["a.jpg"]);
    directory.write("labels.csv", format!("{HEADER},split\n{row},train\n"));
    assert_eq!(format_labels(&directory.open(Options::default()).unwrap()), ["42 42 0"]);
    directory.write("labels.csv", format!("{HEADER},mask\n{row},1\n"));
    assert_eq!(list_column_names(&directory.open(Options::default()).unwrap()), ["mask", "female"]);
}
