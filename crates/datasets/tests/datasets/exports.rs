//! The exports of labelling tools, in the layouts in which they are downloaded.

use passant_datasets::{Dataset, Options, Split, Task};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{TestDirectory, build_proptest_config, count_splits};

/// The size of every image, and the one person in each.
const SIZE: [u32; 2] = [200, 100];
const PERSON: [f32; 4] = [20.0, 10.0, 60.0, 90.0];
const YOLO: &str = "0 0.2 0.5 0.2 0.8\n";
const VOC_OBJECT: &str = "<object><name>person</name>\
    <bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>90</ymax></bndbox></object>";
const CVAT_XML: &str = r#"<annotations><image name="a.jpg" width="200" height="100">
    <box label="person" xtl="20.00" ytl="10.00" xbr="60.00" ybr="90.00"/></image></annotations>"#;
const XMIN_CSV: &str = "filename,width,height,class,xmin,ymin,xmax,ymax\n\
    a.jpg,200,100,person,20,10,60,90\na.jpg,200,100,cart,1,1,9,9\n";
const LABEL_STUDIO_CSV: &str = "annotation_id,annotator,id,image,label,lead_time\n\
    1,1,1,/data/local-files/?d=my%20set/a.jpg,\"[{\"\"x\"\": 10, \"\"y\"\": 10, \"\"width\"\": 20, \
    \"\"height\"\": 80, \"\"rotation\"\": 0, \"\"rectanglelabels\"\": [\"\"Person\"\"]}]\",2.5\n";

fn build_coco(file_name: &str) -> Value {
    json!({
        "images": [{"id": 7, "file_name": file_name, "width": 200, "height": 100}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": [20, 10, 40, 80], "iscrowd": 0}],
        "categories": [{"id": 1, "name": "person", "supercategory": "person"}],
    })
}

fn format_voc(contents: &str) -> String {
    format!("<annotation>\n<filename>a.jpg</filename>\n{contents}\n</annotation>")
}

/// Writes the annotation `files`, and an image for each of `images`.
fn create_export(files: &[(&str, &str)], images: &[&str]) -> TestDirectory {
    let directory = TestDirectory::new();
    files.iter().for_each(|(name, text)| drop(directory.write(name, text)));
    images.iter().for_each(|name| drop(directory.write_image(name, SIZE)));
    directory
}

fn open_file(name: &str, text: &str) -> Result<Dataset, String> {
    create_export(&[(name, text)], &["a.jpg"]).open_path(name, Options::default())
}

fn open_coco(coco: &Value) -> Result<Dataset, String> {
    open_file("a.json", &coco.to_string())
}

/// The boxes of all samples that are not ignored, rounded to 0.01 pixels.
fn list_corners(data: &Dataset) -> Vec<[f32; 4]> {
    let boxes = data.samples.iter().flat_map(|sample| sample.ground_truth_boxes.iter().flatten());
    boxes.filter(|b| !b.ignore).map(|b| b.corners.map(|c| (c * 100.0).round() / 100.0)).collect()
}

#[test]
fn every_layout_gives_the_same_box_from_its_file_and_its_directory() {
    let coco = build_coco("a.jpg").to_string();
    let uploaded = build_coco("../../label-studio/media/upload/1/ab12cd34-a.jpg").to_string();
    let voc = format_voc(VOC_OBJECT);
    let layouts: [(&str, &str, &str); _] = [
        ("annotations/instances_val2017.json", &coco, "val2017/a.jpg"),
        ("annotations/instances_default.json", &coco, "images/default/a.jpg"),
        ("annotations/instances_default.json", &coco, "images/a.jpg"),
        ("train/_annotations.coco.json", &coco, "train/a.jpg"),
        ("result.json", &uploaded, "images/ab12cd34-a.jpg"),
        ("result.json", &uploaded, "a.jpg"),
        ("labels/a.txt", YOLO, "images/a.jpg"),
        ("labels/train/a.txt", YOLO, "images/train/a.png"),
        ("valid/labels/a.txt", YOLO, "valid/images/a.JPG"),
        ("obj_train_data/1_0_2_3.txt", YOLO, "obj_train_data/1_0_2_3.jpg"),
        ("labels/train_1.txt", YOLO, "images/train_1.jpg"),
        ("a.xml", &voc, "a.jpg"),
        ("Annotations/a.xml", &voc, "JPEGImages/a.jpg"),
        ("Annotations/renamed.xml", &voc, "JPEGImages/renamed.jpg"),
        ("Annotations/labels_of_a.xml", &voc, "JPEGImages/a.jpg"),
        ("annotations.xml", CVAT_XML, "images/a.jpg"),
        ("_annotations.csv", XMIN_CSV, "a.jpg"),
        ("project-1-at-2026.csv", LABEL_STUDIO_CSV, "my set/a.jpg"),
    ];
    for (file, text, image) in layouts {
        let directory = create_export(&[(file, text)], &[image]);
        let elsewhere = create_export(&[], &[image]);
        let images = elsewhere.path().join(image).parent().map(Into::into);
        let with_images = Options { images, ..Options::default() };
        for (name, options, root) in [
            (file, Options::default(), &directory),
            ("", Options::default(), &directory),
            ("", with_images, &elsewhere),
        ] {
            let data = directory.open_path(name, options).unwrap_or_else(|e| panic!("{file}: {e}"));
            assert_eq!((data.task, list_corners(&data)), (Task::Detect, vec![PERSON]), "{file}");
            assert_eq!(
                (&data.samples[0].image, data.samples[0].split),
                (&root.path().join(image), None)
            );
        }
    }
}

#[test]
fn subsets_become_splits() {
    let (coco, voc) = (build_coco("a.jpg").to_string(), format_voc(VOC_OBJECT));
    let captions = r#"{"images": [], "annotations": [{"image_id": 7, "caption": "a"}]}"#;
    let official = create_export(
        &[
            ("annotations/instances_train2017.json", &coco),
            ("annotations/instances_val2017.json", &coco),
            ("annotations/person_keypoints_val2017.json", &coco),
            ("annotations/captions_val2017.json", captions),
        ],
        &["train2017/a.jpg", "val2017/a.jpg"],
    );
    let roboflow = create_export(
        &[("train/_annotations.csv", XMIN_CSV), ("valid/_annotations.csv", XMIN_CSV)],
        &["train/a.jpg", "valid/a.jpg"],
    );
    let pascal = create_export(
        &[
            ("Annotations/a.xml", &voc),
            ("Annotations/b.xml", &voc),
            ("Annotations/unlisted.xml", &voc),
            ("ImageSets/Main/trainval.txt", "a\nb\n"),
            ("ImageSets/Main/val.txt", "b\n"),
        ],
        &["JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/unlisted.jpg"],
    );
    let cvat = create_export(
        &[
            ("obj_Train_data/a.txt", YOLO),
            ("obj_Validation_data/a.txt", YOLO),
            ("Train.txt", "data/a.jpg"),
        ],
        &["obj_Train_data/a.jpg", "obj_Validation_data/a.jpg"],
    );
    for directory in [official, roboflow, pascal, cvat] {
        let data = directory.open(Options::default()).unwrap();
        assert_eq!((count_splits(&data), list_corners(&data)), ([1, 1, 0], vec![PERSON; 2]));
    }
}

#[test]
fn a_missing_image_is_not_replaced_by_one_of_another_subset() {
    let coco = build_coco("a.jpg").to_string();
    let files =
        [("annotations/instances_train.json", &*coco), ("annotations/instances_val.json", &coco)];
    let options = Options { allow_missing: true, ..Options::default() };
    let data = create_export(&files, &["val/a.jpg"]).open(options).unwrap();
    assert_eq!(
        (data.samples[0].split, data.missing[0].split),
        (Some(Split::Validation), Some(Split::Train))
    );

    let table = "image,x0,y0,x1,y1\n/old/cam1/a.jpg,1,1,9,9\n/old/cam2/a.jpg,1,1,9,9\n";
    assert!(open_file("t.csv", table).unwrap_err().contains("would both be"));
    let error =
        create_export(&[("a.json", &coco), ("b.json", &coco)], &["a.jpg"]).open(Options::default());
    assert!(error.unwrap_err().contains("twice: name one annotation file"));
}

#[test]
fn coco_categories_inherit_from_their_parent_unless_that_is_ambiguous() {
    let open = |parent_of_parent: &str, children: &[&str]| {
        let mut coco = build_coco("a.jpg");
        let mut categories =
            vec![json!({"id": 0, "name": "person", "supercategory": parent_of_parent})];
        let mut annotations = Vec::new();
        for (id, name) in (1..).zip(children) {
            categories.push(json!({"id": id, "name": name, "supercategory": "person"}));
            annotations.push(json!({"image_id": 7, "category_id": id, "bbox": [20, 10, 40, 80]}));
        }
        (coco["categories"], coco["annotations"]) = (categories.into(), annotations.into());
        open_coco(&coco).map(|data| list_corners(&data).len())
    };
    assert_eq!(open("", &["shopper", "guard"]), Ok(2));
    // Roboflow's parent has the supercategory `none`, and contains every class.
    assert_eq!([open("none", &["worker"]), open("none", &["shopper"])], [Ok(1), Ok(1)]);
    assert_eq!(open("none", &["helmet", "worker"]), Ok(1));
    assert!(open("none", &["helmet", "vest"]).unwrap_err().contains("rename those to `person`"));

    let mut coco = build_coco("a.jpg");
    coco["categories"] = json!([{"id": 0, "name": "person"}, {"id": 1, "name": "shopper"}]);
    assert!(open_coco(&coco).unwrap_err().contains("the categories are `shopper`"));
}

#[test]
fn boxes_are_scaled_to_a_resized_image_and_refused_for_another_shape() {
    let open = |[width, height]: [u32; 2], bbox: [u32; 4]| {
        let mut coco = build_coco("a.jpg");
        (coco["images"][0]["width"], coco["images"][0]["height"]) = (width.into(), height.into());
        coco["annotations"][0]["bbox"] = json!(bbox);
        open_coco(&coco).map(|data| list_corners(&data))
    };
    assert_eq!(open([100, 50], [10, 5, 20, 40]), Ok(vec![PERSON]));
    assert_eq!(open([0, 0], [20, 10, 40, 80]), Ok(vec![PERSON]));
    let error = open([100, 200], [10, 5, 20, 40]).unwrap_err();
    assert!(
        error.contains("100 x 200 pixels, but the image has 200 x 100: it was rotated"),
        "{error}"
    );
    assert!(open([200, 120], [10, 5, 20, 40]).unwrap_err().contains("cropped or stretched"));

    let box_size = "filename,width,height,xmin,ymin,xmax,ymax\na.jpg,40,80,20,10,60,90\n";
    assert_eq!(list_corners(&open_file("t.csv", box_size).unwrap()), [PERSON]);
}

#[test]
fn coco_accepts_loose_number_types_and_skips_empty_boxes() {
    let mut coco = build_coco("a.jpg");
    coco["images"][0]["width"] = "200".into();
    coco["annotations"] = json!([
        {"image_id": "7", "category_id": 1.0, "bbox": ["20", "10.0", 40, 80], "iscrowd": "0"},
        {"image_id": 7, "category_id": 1, "bbox": [0, 0, 50, 50], "iscrowd": 1.0},
        {"image_id": 7, "category_id": 1, "bbox": [0, 0, 60, 60], "iscrowd": true},
        {"image_id": 7, "category_id": 1, "bbox": [5, 5, 9, 0], "attributes": {"occluded": false, "vest": true}},
    ]);
    let data = open_coco(&coco).unwrap();
    let boxes = data.samples[0].ground_truth_boxes.as_ref().unwrap();
    assert_eq!((list_corners(&data), boxes[1].ignore, boxes[2].ignore), (vec![PERSON], true, true));
    assert!(data.notes[0].contains("box attributes `vest`:"), "{:?}", data.notes);
    assert!(data.notes[1].contains("1 boxes with zero width or height"), "{:?}", data.notes);
}

#[test]
fn voc_reads_difficult_and_head_parts_and_no_nested_object() {
    let head = "<part><name>head</name><bndbox><xmin>31</xmin><ymin>11</ymin><xmax>50</xmax><ymax>30</ymax></bndbox></part>";
    let face = head.replace("head", "face");
    let with_parts = VOC_OBJECT.replace("<bndbox>", &format!("{face}{head}{VOC_OBJECT}<bndbox>"));
    let difficult = VOC_OBJECT.replace("<bndbox>", "<difficult>1</difficult><bndbox>");
    let data = open_file("a.xml", &format_voc(&(with_parts + &difficult))).unwrap();
    let boxes = data.samples[0].ground_truth_boxes.iter().flatten();
    let people = boxes.filter(|b| b.subject.name() == "person");
    assert_eq!(
        Vec::from_iter(people.map(|b| (b.corners, b.ignore, b.head))),
        [(PERSON, false, Some([30.0, 10.0, 50.0, 30.0])), (PERSON, true, None)]
    );
    assert_eq!(list_corners(&data), [PERSON]);
}

#[test]
fn yolo_classes_come_from_any_names_file() {
    let labels = "0 0.5 0.5 0.1 0.1\n1 0.2 0.5 0.2 0.8\n";
    let open = |names: (&str, &str), path| {
        let directory =
            create_export(&[("train/labels/a.txt", labels), names], &["train/images/a.jpg"]);
        directory.open_path(path, Options::default()).map(|data| list_corners(&data))
    };
    for names in [
        ("data.yaml", "names: ['helmet', 'Person']"),
        ("mine.yml", "path: ../absent\nnames:\n  1: person # comment\n  0: helmet\n"),
        ("obj.names", "helmet\r\nperson\r\n"),
        ("train/labels/classes.txt", "helmet\nperson\n"),
    ] {
        assert_eq!(open(names, ""), Ok(vec![PERSON]), "{names:?}");
    }
    assert_eq!(open(("data.yaml", "names: [helmet, person]"), "data.yaml"), Ok(vec![PERSON]));
    assert!(open(("README.txt", "Labels"), "").unwrap_err().contains("put a classes.txt"));
    assert!(open(("classes.txt", "person"), "").unwrap_err().contains("a.txt, row 2: "));
}

#[test]
fn yolo_reads_polygons_keypoints_and_images_without_labels() {
    for line in
        ["0 0.1 0.1 0.3 0.1 0.2 0.9", "0 0.2 0.5 0.2 0.8 0.97", "0.0\t0,2 0,5 0,2 0,8 \r\n\r\n"]
    {
        assert_eq!(list_corners(&open_file("a.txt", line).unwrap()), [PERSON], "{line}");
    }
    let files = [
        ("labels/a.txt", "0 0.2 0.5 0.2 0.8 0.9 0.9"),
        ("labels/b.txt", ""),
        ("data.yaml", "kpt_shape: [1, 2]\nnames: [person]"),
    ];
    let directory = create_export(&files, &["images/a.jpg", "images/b.jpg", "images/c.jpg"]);
    let data = directory.open(Options::default()).unwrap();
    assert_eq!((data.samples.len(), list_corners(&data)), (3, vec![PERSON]));
    assert_eq!(data.notes, ["1 images have no label file, and are read as showing nobody"]);
}

#[test]
fn rotated_rectangles_give_their_bounding_box() {
    let cvat = CVAT_XML.replace("/></image>", r#" rotation="90"/></image>"#);
    assert_eq!(list_corners(&open_file("t.xml", &cvat).unwrap()), [[0.0, 30.0, 80.0, 70.0]]);
    let rotation = r#"""rotation"": 90, ""original_width"": 200, ""original_height"": 100"#;
    let label_studio = LABEL_STUDIO_CSV.replace(r#"""rotation"": 0"#, rotation);
    assert_eq!(
        list_corners(&open_file("t.csv", &label_studio).unwrap()),
        [[-60.0, 10.0, 20.0, 50.0]]
    );
}

#[test]
fn a_table_of_boxes_may_have_remarks_and_retyped_categories() {
    let table = "File Name,class,X Min,Y Min,X Max,Y Max,notes\n\
        a.jpg,Person.,20,10,60,90,checked\na.jpg,cart,1,1,9,9,blurred\n";
    let data = open_file("t.csv", table).unwrap();
    assert_eq!((data.task, list_corners(&data)), (Task::Detect, vec![PERSON]));
    assert!(data.notes[0].starts_with("leaving out column `notes`"));
}

#[test]
fn errors_name_the_file_and_row() {
    let cases = [
        ("a.txt", format!("{YOLO}0 40 50 40 80"), "a.txt, row 2: the box is not in fractions"),
        ("a.txt", format!("{YOLO}\n0 0.2 0.5"), "a.txt, row 3: expected class, x, y"),
        ("a.xml", format_voc(&VOC_OBJECT.replace("60", "x")), "a.xml, row 3: `xmax` is `x`"),
        ("a.xml", format_voc(&VOC_OBJECT.replace("60", "5")), "a.xml, row 3: the box"),
        ("a.xml", format_voc(&VOC_OBJECT.replace("person", "dog")), "the categories are `dog`"),
        ("a.xml", "<annotation>".into(), "a.xml: it is not valid XML"),
    ];
    for (name, text, expected) in cases {
        let error = open_file(name, &text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

fn list_clean_files() -> [(&'static str, String); 6] {
    [
        ("a.json", format!("{:#}", build_coco("a.jpg"))),
        ("a.txt", YOLO.into()),
        ("a.xml", format_voc(VOC_OBJECT)),
        ("cvat.xml", CVAT_XML.into()),
        ("a.csv", XMIN_CSV.into()),
        ("studio.csv", LABEL_STUDIO_CSV.into()),
    ]
}

#[test]
fn saving_on_windows_does_not_change_the_result() {
    for (name, text) in list_clean_files() {
        let windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), utf16] {
            let directory = create_export(&[], &["a.jpg"]);
            directory.write(name, bytes);
            assert_eq!(
                list_corners(&directory.open_path(name, Options::default()).unwrap()),
                [PERSON]
            );
        }
    }
}

proptest! {
    #![proptest_config(build_proptest_config(300))]

    #[test]
    fn a_corrupted_export_gives_an_error_or_valid_boxes(
        (name, text) in prop::sample::select(list_clean_files().to_vec()),
        index in any::<prop::sample::Index>(),
        byte in prop::sample::select(b",.\"\n -09e<[".to_vec()),
    ) {
        let mut bytes = text.into_bytes();
        *index.get_mut(&mut bytes) = byte;
        if let Ok(data) = open_file(name, str::from_utf8(&bytes).unwrap()) {
            for [x0, y0, x1, y1] in list_corners(&data) {
                prop_assert!(x0 <= x1 && y0 <= y1 && (x1 - x0 + y1 - y0).is_finite());
            }
        }
    }
}
