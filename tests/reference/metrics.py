"""Attribute and age metrics from scikit-learn."""

import numpy as np
from sklearn import metrics

import fixtures

FAIRFACE_EDGES = [0, 3, 10, 20, 30, 40, 50, 60, 70]


def attributes(rng: np.random.Generator) -> dict[str, object]:
    truth = rng.random((60, 7)) < np.linspace(0.1, 0.7, 7)
    truth[~truth.any(axis=1), 3] = True
    decided = truth ^ (rng.random(truth.shape) < 0.25)
    decided[0] = False
    columns = zip(truth.T, decided.T, strict=True)
    scores = {"mA": 100 * np.mean([metrics.balanced_accuracy_score(t, d) for t, d in columns])}
    for name, score in [
        ("accuracy", metrics.jaccard_score),
        ("precision", metrics.precision_score),
        ("recall", metrics.recall_score),
        ("sample_f1", metrics.f1_score),
    ]:
        scores[name] = 100 * score(truth, decided, average="samples", zero_division=0)
    scores["f1"] = 2 / (1 / scores["precision"] + 1 / scores["recall"])
    return {"truth": (truth * 1).tolist(), "decided": (decided * 1).tolist(), "scores": scores}


def ages(rng: np.random.Generator) -> dict[str, object]:
    truth = rng.integers(0, 90, 80)
    years = np.abs(truth + rng.normal(0, 6, 80)).round(2)
    years[0] = truth[0] + 5
    is_female, female = rng.integers(0, 2, 80), rng.random(80).round(3)
    bins = [np.digitize(np.floor(x + 0.5), FAIRFACE_EDGES) for x in (truth, years)]
    scores = {
        "mae": metrics.mean_absolute_error(truth, years),
        "cs5": 100 * np.mean(np.abs(truth - years) <= 5),
        "bin_accuracy": 100 * metrics.accuracy_score(*bins),
        "gender_accuracy": 100 * metrics.accuracy_score(is_female, female > 0.5),
    }
    return {"rows": np.stack([truth, years, is_female, female], 1).tolist(), "scores": scores}


def main() -> None:
    rng = np.random.default_rng(0)
    content: dict[str, object] = {"attributes": attributes(rng), "ages": ages(rng)}
    fixtures.write_json("metrics", "sklearn.json", "scikit-learn", content)


if __name__ == "__main__":
    main()
