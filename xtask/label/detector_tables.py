"""Writes the tables of boxes that the built-in detector needs into DATA_ROOT/detector.

Usage: detector_tables.py DATA_ROOT YUNET_ONNX
Tables that exist are kept, so an interrupted run resumes.
"""

import csv
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from detector_sources import TEST_SETS, TRAINING_SETS, Sample
from face_labels import label_faces
from yunet import YuNet

CORNERS = ["x0", "y0", "x1", "y1"]
HEADER = ["image", "split", "kind", "ignore", *CORNERS, *(f"head_{name}" for name in CORNERS)]
# Images whose difference hashes differ in at most this many of 128 bits are duplicates.
MAX_DUPLICATE_DISTANCE = 10


def compute_difference_hash(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.resize((9, 9), Image.Resampling.BOX).convert("L"))
    bits = [grey[:8, 1:] > grey[:8, :-1], grey[1:, :8] > grey[:-1, :8]]
    return np.packbits(bits).view(np.uint64)


def hash_test_images(paths: Iterable[Path]) -> np.ndarray:
    """Returns `[2, images]`."""
    hashes = []
    for path in paths:
        image = Image.open(path)
        image.draft("RGB", (64, 64))
        hashes.append(compute_difference_hash(image.convert("RGB")))
    return np.array(hashes).T.copy()


def prepare_samples(
    samples: Iterable[Sample], test_hashes: np.ndarray, yunet: YuNet, image_directory: Path
) -> Iterator[Sample]:
    """Drops duplicates of test images, stores resized copies, and labels faces and heads."""
    for sample in samples:
        image = Image.open(sample.path).convert("RGB")
        distances = np.bitwise_count(test_hashes ^ compute_difference_hash(image)[:, None])
        if distances.sum(0).min() <= MAX_DUPLICATE_DISTANCE:
            print(f"{sample.path} is a duplicate of a test image", file=sys.stderr)
            continue
        if sample.size:
            image = image.resize(sample.size, Image.Resampling.BICUBIC)
            image_directory.mkdir(exist_ok=True)
            sample.path = image_directory / sample.path.name
            image.save(sample.path, quality=92)
        if sample.needs_faces:
            sample.labels += label_faces(image, sample.labels, yunet)
        yield sample


def write_table(path: Path, samples: Iterable[Sample]) -> None:
    partial_path = path.with_suffix(".partial")
    with partial_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for sample in samples:
            rows = [
                [label.kind, str(int(label.ignore))]
                + [f"{corner:.1f}" for corner in (*label.box, *(label.head or ()))]
                for label in sample.labels
                if min(label.box[2] - label.box[0], label.box[3] - label.box[1]) > 0.2
            ]
            for row in rows or [[]]:
                cells = [os.path.relpath(sample.path, path.parent), sample.split, *row]
                writer.writerow(cells + [""] * (len(HEADER) - len(cells)))
    partial_path.rename(path)


def main() -> None:
    root, yunet = Path(sys.argv[1]).resolve(), YuNet(Path(sys.argv[2]))
    directory = root / "detector"
    directory.mkdir(exist_ok=True)
    test_paths = [*root.glob("fairface/val/*.jpg"), *root.glob("appa-real/test/*_face.jpg")]
    for name, read_set in TEST_SETS.items():
        samples = list(read_set(root))
        if not samples:
            sys.exit(f"{root} has no images of {name}")
        test_paths += [sample.path for sample in samples]
        write_table(directory / f"{name}.csv", samples)
    test_hashes = hash_test_images(test_paths)
    for name, read_set in TRAINING_SETS.items():
        if not (path := directory / f"{name}.csv").exists():
            write_table(path, prepare_samples(read_set(root), test_hashes, yunet, directory / name))
        print(f"wrote {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
