//! APPA-REAL and IMDB-WIKI. `wiki.mat` comes from `tests/reference/annotations.py`.

use passant_datasets::Options;

use crate::{TestDirectory, count_splits, format_labels};

#[test]
fn appa_real_has_its_own_splits_real_ages_and_face_crops() {
    let directory = TestDirectory::new();
    for (part, real_age) in [("train", "4"), ("valid", "18"), ("test", "80")] {
        let header = "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age";
        let table = format!("{header}\n000000.jpg,36,55.5,1.1,{real_age}\n");
        directory.write(&format!("release/gt_avg_{part}.csv"), table);
        directory.touch([format!("release/{part}/000000.jpg_face.jpg")]);
    }
    let data = directory.open(Options::default()).unwrap();
    assert_eq!(format_labels(&data), ["4 4 ?", "18 18 ?", "80 80 ?"]);
    assert_eq!(count_splits(&data), [1, 1, 1]);

    directory.write("release/gt_avg_test.csv", "file_name,real_age\n000000.jpg,old\n");
    assert!(directory.open(Options::default()).unwrap_err().contains("`real_age` is `old`"));
}

fn create_wiki(table_path: &str, image_directory: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write(table_path, include_bytes!("../fixtures/wiki.mat"));
    directory.touch((0..3).map(|i| format!("{image_directory}/0{i}/{i}_1981-05-05_2009.jpg")));
    directory
}

#[test]
fn imdb_wiki_computes_ages_from_dates_and_skips_unusable_rows() {
    for table_path in ["wiki_crop/wiki.mat", "wiki.mat"] {
        let data = create_wiki(table_path, "wiki_crop").open(Options::default()).unwrap();
        assert_eq!(format_labels(&data), ["28 28 0", "27 27 1", "9 9 ?"]);
        assert_eq!(count_splits(&data), [2, 1, 0]);
        assert!(data.notes[0].contains("leaving out 3 images"));
    }
}

#[test]
fn the_whole_photo_release_of_imdb_wiki_is_rejected() {
    let error = create_wiki("wiki/wiki.mat", "wiki").open(Options::default()).unwrap_err();
    assert!(error.contains("wiki_crop.tar"), "{error}");
}
