"""COCO's average precision from pycocotools, on generated boxes.

The boxes have integer corners and the scores two decimals, so that IoUs fall exactly on thresholds
and scores tie. There are crowd regions, empty images, and more than 100 detections in one image.
"""

from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import fixtures

SUBJECTS = ["person", "face"]
# Faces are never large, so that one area range has no score.
MAX_SIDES = [160, 60]
METRICS = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]

# Each row is the subject's index, the crowd flag or the score, and x0, y0, x1, y1.
Image = dict[str, list[list[float]]]


def generate_box(rng: np.random.Generator, subject: int) -> list[int]:
    x, y = rng.integers(0, 150, 2).tolist()
    width, height = (4 * rng.integers(2, MAX_SIDES[subject] // 4, 2)).tolist()
    return [x, y, x + width, y + height]


def generate_image(rng: np.random.Generator, box_count: int, false_count: int) -> Image:
    ground_truth: list[list[float]] = []
    detections: list[list[float]] = []
    for index in range(box_count):
        subject, box = index % 2, generate_box(rng, index % 2)
        ground_truth.append([subject, int(rng.random() < 0.15), *box])
        for _ in range(rng.integers(0, 3)):
            jittered = (np.array(box) + rng.integers(-3, 4, 4)).tolist()
            detections.append([subject, round(rng.uniform(0.2, 1), 2), *jittered])
    for _ in range(false_count):
        detections.append([0, round(rng.uniform(0, 0.9), 2), *generate_box(rng, 0)])
    return {"ground_truth": ground_truth, "detections": detections}


def generate_boundary_image() -> Image:
    """One box at each IoU threshold, and one at each edge of an area range."""
    image: Image = {"ground_truth": [], "detections": []}
    sizes = [(20, 100, height) for height in range(50, 100, 5)] + [(32, 32, 32), (96, 96, 96)]
    for index, (width, height, detected_height) in enumerate(sizes):
        x = 100 * index
        image["ground_truth"].append([0, 0, x, 0, x + width, height])
        image["detections"].append([0, 0.8, x, 0, x + width, detected_height])
    return image


def build_coco(images: list[Image], key: str) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images):
        for subject, value, x0, y0, x1, y1 in image[key]:
            annotation = {"id": len(annotations) + 1, "image_id": image_id, "category_id": subject}
            shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
            annotations.append(
                annotation | shape | {"score" if key == "detections" else "iscrowd": value}
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(len(images))],
        "categories": [{"id": subject} for subject in range(len(SUBJECTS))],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def compute_scores(images: list[Image]) -> dict[str, float]:
    scores = {}
    for subject, prefix in enumerate(SUBJECTS):
        evaluation = COCOeval(
            build_coco(images, "ground_truth"), build_coco(images, "detections"), "bbox"
        )
        evaluation.params.catIds = [subject]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        for name, value in zip(METRICS, evaluation.stats, strict=False):
            if value >= 0:
                scores[f"{prefix}_coco_{name}"] = 100 * value
    return scores


def main() -> None:
    rng = np.random.default_rng(0)
    counts = [(0, 0), (0, 2), (24, 130)] + [(10, 3)] * 8
    images = [generate_image(rng, *count) for count in counts] + [generate_boundary_image()]
    content: dict[str, object] = {"images": images, "scores": compute_scores(images)}
    fixtures.write_json("metrics", "pycocotools.json", "pycocotools", content)


if __name__ == "__main__":
    main()
