"""ONNX Runtime must give Passant's own results from each export. Usage: exports.py PASSANT"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"
IMAGE_PATHS = sorted((DOCS / "pictures").glob("[fp]*.jpg"))


def run_json_command(*arguments: object) -> list[Any]:
    lines = subprocess.check_output(list(map(str, arguments))).splitlines()
    return [json.loads(line) for line in lines]


def predict_people(paths: list[Path], *flags: str) -> list[Any]:
    records = run_json_command(sys.argv[1], "predict", "--precision=f32", *flags, *paths)
    return [record["people"] for record in records]


def run_export(export_path: Path, size: tuple[int, int] | None = None) -> tuple[Any, Any, Any]:
    """The results on the manual's images, their names, and the paths of the resized images.

    `size` is the width and height; by default, those of the export's metadata.
    """
    session = onnxruntime.InferenceSession(export_path)
    card = json.loads(session.get_modelmeta().custom_metadata_map["passant"])
    preprocess = card["preprocess"]
    size = size or (preprocess["width"], preprocess["height"])
    paths = [export_path.with_name(f"{path.stem}.png") for path in IMAGE_PATHS]
    for source, path in zip(IMAGE_PATHS, paths, strict=True):
        Image.open(source).convert("RGB").resize(size).save(path)
    pixels = np.array([Image.open(path) for path in paths]) / 255
    images = ((pixels - preprocess["mean"]) / preprocess["std"]).transpose(0, 3, 1, 2)
    return session.run(None, {"images": images.astype(np.float32)})[0], card["outputs"], paths


def compute_iou(first: Sequence[float], second: Sequence[float]) -> float:
    boxes = np.array([first, second], dtype=float)
    shared = (boxes[:, 2:].min(0) - boxes[:, :2].max(0)).clip(0).prod()
    return float(shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1).sum() - shared))


def check_attribute_export(export_path: Path) -> None:
    actual, names, paths = run_export(export_path)
    people = predict_people(paths, "--crop=person", "--model=rmfa-lite")
    expected = [[person["attributes"][name] for name in names] for [person] in people]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def check_age_export(export_path: Path) -> None:
    actual, names, paths = run_export(export_path)
    people = predict_people(paths, "--crop=face")
    expected = [[person["age"]["years"], person["gender"]["female"]] for [person] in people]
    assert names == ["years", "female"]
    assert (np.abs(actual - expected) < [0.06, 1e-3]).all(), (actual, expected)


def check_detector_export(export_path: Path) -> None:
    """At each size, the best face is the one that `predict` reports."""
    for size in [None, (320, 224), (192, 288)]:
        results, names, paths = run_export(export_path, size)
        assert results.shape[::2] == (len(paths), 10), results.shape
        best_row = results[-1, results[-1, :, names.index("face_score")].argmax()]
        actual = best_row[names.index("face_x0") :]
        expected = predict_people(paths[-1:])[0][0]["face"]
        assert compute_iou(actual, expected) > 0.8, (size, actual, expected)
    assert np.isfinite(run_export(export_path, (32, 2048))[0]).all()


def check_documented_script(detector_path: Path, attribute_path: Path) -> None:
    """The script in docs/export.md finds `predict`'s people, and describes their crops alike."""
    [script] = re.findall(r"```python\n(.*?)```", (DOCS / "export.md").read_text(), re.DOTALL)
    portrait = Image.open(DOCS / "pictures/photo.jpg").convert("RGB")
    photo = Image.new("RGB", (2 * portrait.width, portrait.height))
    photo.paste(portrait)
    photo.paste(portrait.transpose(Image.Transpose.FLIP_LEFT_RIGHT), (portrait.width, 0))
    photo_path, crop_path = detector_path.with_name("two.png"), detector_path.with_name("crop.png")
    photo.save(photo_path)

    actual_people = run_json_command(
        sys.executable, "-c", script, detector_path, attribute_path, photo_path
    )
    actual_people.sort(key=lambda person: person["box"][0])
    [expected_people] = predict_people([photo_path])
    assert len(actual_people) == len(expected_people) == 2, (actual_people, expected_people)
    for actual, expected in zip(actual_people, expected_people, strict=True):
        assert compute_iou(actual["box"], expected["box"]) > 0.8, (actual["box"], expected["box"])
        photo.crop(actual["box"]).save(crop_path)
        [[described]] = predict_people([crop_path], "--crop=person", "--model=rmfa-lite")
        for name, probability in actual["attributes"].items():
            assert abs(probability - described["attributes"][name]) < 0.02, name


def main(directory: Path) -> None:
    paths = [directory / f"{name}-lite.onnx" for name in ["rmfa", "scgnet", "detector"]]
    for path in paths:
        run_json_command(sys.argv[1], "export", "--model", path.stem, "--out", path)
    attribute_path, age_path, detector_path = paths
    check_attribute_export(attribute_path)
    check_age_export(age_path)
    check_detector_export(detector_path)
    check_documented_script(detector_path, attribute_path)
    print("ONNX Runtime agrees on all three built-in models")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(Path(scratch_directory))
