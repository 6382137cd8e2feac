//! Tables of boxes.

use passant_datasets::{Dataset, Options, Task};

use crate::{TestDirectory, format_labels};

fn open(name: &str, text: &str) -> Result<Dataset, String> {
    let directory = TestDirectory::new();
    directory.touch(["a.jpg", "b.jpg"]);
    Dataset::open(directory.write(name, text), &Options::default())
        .map_err(|error| error.to_string())
}

#[test]
fn rows_are_grouped_by_image_and_a_table_of_people_ignores_faces() {
    let data =
        open("t.csv", "image,x0,y0,x1,y1\na.jpg,1,2,30,40\nb.jpg,,,,\na.jpg,5,5,9,9\n").unwrap();
    assert_eq!((data.task, format_labels(&data)), (Task::Detect, vec!["1 ?".into(), "0 0".into()]));
    let ground_truth_boxes = data.samples[0].ground_truth_boxes.as_ref().unwrap();
    assert_eq!(
        ground_truth_boxes.iter().map(|b| b.ignore).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert_eq!(
        (ground_truth_boxes[0].corners, data.samples[1].ground_truth_boxes.as_deref()),
        ([1., 2., 30., 40.], Some(&[][..]))
    );
}

#[test]
fn errors_in_boxes_name_their_location() {
    let split = open("t.csv", "image,split,x0,y0,x1,y1\na.jpg,train,1,2,3,4\na.jpg,test,1,2,3,4\n");
    assert!(split.unwrap_err().contains("row 3: an earlier row has this image in another split"));
    let coco = r#"{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 2, "bbox": [1, 2, 3, 4]}]}"#;
    assert!(open("t.json", coco).unwrap_err().contains("annotation 1: no image has the id 2"));
    assert!(open("t.json", "[]").unwrap_err().contains("not COCO JSON"));
}

#[test]
fn a_table_that_is_only_named_like_a_known_set_is_the_users_own() {
    for name in ["imdb_posters.csv", "lagenda_mine.csv"] {
        assert_eq!(
            format_labels(&open(name, "image,hat\na.jpg,yes\nb.jpg,no\n").unwrap()),
            ["1", "0"]
        );
    }
}

#[test]
fn unlabelled_crops_are_the_clear_boxes_of_the_training_part() {
    let directory = TestDirectory::new();
    directory.touch(["a.jpg", "b.jpg"]);
    let table = directory.write(
        "t.csv",
        "image,split,kind,x0,y0,x1,y1,ignore\n\
         a.jpg,train,person,1,0,50,100,0\na.jpg,train,face,2,0,80,80,0\n\
         a.jpg,train,person,3,0,50,100,1\na.jpg,train,person,4,0,20,50,0\n\
         a.jpg,train,person,5,0,200,100,0\nb.jpg,test,person,6,0,50,100,0\n",
    );
    for (task, left) in [(Task::Par, 1.0), (Task::AgeGender, 2.0)] {
        let data = Dataset::unlabelled(&table, task, &Options::default()).unwrap();
        let lefts: Vec<_> = data.samples.iter().map(|s| s.region.unwrap().corners()[0]).collect();
        assert_eq!((lefts, format_labels(&data)), (vec![left], vec![String::new()]));
    }
}
