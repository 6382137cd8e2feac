"""Writes tables of model-labelled people into DATA_ROOT/detect, for `rmfa-lite`'s unlabelled crops.

Usage: person_tables.py DATA_ROOT DETR_COMMAND...
"""

import csv
import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from boxes import Box, compute_area, compute_iou

MIN_SCORE = 0.85


@dataclass
class Source:
    pattern: str
    # The longer side at which DETR sees its images.
    side: int
    # The percentage of its images, by a hash of the name, that is not trained on.
    held_out_percent: int
    max_count: int | None = None

    def list_images(self, root: Path) -> Iterator[Path]:
        for path in sorted(root.glob(self.pattern))[: self.max_count]:
            percentile = hashlib.sha256(path.name.encode()).digest()[0] * 100 // 256
            if percentile >= self.held_out_percent:
                yield path


SOURCES = {
    "voc": Source("voc-part/images/*.jpg", 448, 35),
    "cctv": Source("cctv/1/*.png", 448, 0),
    "ccp": Source("ccp/photos/*.jpg", 448, 8),
    "lspet": Source("lspet/images/*.jpg", 384, 5, 4000),
}


def read_cache(cache: Path) -> dict[Path, list[Box]]:
    """Each image's confident people. DETR sometimes reports one person twice."""
    people: dict[Path, list[Box]] = {}
    for line in cache.read_text().splitlines() if cache.exists() else []:
        path, *cells = line.split("\t")
        boxes = people[Path(path)] = []
        rows = sorted((list(map(float, cell.split())) for cell in cells), key=lambda row: -row[4])
        for x0, y0, x1, y1, score in rows:
            box = (x0, y0, x1, y1)
            is_confident = score >= MIN_SCORE and compute_area(box) > 0
            if is_confident and all(compute_iou(box, other) < 0.7 for other in boxes):
                boxes.append(box)
    return people


def run_detr(paths: list[Path], side: int, cache: Path, command: list[str]) -> None:
    """Adds the images that are not in the cache yet, so that an interrupted run loses nothing."""
    cached = read_cache(cache)
    if lines := "".join(f"{path}\n" for path in paths if path not in cached):
        with cache.open("a") as file:
            subprocess.run([*command, str(side)], input=lines, text=True, stdout=file, check=True)


def main() -> None:
    root, detr_command = Path(sys.argv[1]).resolve(), sys.argv[2:]
    directory = root / "detect"
    directory.mkdir(exist_ok=True)
    for name, source in SOURCES.items():
        paths = list(source.list_images(root))
        if not paths:
            sys.exit(f"{root} has no images that match {source.pattern}")
        run_detr(paths, source.side, directory / "detr.tsv", detr_command)
        people = read_cache(directory / "detr.tsv")
        rows = [["image", "split", "x0", "y0", "x1", "y1"]]
        for path in paths:
            cells = [os.path.relpath(path, directory), "train"]
            rows += (cells + [f"{corner:.1f}" for corner in box] for box in people[path])
        with (directory / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        print(f"{name}: {len(paths)} images", file=sys.stderr)


if __name__ == "__main__":
    main()
