"""MOTA, IDF1 and HOTA from TrackEval, for generated sequences with every kind of error."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import trackeval

import fixtures

Rows = list[list[float]]

SEQUENCE_LENGTH = 24
# For each ground-truth track: MOTChallenge's flag and class, and the index of the `BoxRole`.
TRACK_KINDS = [(1, 1, 0)] * 5 + [(0, 7, 1), (0, 12, 1), (0, 3, 2), (0, 1, 2)]


def generate_sequence(rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Crossing tracks, and predictions with jitter, gaps, duplicates and ID changes."""
    ground_truth: Rows = []
    predictions: Rows = []
    for index, kind in enumerate(TRACK_KINDS):
        start = rng.uniform([0, 0, 25, 70], [120, 30, 40, 100])
        velocity = np.array([rng.uniform(-4, 4), rng.uniform(-1, 1), 0, 0])
        predicted_id = 100 * (index + 1)
        for frame in range(rng.integers(1, 9), rng.integers(16, SEQUENCE_LENGTH + 2)):
            box = start + frame * velocity
            if frame != 15:
                ground_truth.append([frame, index + 1, *box.round(1).tolist(), *kind])
            predicted_id += int(rng.random() < 0.08)
            for offset, probability in [(0, 0.85), (50, 0.1)]:
                if frame != 10 and rng.random() < probability:
                    noisy = (box + rng.normal(0, 4, 4)).round(1).tolist()
                    predictions.append([frame, predicted_id + offset, *noisy])
    return ground_truth, predictions


def run_trackeval(sequences: list[tuple[Rows, Rows]], directory: Path) -> list[dict[str, float]]:
    """The scores of each sequence, then the combined scores."""
    names = [str(index) for index in range(len(sequences))]
    (directory / "passant/data").mkdir(parents=True)
    for name, (ground_truth, predictions) in zip(names, sequences, strict=True):
        (directory / name / "gt").mkdir(parents=True)
        np.savetxt(directory / name / "gt/gt.txt", ground_truth, "%g", ",")
        rows = [[*row, 1, -1, -1, -1] for row in predictions]
        np.savetxt(directory / f"passant/data/{name}.txt", rows, "%g", ",")
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": str(directory),
            "TRACKERS_FOLDER": str(directory),
            "TRACKERS_TO_EVAL": ["passant"],
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": dict.fromkeys(names, SEQUENCE_LENGTH),
        }
    )
    results: dict[str, dict[str, Any]] = {name: {} for name in [*names, "combined"]}
    for metric_name in ["CLEAR", "Identity", "HOTA"]:
        metric, by_sequence = getattr(trackeval.metrics, metric_name)(), {}
        for name in names:
            raw_data = dataset.get_raw_seq_data("passant", name)
            data = dataset.get_preprocessed_seq_data(raw_data, "pedestrian")
            by_sequence[name] = metric.eval_sequence(data)
            results[name] |= by_sequence[name]
        results["combined"] |= metric.combine_sequences(by_sequence)
    fields = {field.lower(): field for field in ["MOTA", "IDF1", "HOTA", "DetA", "AssA"]}
    fields |= {"recall": "CLR_Re", "precision": "CLR_Pr"}
    return [
        {key: 100 * float(np.mean(result[field])) for key, field in fields.items()}
        | {"id_switches": int(result["IDSW"])}
        for result in results.values()
    ]


def main() -> None:
    rng = np.random.default_rng(0)
    sequences = [generate_sequence(rng) for _ in range(2)]
    with tempfile.TemporaryDirectory() as directory:
        *scores, combined = run_trackeval(sequences, Path(directory))
    entries = [
        {
            "length": SEQUENCE_LENGTH,
            "ground_truth": [[*row[:6], row[8]] for row in ground_truth],
            "predictions": predictions,
            "scores": sequence_scores,
        }
        for (ground_truth, predictions), sequence_scores in zip(sequences, scores, strict=True)
    ]
    content: dict[str, object] = {"sequences": entries, "combined": combined}
    fixtures.write_json("metrics", "trackeval.json", "trackeval", content)


if __name__ == "__main__":
    main()
