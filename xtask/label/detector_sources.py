"""The images that the built-in detector is trained and scored on, with their published boxes."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image
from scipy.io import loadmat

from boxes import Box, compute_iou, compute_overlap_fraction, scale_box

UNBOUNDED: Box = (0, 0, 1e6, 1e6)
# COCO boxes about this many people in an image, and covers the others with a crowd region.
COCO_CROWD_COUNT = 12
# Cat, dog, bear and teddy bear, which are the most frequent false detections.
COCO_HARD_NEGATIVES = {15, 16, 21, 77}
VOC_HARD_NEGATIVES = {"cat", "dog"}


@dataclass
class Label:
    kind: str
    box: Box
    ignore: bool = False
    head: Box | None = None


@dataclass
class Sample:
    path: Path
    split: str
    labels: list[Label] = field(default_factory=list)
    # The size at which the image is stored for training, if it differs from the file's.
    size: tuple[int, int] | None = None
    needs_faces: bool = False


def hash_to_percent(path: Path, salt: str = "") -> float:
    digest = hashlib.sha256((salt + path.name).encode()).digest()
    return int.from_bytes(digest[:4]) * 100 / 2**32


def choose_split(path: Path, validation_percent: float) -> str:
    return "val" if hash_to_percent(path) < validation_percent else "train"


def limit_size(path: Path, max_side: int) -> tuple[int, int] | None:
    width, height = Image.open(path).size
    scale = max_side / max(width, height)
    return (round(width * scale), round(height * scale)) if scale < 1 else None


def read_yolo_boxes(path: Path, size: tuple[int, int]) -> list[tuple[int, Box]]:
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    boxes = []
    for category, x, y, width, height in (map(float, row) for row in rows if row):
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        if width > 0 and height > 0:
            boxes.append((int(category), scale_box(box, *size)))
    return boxes


def read_coco(root: Path) -> Iterator[Sample]:
    """train2017 at a shorter side of 256. `train2017.shapes` has each original size."""
    paths = sorted(root.glob("coco-256/train2017/*.jpg"))
    shapes = (root / "coco-256/train2017.shapes").read_text().splitlines()
    for path, shape in zip(paths, shapes, strict=True):
        width, height = map(int, shape.split())
        scale = min(256 / min(width, height), 512 / max(width, height))
        size = (round(width * scale), round(height * scale))
        boxes = read_yolo_boxes(root / f"coco-256/labels/train2017/{path.stem}.txt", size)
        labels = [Label("person", box) for category, box in boxes if category == 0]
        if len(labels) >= COCO_CROWD_COUNT:
            labels.append(Label("person", UNBOUNDED, ignore=True))
        is_hard = any(category in COCO_HARD_NEGATIVES for category, _ in boxes)
        if labels or hash_to_percent(path, "negative") < (55 if is_hard else 10):
            yield Sample(path, choose_split(path, 2), labels, size, needs_faces=True)


def read_voc_box(element: ElementTree.Element) -> Box:
    sides = ("xmin", "ymin", "xmax", "ymax")
    x0, y0, x1, y1 = (float(element.findtext(f"bndbox/{side}", "")) for side in sides)
    return (x0 - 1, y0 - 1, x1, y1)


def read_voc(root: Path) -> Iterator[Sample]:
    """VOC 2007 and 2012. Only the images of `trainval.txt` have every person boxed."""
    for directory in (root / "voc2007", root / "voc2012"):
        for name in (directory / "ImageSets/Main/trainval.txt").read_text().split():
            path = directory / f"JPEGImages/{name}.jpg"
            objects = ElementTree.parse(directory / f"Annotations/{name}.xml").findall("object")
            labels = []
            for person in (item for item in objects if item.findtext("name") == "person"):
                parts = (part for part in person.findall("part") if part.findtext("name") == "head")
                head = next(map(read_voc_box, parts), None)
                is_difficult = person.findtext("difficult") == "1"
                labels.append(Label("person", read_voc_box(person), is_difficult, head))
            is_hard = any(item.findtext("name") in VOC_HARD_NEGATIVES for item in objects)
            split = choose_split(path, 8)
            is_sampled = hash_to_percent(path, "negative") < (30 if is_hard else 8)
            if labels or is_sampled or split == "val":
                yield Sample(path, split, labels, needs_faces=True)


def read_widerperson(root: Path) -> Iterator[Sample]:
    """Its boxes include hidden parts and ours do not, so mostly hidden people are ignored."""
    for path in sorted(root.glob("widerperson/images/train/*.jpg")):
        size = limit_size(path, 576)
        label_path = root / f"widerperson/labels/train/{path.stem}.txt"
        boxes = [box for _, box in read_yolo_boxes(label_path, size or Image.open(path).size)]
        # Ignore regions and crowds have the class of people, and are told apart by their shape.
        people = [box for box in boxes if box[2] - box[0] < 0.75 * (box[3] - box[1])]
        labels = [Label("person", box, ignore=True) for box in boxes if box not in people]
        for box in people:
            nearer = (other for other in people if other[3] > box[3])
            hidden = max((compute_overlap_fraction(box, other) for other in nearer), default=0)
            labels.append(Label("person", box, ignore=hidden > 0.65))
        yield Sample(path, choose_split(path, 3), labels, size, needs_faces=True)


def read_widerface_part(root: Path, part: str) -> Iterator[tuple[Path, list[Label]]]:
    table = loadmat(root / f"widerface/wider_face_split/wider_face_{part}.mat")
    for event_index, event in enumerate(table["event_list"][:, 0]):
        names, faces, flags = (
            table[key][event_index, 0][:, 0]
            for key in ("file_list", "face_bbx_list", "invalid_label_list")
        )
        for name, rows, invalid in zip(names, faces, flags, strict=True):
            path = root / f"widerface/WIDER_{part}/images/{event[0]}/{name[0]}.jpg"
            labels = [
                Label("face", (x, y, x + width, y + height), bool(is_invalid))
                for (x, y, width, height), is_invalid in zip(
                    rows.tolist(), invalid.flat, strict=True
                )
                if width > 0 and height > 0
            ]
            if path.exists():
                yield path, [*labels, Label("person", UNBOUNDED, ignore=True)]


def read_widerface(root: Path) -> Iterator[Sample]:
    for path, labels in read_widerface_part(root, "train"):
        yield Sample(path, choose_split(path, 6), labels)


def read_portraits(root: Path) -> Iterator[Sample]:
    """Images that are filled by one face: FairFace's tight crops and APPA-REAL's loose ones."""
    tight = [root / f"fairface/train/{number}.jpg" for number in range(1, 1001)]
    for path in [*tight, *sorted(root.glob("appa-real/train/*_face.jpg"))[:3000]]:
        labels = [Label("person", UNBOUNDED, ignore=True)]
        yield Sample(path, choose_split(path, 2), labels, limit_size(path, 288), needs_faces=True)


def read_coco_test(root: Path) -> Iterator[Sample]:
    """The val2017 images with people. A box that only their own labels have is a crowd region."""
    for path in sorted(root.glob("coco-val-people/images/*/*.jpg"), key=lambda path: path.name):
        size = Image.open(path).size
        boxes = read_yolo_boxes(root / f"coco-256/labels/val2017/{path.stem}.txt", size)
        people = [box for category, box in boxes if category == 0]
        labels = [Label("person", box) for box in people]
        label_path = root / f"coco-val-people/labels/{path.parent.name}/{path.stem}.txt"
        for _, box in read_yolo_boxes(label_path, size):
            if all(compute_iou(box, person) < 0.95 for person in people):
                labels.append(Label("person", box, ignore=True))
        yield Sample(path, "test", labels)


def read_widerface_test(root: Path) -> Iterator[Sample]:
    return (Sample(path, "test", labels) for path, labels in read_widerface_part(root, "val"))


def read_pennfudan(root: Path) -> Iterator[Sample]:
    for path in sorted(root.glob("pennfudan/PNGImages/*.png")):
        text = (root / f"pennfudan/Annotation/{path.stem}.txt").read_text()
        rows = (map(float, row) for row in re.findall(r"\((\d+), (\d+)\) - \((\d+), (\d+)\)", text))
        labels = [Label("person", (x0 - 1, y0 - 1, x1, y1)) for x0, y0, x1, y1 in rows]
        yield Sample(path, "test", labels)


TEST_SETS = {
    "coco-test": read_coco_test,
    "widerface-test": read_widerface_test,
    "pennfudan": read_pennfudan,
}
TRAINING_SETS = {
    "voc": read_voc,
    "widerface": read_widerface,
    "widerperson": read_widerperson,
    "coco": read_coco,
    "portraits": read_portraits,
}
