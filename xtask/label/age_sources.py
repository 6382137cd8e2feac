"""The labelled images that the built-in age model is trained on, with Passant's splits."""

import csv
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

from scipy.io import loadmat

PETA_AGE_BANDS = {
    "personalLess15": "5-15",
    "personalLess30": "16-30",
    "personalLess45": "31-45",
    "personalLess60": "46-60",
    "personalLarger60": "61-79",
}


@dataclass
class AgeSample:
    path: Path
    split: str
    age: str = ""
    gender: str = ""
    person_id: str = ""
    # The mean of APPA-REAL's raters.
    apparent_age: str = ""


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def hold_out_validation(samples: list[AgeSample], fraction: float) -> list[AgeSample]:
    """Selects the same validation samples as `hold_out` in the datasets crate."""

    def hash_sample(sample: AgeSample) -> bytes:
        name = sample.person_id or sample.path.name
        return hashlib.sha256(f"passant validation {name}".encode()).digest()

    training = [sample for sample in samples if sample.split == "train"]
    digests = sorted({hash_sample(sample) for sample in training})
    held_out = set(digests[: int(len(digests) * fraction + 0.5)])
    for sample in training:
        sample.split = "val" if hash_sample(sample) in held_out else "train"
    return samples


def read_fairface(root: Path) -> list[AgeSample]:
    samples = [
        AgeSample(root / "fairface" / row["file"], split, row["age"], row["gender"][0])
        for part, split in (("train", "train"), ("val", "test"))
        for row in read_csv(root / f"fairface/fairface_label_{part}.csv")
    ]
    return hold_out_validation(samples, 0.05)


def read_utkface(root: Path) -> list[AgeSample]:
    test_names = {row["file"] for row in read_csv(root / "utkface/utk_test.csv")}
    samples = []
    for path in sorted(root.glob("utkface/UTKFace/*.jpg")):
        age, gender, *other_fields = path.name.split("_")
        is_test = path.name in test_names or (
            not 21 <= int(age) <= 60 and sum(hashlib.sha256(path.read_bytes()).digest()) % 5 == 0
        )
        gender = {"0": "M", "1": "F"}.get(gender, "") if len(other_fields) == 2 else ""
        samples.append(AgeSample(path, "test" if is_test else "train", age, gender))
    return hold_out_validation(samples, 0.1)


def read_appa_real(root: Path) -> list[AgeSample]:
    directory = next(root.glob("appa-real/**/gt_avg_train.csv")).parent
    return [
        AgeSample(
            directory / part / f"{row['file_name']}_face.jpg",
            split,
            row["real_age"],
            apparent_age=str(round(float(row["apparent_age_avg"]))),
        )
        for part, split in (("train", "train"), ("valid", "val"), ("test", "test"))
        for row in read_csv(directory / f"gt_avg_{part}.csv")
    ]


def read_wiki(root: Path) -> list[AgeSample]:
    """Without children, whose labels are unreliable, and with half of the many young men."""
    table_path = next(root.glob("wiki/**/wiki.mat"))
    table = loadmat(table_path, squeeze_me=True, struct_as_record=False)["wiki"]
    samples = []
    for index, name in enumerate(table.full_path):
        age = int(table.photo_taken[index] + 0.5 - table.dob[index] / 365.2425)
        gender = {0: "F", 1: "M"}.get(table.gender[index], "")
        has_one_face = table.face_score[index] >= 1 and math.isnan(table.second_face_score[index])
        is_skipped = gender == "M" and 19 <= age <= 32 and index % 2 == 1
        if has_one_face and 14 <= age <= 100 and not is_skipped:
            samples.append(AgeSample(root / "wiki/wiki_crop" / name, "train", str(age), gender))
    return hold_out_validation(samples, 0.004)


def read_peta(root: Path) -> list[AgeSample]:
    table_path = next(root.glob("peta/**/PETA.mat"))
    table = loadmat(table_path, squeeze_me=True, struct_as_record=False)["peta"]
    test_numbers = set(table.partion_attribute[0].test.tolist())
    samples = []
    for number, row in enumerate(table.data, 1):
        present = [name for name, label in zip(table.attribute, row[4:], strict=True) if label]
        samples.append(
            AgeSample(
                table_path.parent / f"images/{int(row[0]):05}.png",
                "test" if number in test_numbers else "train",
                next((PETA_AGE_BANDS[name] for name in present if name in PETA_AGE_BANDS), ""),
                "M" if "personalMale" in present else "F",
                str(int(row[1])),
            )
        )
    return hold_out_validation(samples, 0.1)
