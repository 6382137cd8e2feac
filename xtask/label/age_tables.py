"""Writes the age model's training data into DATA_ROOT/ages, without copies of held-out images.

Usage: age_tables.py DATA_ROOT YUNET_ONNX
"""

import csv
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

import age_sources
from age_crops import (
    HEAD_MARGIN,
    assume_central_face,
    crop_body,
    crop_face,
    detect_scaled,
    find_central_face,
    is_head_of,
)
from age_sources import AgeSample
from detector_sources import read_voc_box, read_widerface_part
from perceptual_hash import Hash, HashSpace, hash_face, hash_image
from yunet import YuNet

# These limits also drop about 3% of unrelated faces.
MAX_FACE_SIMILARITY = 0.7
MAX_WARPED_FACE_SIMILARITY = 0.76
MAX_BODY_SIMILARITY = 0.75


@dataclass
class Entry:
    """One source image, or one person in it."""

    set_name: str
    split: str
    hash: Hash
    rows: list[AgeSample] = field(default_factory=list)
    # Unlabelled crops, which are deleted if the entry is a duplicate.
    crop_paths: list[Path] = field(default_factory=list)


class CropWriter:
    def __init__(self, root: Path, yunet: YuNet) -> None:
        self.root, self.yunet = root, yunet

    def save_crop(self, crop: Image.Image, directory: str, name: str) -> Path:
        path = self.root / "ages" / directory / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        crop.save(path, quality=95)
        return path

    def hash_crop(self, crop: Image.Image, margin: float) -> Hash:
        face = find_central_face(self.yunet, crop, 64) or assume_central_face(crop, margin)
        return hash_face(crop, face.landmarks)

    def process_tight_faces(self, name: str, samples: list[AgeSample]) -> Iterator[Entry]:
        for sample in samples:
            image = Image.open(sample.path).convert("RGB")
            yield Entry(name, sample.split, self.hash_crop(image, 0), [sample])

    def process_portraits(self, name: str, samples: list[AgeSample]) -> Iterator[Entry]:
        for index, sample in enumerate(samples):
            image = Image.open(sample.path).convert("RGB")
            face = find_central_face(self.yunet, image, 96)
            if name == "wiki" and (face is None or face.score < 0.7):
                continue
            box = (face or assume_central_face(image, 0.33)).box
            head = crop_face(image, box)
            entry = Entry(name, sample.split, self.hash_crop(head, HEAD_MARGIN))
            if sample.split != "test":
                entry.rows = [replace(sample, path=self.save_crop(head, name, str(index)))]
            if sample.split == "train" and sample.apparent_age:
                row = entry.rows[0]
                tight_path = self.save_crop(crop_face(image, box, 0.05), name, f"{index}-tight")
                entry.rows += [
                    row,
                    replace(row, age=row.apparent_age),
                    replace(row, path=tight_path),
                ]
            yield entry

    def process_widerface(self) -> Iterator[Entry]:
        for photo_index, (path, labels) in enumerate(read_widerface_part(self.root, "train")):
            image = Image.open(path).convert("RGB")
            boxes = [label.box for label in labels if not label.ignore]
            boxes = [box for box in boxes if box[3] - box[1] >= 28 and box[2] - box[0] >= 12]
            for index, box in enumerate(boxes[:40]):
                head = crop_face(image, box)
                paths = [self.save_crop(head, "widerface-heads", f"{photo_index}-{index}")]
                yield Entry("heads", "train", self.hash_crop(head, HEAD_MARGIN), crop_paths=paths)

    def process_voc(self) -> Iterator[Entry]:
        """A body has the file name of its head, from which `age_bodies.py` labels it."""
        for photo_index, path in enumerate(sorted(self.root.glob("voc20*/Annotations/*.xml"))):
            objects = ElementTree.parse(path).findall("object")
            people = [read_voc_box(item) for item in objects if item.findtext("name") == "person"]
            if all(box[3] - box[1] < 100 for box in people):
                continue
            image = Image.open(path.parent.parent / f"JPEGImages/{path.stem}.jpg").convert("RGB")
            detected = detect_scaled(self.yunet, image, max(image.size) // 2)
            faces = [f.box for f in detected if f.score >= 0.7 and f.box[3] - f.box[1] >= 26]
            for index, face in enumerate(faces):
                head, name = crop_face(image, face), f"{photo_index}-{index}"
                paths = [self.save_crop(head, "voc-heads", name)]
                bodies = [body for body in people if is_head_of(face, body)]
                is_unique = len(bodies) == 1 and sum(is_head_of(f, bodies[0]) for f in faces) == 1
                if is_unique and (body := crop_body(image, bodies[0], face)):
                    paths.append(self.save_crop(body, "voc-bodies", name))
                yield Entry("heads", "train", self.hash_crop(head, HEAD_MARGIN), crop_paths=paths)


def remove_duplicates(
    entries: list[Entry], max_similarity: float, max_warped_similarity: float = 1
) -> list[Entry]:
    """Keeps test images out of validation and training, and the images that calibrate the age
    intervals out of training."""
    hashes = np.stack([entry.hash for entry in entries])
    space, kept = HashSpace(hashes), []
    is_test = np.array([entry.split == "test" for entry in entries])
    is_calibration = np.array(
        [entry.split == "val" and entry.set_name in ("appa-real", "utkface") for entry in entries]
    )
    for split, is_reference in (("train", is_test | is_calibration), ("val", is_test)):
        indices = [index for index, entry in enumerate(entries) if entry.split == split]
        similarities = space.compute_max_similarities(hashes[indices], hashes[is_reference])
        warped = space.compute_warped_similarities(hashes[indices], hashes[is_test])
        is_distinct = (similarities < max_similarity) & (warped < max_warped_similarity)
        for index, is_kept in zip(indices, is_distinct, strict=True):
            if is_kept:
                kept.append(entries[index])
            else:
                for path in entries[index].crop_paths:
                    path.unlink()
    return kept


def write_table(path: Path, rows: list[AgeSample]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "split", "age", "gender", "id"])
        for row in rows:
            image = os.path.relpath(row.path, path.parent)
            writer.writerow([image, row.split, row.age, row.gender, row.person_id])


def main() -> None:
    root = Path(sys.argv[1])
    writer = CropWriter(root, YuNet(Path(sys.argv[2])))
    faces = [
        *writer.process_tight_faces("fairface", age_sources.read_fairface(root)),
        *writer.process_tight_faces("utkface", age_sources.read_utkface(root)),
        *writer.process_portraits("appa-real", age_sources.read_appa_real(root)),
        *writer.process_portraits("wiki", age_sources.read_wiki(root)),
        *writer.process_widerface(),
        *writer.process_voc(),
    ]
    bodies = [
        Entry("peta", sample.split, hash_image(Image.open(sample.path)), [sample])
        for sample in age_sources.read_peta(root)
    ]
    entries = remove_duplicates(faces, MAX_FACE_SIMILARITY, MAX_WARPED_FACE_SIMILARITY)
    entries += remove_duplicates(bodies, MAX_BODY_SIMILARITY)
    for name in ("fairface", "utkface", "appa-real", "wiki", "peta"):
        rows = [row for entry in entries if entry.set_name == name for row in entry.rows]
        write_table(root / f"ages/{name}.csv", rows)


if __name__ == "__main__":
    main()
