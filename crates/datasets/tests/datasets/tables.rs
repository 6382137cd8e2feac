//! Users' own tables, as people save and mistype them.

use std::collections::BTreeSet;

use passant_datasets::{Dataset, Options, Split, Task};
use proptest::prelude::*;

use crate::{TestDirectory, build_proptest_config, format_labels, list_column_names};

const CLEAN: &str = "image,split,id,x0,y0,x1,y1,hat,gender,colour\n\
    in/a.jpg,train,p1,1.5,2,30,40,1,female,red\n\
    in/b.jpg,train,p2,1.5,2,30,40,0,male,blue\n\
    in/é.jpg,val,p3,1.5,2,30,40,,male,red\n\
    in/a.jpg,test,p4,5.5,2,30,40,0,female,blue\n";

fn open(table: impl AsRef<[u8]>) -> Result<Dataset, String> {
    let directory = TestDirectory::new();
    directory.touch(["in/a.jpg", "in/b.jpg", "in/é.jpg"]);
    let mut data = Dataset::open(directory.write("mine.csv", table), &Options::default())
        .map_err(|e| e.to_string())?;
    data.samples
        .iter_mut()
        .for_each(|s| s.image = s.image.strip_prefix(directory.path()).unwrap_or(&s.image).into());
    Ok(data)
}

fn format_dataset(data: &Dataset) -> String {
    let samples: Vec<_> =
        data.samples.iter().map(|s| (&s.image, s.split, &s.person, s.region)).collect();
    format!("{samples:?} {:?} {:?}", format_labels(data), list_column_names(data)).to_lowercase()
}

#[test]
fn a_table_has_attributes_groups_boxes_and_unknowns() {
    let data = open(CLEAN).unwrap();
    assert_eq!(list_column_names(&data), ["hat", "female", "colour_blue", "colour_red"]);
    assert_eq!(format_labels(&data), ["1 1 0 1", "0 0 1 0", "? 0 0 1", "0 1 1 0"]);
    assert_eq!(data.columns[2].group.as_deref(), Some("colour"));
    assert_eq!(data.samples[3].region.unwrap().corners(), [5.5, 2.0, 30.0, 40.0]);
    assert_eq!(data.samples[2].split, Some(Split::Validation));
}

#[test]
fn every_ordinary_way_of_saving_it_reads_the_same() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect()
    };
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";").replace(".5", ",5"),
        CLEAN.replace(',', ";").replace(".5", ",5").replace(";30;", ";30,000;"),
        CLEAN.replace(".5", ".500"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",,\n\n,,,\n"),
        CLEAN.replace('/', "\\"),
        CLEAN.replace("40,1,", "40,Yes,").replace("40,0,", "40,no,"),
        CLEAN.replace("40,1,", "40,TRUE,").replace("40,0,", "40,FALSE,").replace(",,", ",N/A,"),
        CLEAN.replace("40,1,", "40,1.0,").replace("female", "F").replace("male", "M"),
        CLEAN.replacen("red", "Red", 1),
        format!("{}\n{rows}", header.to_uppercase()),
        format!("Cameras, March\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("\"{}\"", CLEAN.trim().replace(',', "\",\"").replace('\n', "\"\n\"")),
        format!(
            ",{header}\n{}",
            rows.lines().zip(0..).map(|(row, i)| format!("{i},{row}\n")).collect::<String>()
        ),
    ];
    let expected = format_dataset(&open(CLEAN).unwrap());
    for table in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        assert_eq!(
            open(&table).map(|data| format_dataset(&data)),
            Ok(expected.clone()),
            "{}",
            String::from_utf8_lossy(&table)
        );
    }
}

#[test]
fn an_ambiguous_table_gets_the_file_the_row_and_a_remedy() {
    let cases = [
        ("image,gender\n\nin/a.jpg,1\n", "mine.csv, row 3: `gender` is `1`", "write M or F"),
        ("image,hat,gender\nin/a.jpg,1,0\n", "mine.csv, row 2: `gender` is `0`", "write M or F"),
        ("image,age\nin/a.jpg,20-29\nin/b.jpg,03-Sep\n", "row 3: `age` is `03-Sep`", "as text"),
        ("image,age\nin/a.jpg,2026-03-09\n", "row 2: `age` is `2026-03-09`", "as text"),
        ("image,age\nin/a.jpg,-1\n", "row 2: `age` is `-1`", "empty"),
        ("image,hat\nin/a.jpg,1\nin/b.jpg,-1\n", "row 3: `hat` is `-1`", "empty"),
        ("image,hat\nin/a.jpg,yes\nin/b.jpg,ye\n", "row 3: `hat` is `ye`", "write 1 or 0"),
        ("image,hat,Hat\nin/a.jpg,1,0\n", "row 1: the column `Hat` appears twice", "rename"),
        ("image,hat,bag\nin/a.jpg,1\n", "row 2: found 2 cells", "each column"),
        ("image,split,hat\nin/a.jpg,,1\n", "row 2: `split`", "train, val or test"),
        ("image,hat\nin/a.jpg,1\nin/z.jpg,0\n", "1 of 2 images are missing", "z.jpg (row 3)"),
        ("image,x0,y0,x1,y1,hat\nin/a.jpg,.1,.1,.5,.9,1\n", "row 2: the box", "give pixels"),
        ("image,x0,y0,x1,y1,hat\nin/a.jpg,50,9,20,30,1\n", "row 2: the box", "x0 < x1"),
        ("image;x0;y0;x1;y1;hat\nin/a.jpg;5;9;1,200;30;1\n", "row 2: `x1` is `1,200`", "thousands"),
        (
            "image;x0;y0;x1;y1;hat\nin/a.jpg;5,5;9;1.200;30;1\n",
            "row 2: `x1` is `1.200`",
            "thousands",
        ),
        ("picture,hat\nin/a.jpg,1\n", "mine.csv: no header row", "`image`"),
    ];
    for (table, cause, remedy) in cases {
        let error = open(table).unwrap_err();
        assert!(error.contains(cause) && error.contains(remedy), "{error}");
    }
    let error = open(b"image,hat\nin/a.jpg,1\nin/\xE9.jpg,0\n").unwrap_err();
    assert!(
        error.contains("mine.csv, row 3") && error.contains("save the file as UTF-8"),
        "{error}"
    );
}

#[test]
fn free_text_numbers_and_ethnicity_are_left_out_and_named() {
    let row = |i: usize| {
        format!(
            "in/a.jpg,{},seen at {i},17{i},{},{}\n",
            i % 2,
            ["a", "b"][i % 2],
            ["no", "no", "cap"][i % 3]
        )
    };
    let data =
        open(format!("image,hat,notes,height,Race,head\n{}", (0..6).map(row).collect::<String>()))
            .unwrap();
    assert_eq!(list_column_names(&data), ["hat", "head_cap", "head_no"]);
    let notes = data.notes.join("\n");
    assert!(
        ["`notes`: free text", "`height`", "`Race`"].iter().all(|part| notes.contains(part)),
        "{notes}"
    );
}

#[test]
fn ages_may_be_exact_ranges_or_unknown() {
    let data = open("image;age;gender\nin/a.jpg;31,5;F\nin/b.jpg;70+;\nin/a.jpg;;m\n").unwrap();
    assert_eq!((data.task, &data.age_bins), (Task::AgeGender, &None));
    assert_eq!(format_labels(&data), ["31.5 31.5 1", "70 120 ?", "? ? 0"]);
    assert_eq!(
        open("image,age\nin/a.jpg,18-60\nin/b.jpg,0-17\n").unwrap().age_bins,
        Some(vec![0.0, 18.0])
    );
    assert_eq!(
        open(format!("image,age\n{}", "in/a.jpg,adult\nin/b.jpg,child\n".repeat(2))).unwrap().task,
        Task::Par
    );
}

#[test]
fn a_table_above_the_limit_is_refused_unread() {
    let directory = TestDirectory::new();
    std::fs::File::create(directory.path().join("labels.csv")).unwrap().set_len(1 << 30).unwrap();
    assert!(directory.open(Options::default()).unwrap_err().contains("limit of 256 MiB"));
}

#[test]
fn ethnicity_columns_are_matched_by_word_and_by_value() {
    let build_table = |header: &str, [first, second]: [&str; 2]| {
        format!(
            "image,hat,{header}\n{}",
            format!("in/a.jpg,1,{first}\nin/b.jpg,0,{second}\n").repeat(2)
        )
    };
    let headers =
        ["Race/Ethnicity", "perceived_race", "EthnicGroup", "RACE 1", "raceethnicity", "skin tone"];
    let cases = headers
        .map(|header| (header, ["a", "b"]))
        .into_iter()
        .chain([("is_hispanic", ["1", "0"]), ("group", ["East Asian", "White"])]);
    for (header, values) in cases {
        let data = open(build_table(header, values)).unwrap();
        assert_eq!(list_column_names(&data), ["hat"], "{header}");
        assert!(data.notes[0].contains(&format!("`{header}`: Passant does not learn race")));
    }
    let data = open(build_table("Race/Ethnicity", ["a", "b"])).unwrap();
    assert_eq!(data.samples[1].cohort.as_deref(), Some("b"));
    for header in ["bracelet", "on_terrace", "racer", "black_top"] {
        let data = open(build_table(header, ["1", "0"])).unwrap();
        assert_eq!(list_column_names(&data), ["hat", header]);
    }
}

#[test]
fn a_person_id_column_groups_samples_and_is_not_learnt() {
    let rows = "in/a.jpg,1,ann,1\nin/b.jpg,2,bob,0\n".repeat(2);
    for header in ["person_id", "Person ID", "personId", "subject-id", "track_id", "pid"] {
        let data = open(format!("image,id,{header},hat\n{rows}")).unwrap();
        assert_eq!(list_column_names(&data), ["hat"]);
        assert_eq!(data.samples[1].person.as_deref(), Some("bob"), "{header}");
        assert_eq!(data.notes, ["leaving out column `id`: an ID is not a label"]);
    }
}

#[test]
fn spellings_of_one_word_are_one_label() {
    let cells = ["red", "red.", "Red", "caf\u{e9}", "cafe\u{301}", "sky blue", "sky-blue", "red"];
    let rows: String = cells.iter().map(|cell| format!("in/a.jpg,{cell}\n")).collect();
    let data = open(format!("image,top\n{rows}")).unwrap();
    assert_eq!(list_column_names(&data), ["top_caf\u{e9}", "top_red", "top_sky-blue"]);
    let positive_counts = data.labels(&[Some(0), Some(1), Some(2)]).sum_axis(ndarray::Axis(0));
    assert_eq!(positive_counts.to_vec(), [2.0, 4.0, 2.0]);
    let grades =
        open(format!("image,grade\n{}", "in/a.jpg,A+\nin/a.jpg,A-\nin/a.jpg,A\n".repeat(2)));
    assert_eq!(grades.unwrap().columns.len(), 3);
}

#[test]
fn label_studio_choices_are_independent_attributes() {
    let choices = ["hat", "glasses", r#"{""choices"": [""hat"", ""glasses""]}"#, ""];
    let mut table =
        "annotation_id,annotator,choice,created_at,id,image,lead_time,vest\n".to_owned();
    for (id, choice) in choices.iter().enumerate() {
        let vest = if id == 0 { "yes-vest" } else { "" };
        table +=
            &format!("{id},1,\"{choice}\",2026,{id},/data/upload/1/ab12cd34-a.jpg,1.5,{vest}\n");
    }
    table += ",,,,9,/data/upload/1/ab12cd34-b.jpg,,\n";
    let directory = TestDirectory::new();
    directory.touch(["originals/a.jpg", "originals/b.jpg"]);
    directory.write("project-1-at-2026-01-01.csv", table);
    let images = Some(directory.path().join("originals"));
    let data = directory.open(Options { images, ..Options::default() }).unwrap();
    assert_eq!(list_column_names(&data), ["choice_glasses", "choice_hat", "vest_yes-vest"]);
    assert_eq!(format_labels(&data), ["0 1 1", "1 0 0", "1 1 0", "0 0 0", "? ? ?"]);
    assert!(data.samples[4].image.ends_with("originals/b.jpg"));
    assert!(data.notes[0].contains("`annotator`, `created_at`, `lead_time`: Label Studio's"));
}

#[test]
fn every_unread_column_is_named() {
    let tables = [
        ("image,age,helmet\nin/a.jpg,30,1\n", None),
        ("image,age,face_x0,face_y0,face_x1,face_y1,helmet\nin/a.jpg,30,1,1,9,9,1\n", None),
        ("image,x0,y0,x1,y1,helmet\nin/a.jpg,1,1,9,9,1\n", Some(Task::Detect)),
        ("image,hat,helmet\nin/a.jpg,1,\n", None),
        ("image,hat,helmet\nin/a.jpg,1,\"[{\"\"a\"\": 1}]\"\n", None),
    ];
    for (table, task) in tables {
        let directory = TestDirectory::new();
        directory.touch(["in/a.jpg"]);
        directory.write("labels.csv", table);
        let notes = directory.open(Options { task, ..Options::default() }).unwrap().notes;
        assert!(notes[0].starts_with("leaving out column `helmet`"), "{table}: {notes:?}");
    }
}

proptest! {
    #![proptest_config(build_proptest_config(400))]

    #[test]
    fn a_mistyped_table_gives_an_error_or_a_consistent_set(
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(b",;\"\n\t -0x\xFF".to_vec())), 1..5),
    ) {
        let mut table = CLEAN.as_bytes().to_vec();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut table) = *byte);
        if let Ok(data) = open(table) {
            prop_assert!(data.samples.iter().all(|sample| sample.labels.len() == data.columns.len()));
        }
    }

    #[test]
    fn validation_takes_whole_people_whatever_the_order_of_rows(people in prop::collection::vec(0..30u8, 20..60)) {
        let held_out = |people: Vec<u8>| {
            let rows: String = people.iter().map(|person| format!("in/a.jpg,{person},1\n")).collect();
            let mut data = open(format!("image,id,hat\n{rows}")).unwrap();
            data.complete_splits().unwrap();
            let people = |split| BTreeSet::from_iter(data.select_split(split).samples.into_iter().map(|s| s.person));
            assert!(people(Split::Validation).is_disjoint(&people(Split::Train)));
            people(Split::Validation)
        };
        prop_assert_eq!(held_out(people.iter().rev().copied().collect()), held_out(people));
    }
}
