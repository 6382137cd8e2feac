"""Tiny MATLAB annotation files in the layouts of PETA, PA-100K, RAP and IMDB-WIKI.

Image `i` has attribute `j` if bit `j` of `i` is set, both counted from 0.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.io import savemat

import fixtures

COUNT = 20


def cells(items: list[object]) -> NDArray[np.object_]:
    """A MATLAB cell array with one column."""
    array = np.empty((len(items), 1), object)
    for index, item in enumerate(items):
        array[index, 0] = item
    return array


def bits(columns: int) -> NDArray[np.int64]:
    return (np.arange(COUNT)[:, None] >> np.minimum(np.arange(columns), 30)) & 1


def folds(sizes: dict[str, int]) -> NDArray[np.object_]:
    """Five splits: fold `k` deals the images out in order, starting at image `k`."""
    ends = np.cumsum(list(sizes.values()))[:-1]
    parts = (np.split(np.roll(np.arange(1.0, COUNT + 1), -k), ends) for k in range(5))
    return cells([dict(zip(sizes, part, strict=True)) for part in parts])


def peta() -> dict[str, object]:
    images = np.arange(1, COUNT + 1)
    people = (images - 1) % 15 + 1
    leading = np.stack([images, people, np.ones(COUNT), people], 1)
    return {
        "peta": {
            "data": np.hstack([leading, bits(3)]),
            "attribute": cells(["personalMale", "carryingBackpack", "upperBodyBlue"]),
            "selected_attribute": np.array([5, 6], np.uint8),
            "partion_attribute": folds({"train": 10, "val": 2, "test": 8}),
        }
    }


def pa100k() -> dict[str, object]:
    content: dict[str, object] = {"attributes": cells(["Female", "Hat", "Skirt&Dress"])}
    for part, rows in [("train", range(12)), ("val", range(12, 15)), ("test", range(15, COUNT))]:
        content[f"{part}_images_name"] = cells([f"{row + 1:06}.jpg" for row in rows])
        content[f"{part}_label"] = bits(3)[list(rows)].astype(np.uint8)
    return content


def rap(version: int) -> dict[str, object]:
    files = cells([f"CAM01-{row}.png" for row in range(COUNT)])
    names = cells([f"a{column}" for column in range(92)])
    labels = bits(92).astype(np.int32)
    labels[0, 1] = 2
    if version == 1:
        return {
            "RAP_annotation": {
                "imagesname": files,
                "label": labels,
                "attribute_eng": names,
                "attribute_chinese": cells(["\u5973\u6027"] * 92),
                "partion": folds({"train_index": 15, "test_index": 5}),
            }
        }
    return {
        "RAP_annotation": {
            "name": files,
            "data": labels,
            "attribute": names,
            "selected_attribute": np.array([1.0, 2.0, 4.0]),
            "partition_attribute": folds({"train_index": 12, "val_index": 3, "test_index": 5}),
        }
    }


def build_wiki() -> dict[str, object]:
    """Three usable rows, then one without a face, one with two, and one taken before the birth."""
    names = [f"0{index}/{index}_1981-05-05_2009.jpg" for index in range(6)]
    # MATLAB's day numbers of 5 May and 5 October 1981.
    may, october = 723671.0, 723824.0
    return {
        "wiki": {
            "full_path": cells([*names]).T,
            "dob": np.array([may, october, may, may, may, may]),
            "photo_taken": np.array([2009, 2009, 1990, 2009, 2009, 1970], np.uint16),
            "gender": np.array([1, 0, np.nan, 1, 1, 1]),
            "face_score": np.array([4.3, 1.5, 2, -np.inf, 3, 3]),
            "second_face_score": np.array([np.nan, np.nan, np.nan, np.nan, 2, np.nan]),
        }
    }


def main() -> None:
    folder = fixtures.folder("datasets")
    for name, content in [
        ("peta", peta()),
        ("pa100k", pa100k()),
        ("rap1", rap(1)),
        ("rap2", rap(2)),
        ("wiki", build_wiki()),
    ]:
        savemat(folder / f"{name}.mat", content, do_compression=True)
    # Damage to a compressed file is caught by its checksum, and would never reach the parser.
    savemat(folder / "peta-uncompressed.mat", peta())


if __name__ == "__main__":
    main()
