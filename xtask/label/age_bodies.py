"""Writes DATA_ROOT/ages/voc-bodies.csv: each body with the teacher's estimates for its head.

Usage: age_bodies.py DATA_ROOT PASSANT TEACHER_MODEL
"""

import json
import subprocess
import sys
from pathlib import Path

from age_sources import AgeSample
from age_tables import write_table

MIN_GENDER_PROBABILITY = 0.8


def main() -> None:
    directory, passant, teacher = Path(sys.argv[1]) / "ages", sys.argv[2], sys.argv[3]
    command = [passant, "predict", str(directory / "voc-heads"), "--model", teacher]
    output = subprocess.check_output([*command, "--crop", "face", "--format", "jsonl"])
    rows = []
    for record in map(json.loads, output.splitlines()):
        body_path = directory / "voc-bodies" / Path(record["source"]).name
        age, gender = record["people"][0]["age"], record["people"][0]["gender"]
        is_confident = max(gender["female"], 1 - gender["female"]) > MIN_GENDER_PROBABILITY
        photo_index = int(body_path.stem.split("-")[0])
        split = "val" if photo_index % 16 == 0 else "train"
        if body_path.exists():
            label = gender["label"] if is_confident else ""
            rows.append(AgeSample(body_path, split, str(round(age["years"])), label))
    write_table(directory / "voc-bodies.csv", rows)


if __name__ == "__main__":
    main()
