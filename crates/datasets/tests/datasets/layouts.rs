//! The `.mat` fixtures come from `tests/reference/annotations.py`: image `i` has attribute `j` if
//! bit `j` of `i` is set.

use passant_datasets::{Dataset, Options, Protocol, Split, View};
use proptest::prelude::*;

use crate::{TestDirectory, build_proptest_config, count_splits, format_labels, list_column_names};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}.mat", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn with(protocol: Protocol) -> Options {
    Options { protocol, ..Options::default() }
}

fn incomplete() -> Options {
    Options { allow_missing: true, ..Options::default() }
}

fn peta() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("unpacked/PETA.mat", fixture("peta"));
    directory.touch((1..=20).map(|i| format!("unpacked/images/{i:05}.png")));
    directory
}

#[test]
fn peta_has_its_benchmark_its_five_splits_and_one_with_unseen_people() {
    let directory = peta();
    let data = directory.open(Options::default()).unwrap();
    assert_eq!(list_column_names(&data), ["personalMale", "carryingBackpack", "upperBodyBlue"]);
    assert_eq!(Vec::from_iter(data.columns.iter().map(|c| c.benchmark)), [true, true, false]);
    assert_eq!(format_labels(&data)[4..7], ["0 0 1", "1 0 1", "0 1 1"]);
    assert_eq!(count_splits(&data), [11, 1, 8]);
    assert!(
        directory.open(with(Protocol::Fold2)).unwrap().select_split(Split::Test).samples[0]
            .image
            .ends_with("00001.png")
    );
    // Images 16 to 20 show the people of images 1 to 5.
    assert_eq!(count_splits(&directory.open(with(Protocol::Unseen)).unwrap()), [11, 1, 3]);
    assert!(directory.open(with(Protocol::Coral)).unwrap_err().contains("no `coral` protocol"));
}

#[test]
fn missing_images_are_counted_and_refused_unless_allowed() {
    let directory = peta();
    std::fs::remove_file(directory.path().join("unpacked/images/00020.png")).unwrap();
    assert!(directory.open(Options::default()).unwrap_err().contains("1 of 20 images are missing"));
    let data = directory.open(incomplete()).unwrap();
    assert!(data.select_split(Split::Train).ensure_no_missing_images().is_ok());
    assert_eq!(data.select_split(Split::Test).missing.len(), 1);
}

#[test]
fn petas_archive_is_keyed_by_person_but_by_file_in_cuhk() {
    let directory = TestDirectory::new();
    directory.write("CUHK/archive/Label.txt", "0002.png personalMale\r\n");
    directory.write("GRID/archive/Label.txt", "7 footwearSneakers hairRed\n9 hairLong\n");
    directory.touch(["CUHK/archive/0002.png", "GRID/archive/7_1.jpeg", "GRID/archive/7.bmp"]);
    assert!(directory.open(Options::default()).unwrap_err().contains("18997 of 19000"));
    let data = directory.open(incomplete()).unwrap();
    let found =
        data.labels(&["personalMale", "footwearSneaker", "hairRed"].map(|name| data.column(name)));
    assert_eq!(found, ndarray::array![[1., 0., 0.], [0., 1., 1.], [0., 1., 1.]]);
    assert_eq!(data.columns.iter().filter(|column| column.benchmark).count(), 35);
    assert_eq!(data.samples[1].split, data.samples[2].split);
}

#[test]
fn pa100k_keeps_its_images_in_either_folder() {
    for images in ["data", "release_data/release_data"] {
        let directory = TestDirectory::new();
        directory.write("annotation.mat", fixture("pa100k"));
        directory.touch((1..=20).map(|i| format!("{images}/{i:06}.jpg")));
        let data = directory.open(Options::default()).unwrap();
        assert_eq!(
            (list_column_names(&data), count_splits(&data)),
            (vec!["Female", "Hat", "Skirt&Dress"], [12, 3, 5])
        );
        assert_eq!(format_labels(&data)[13], "1 0 1");
    }
}

#[test]
fn both_versions_of_rap_give_their_benchmark_with_2_as_unknown() {
    for (name, columns, splits) in [("rap1", 51, [13, 2, 5]), ("rap2", 3, [12, 3, 5])] {
        let directory = TestDirectory::new();
        directory.write("RAP_annotation/RAP_annotation.mat", fixture(name));
        directory.touch((0..20).map(|i| format!("RAP_dataset/CAM01-{i}.png")));
        let data = directory.open(Options::default()).unwrap();
        assert_eq!((data.columns.len(), count_splits(&data)), (columns, splits));
        assert!(format_labels(&data)[0].starts_with("0 ? 0"));
        assert_eq!(data.samples[9].labels[data.column("a3").unwrap()], 1.0);
    }
}

#[test]
fn lists_of_paddleclas_and_alm() {
    let directory = TestDirectory::new();
    directory.touch(["images/a b.png", "images/c.png"]);
    directory.write("PETA_train_list.txt", "a b.png 0 1 1\n");
    directory.write("PETA_test_list.txt", "\nc.png 1 0 0 \r\n");
    let data = directory.open(Options::default()).unwrap();
    assert_eq!(
        (format_labels(&data), count_splits(&data)),
        (vec!["0 1 1".into(), "1 0 0".into()], [1, 0, 1])
    );
    directory.write("PETA_test_list.txt", "\nc.png 1 -1 0\n");
    assert!(directory.open(Options::default()).unwrap_err().contains("row 2: a label is `-1`"));

    directory.touch(["val/080001.jpg"]);
    let list = directory.write("mine.txt", format!("val/080001.jpg\t{}1,0,0,1\n", "0,".repeat(22)));
    let data = Dataset::open(list, &Options::default()).unwrap();
    assert_eq!(
        data.labels(&["Female", "Hat", "Back"].map(|name| data.column(name))),
        ndarray::array![[1., 0., 1.]]
    );
}

#[test]
fn utkface_reads_odd_names_and_corals_lists() {
    let directory = TestDirectory::new();
    let files = ["24_0_1_2017 .jpg.chip.jpg", "39_1_2017.jpg.chip.jpg", "55_1_0_2017jpg.chip.jpg"];
    directory.touch(files.map(|name| format!("UTKFace/{name}")));
    directory.touch((0..50).map(|i| format!("UTKFace/9_0_0_{i}.jpg.chip.jpg")));
    assert!(directory.open(Options::default()).unwrap().name().contains("hashed"));
    directory.write("utk_train.csv", format!(",file,age\n1,{},3\n2,{},18\n", files[0], files[1]));
    directory.write("utk_test.csv", format!(",file,age\n7,{},34\n", files[2]));

    let coral = directory.open(with(Protocol::Coral)).unwrap();
    assert_eq!(format_labels(&coral), ["24 24 0", "39 39 ?", "55 55 1"]);
    assert_eq!(format_labels(&coral.select_split(Split::Test)), ["55 55 1"]);
    // Python's hashlib finds that this many of the children's files have a hash divisible by 5.
    assert_eq!(directory.open(Options::default()).unwrap().count(Split::Test), 1 + 5);
}

#[test]
fn fairface_has_bins_and_its_val_is_the_test_split() {
    let directory = TestDirectory::new();
    let header = "file,age,gender,race,service_test\n";
    directory.touch(["train/1.jpg", "val/1.jpg"]);
    directory.write("fairface_label_train.csv", format!("{header}train/1.jpg,3-9,Male,A,True\n"));
    directory.write(
        "fairface_label_val.csv",
        format!("{header}val/1.jpg,more than 70,Female,B,False\n"),
    );
    let data = directory.open(Options::default()).unwrap();
    assert_eq!(format_labels(&data), ["3 9 0", "70 120 1"]);
    assert_eq!(
        data.select_split(data.parse_split("val").unwrap()).samples[0].cohort.as_deref(),
        Some("B")
    );
}

#[test]
fn adience_and_agedb() {
    let directory = TestDirectory::new();
    for (fold, row) in
        ["(25, 32)\tf", "None\tm", "35\tu", "(60, 100)\t", "(0, 2)\tm"].iter().enumerate()
    {
        let table = format!(
            "user_id\toriginal_image\tface_id\tage\tgender\tx\nu@1\ta.jpg\t{fold}\t{row}\t5\n"
        );
        directory.write(&format!("fold_{fold}_data.txt"), table);
        directory.touch([format!("aligned/u@1/landmark_aligned_face.{fold}.a.jpg")]);
    }
    let data = directory.open(with(Protocol::Fold3)).unwrap();
    assert_eq!(format_labels(&data), ["25 32 1", "? ? 0", "35 35 ?", "60 100 ?", "0 2 0"]);
    assert_eq!(format_labels(&data.select_split(Split::Test)), ["35 35 ?"]);

    let directory = TestDirectory::new();
    directory.touch(["AgeDB/1_AnnÉe _31_f.jpg", "AgeDB/2_AnnÉe_40_f.jpg", "AgeDB/3_B_C_7_m.jpg"]);
    let data = directory.open(incomplete()).unwrap();
    assert_eq!(format_labels(&data), ["31 31 1", "40 40 1", "7 7 0"]);
    assert_eq!(data.samples[0].person, data.samples[1].person);
}

#[test]
fn imdb_clean_has_a_table_for_each_split() {
    let directory = TestDirectory::new();
    directory.touch(["data/imdb-clean-1024/01/a.jpg"]);
    for part in ["train", "valid", "test"] {
        let table =
            "filename,age,gender,x_min,y_min,x_max,y_max,head_roll\n01/a.jpg,30,F,5,6,50,60,0.1\n";
        directory.write(&format!("csvs/imdb_{part}_new_1024.csv"), table);
    }
    let data = directory.open(Options::default()).unwrap();
    assert_eq!((count_splits(&data), format_labels(&data)[0].as_str()), ([1, 1, 1], "30 30 1"));
    assert_eq!(data.samples[0].region.unwrap().corners(), [5.0, 6.0, 50.0, 60.0]);
}

#[test]
fn lagenda_gives_faces_bodies_without_faces_and_both() {
    let directory = TestDirectory::new();
    let white = passant_imaging::RgbImage::from_pixel(40, 40, passant_imaging::Rgb([255; 3]));
    directory.write("lag_benchmark/a.jpg", passant_imaging::to_jpeg(&white));
    directory.write(
        "lagenda_annotation.csv",
        "img_name,age,gender,face_x0,face_y0,face_x1,face_y1,person_x0,person_y0,person_x1,person_y1\n\
         lag_benchmark/a.jpg,25;32,M,12,2,18,10,10,4,20,34\n\
         lag_benchmark/a.jpg,8,-1,-1,-1,-1,-1,20,20,30,40\n\
         lag_benchmark/a.jpg,-1,-1,1,1,9,9,-1,-1,-1,-1\n",
    );
    let view = |view| {
        let data = directory.open(Options { view: Some(view), ..Options::default() }).unwrap();
        let look = |crop: &passant_imaging::RgbImage| (crop.dimensions(), crop[(4, 4)][0]);
        (format_labels(&data).join(", "), data.samples[0].load(&Default::default(), look).unwrap())
    };
    assert_eq!(view(View::Face), ("25 32 0".into(), ((6, 8), 255)));
    assert_eq!(view(View::Body), ("25 32 0, 8 8 ?".into(), ((10, 30), 0)));
    assert_eq!(view(View::FaceAndBody), ("25 32 0, 8 8 ?".into(), ((10, 32), 255)));
}

#[test]
fn a_mat_file_that_claims_huge_sizes_is_refused() {
    let mut file = fixture("peta-uncompressed");
    // The struct's two dimensions.
    file[160..168].fill(0x7F);
    let error =
        Dataset::open(TestDirectory::new().write("PETA.mat", file), &incomplete()).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}

proptest! {
    #![proptest_config(build_proptest_config(3000))]

    #[test]
    fn a_damaged_mat_file_gives_an_error_or_a_consistent_set(
        name in prop::sample::select(vec!["peta-uncompressed", "peta-uncompressed", "peta"]),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        cut: Option<prop::sample::Index>,
    ) {
        let (mut file, directory) = (fixture(name), TestDirectory::new());
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut file) = *byte);
        file.truncate(cut.map_or(file.len(), |cut| cut.index(file.len() - 8)));
        if let Ok(data) = Dataset::open(directory.write("PETA.mat", file), &incomplete()) {
            prop_assert!(cut.is_none());
            prop_assert!(data.missing.iter().all(|sample| sample.labels.len() == data.columns.len()));
        }
    }
}
