"""G_i* from PySAL. Weights are binary, since it uses another variance for weighted ones."""

import numpy as np
from esda import G_Local
from libpysal.weights import lat2W

import fixtures


def main() -> None:
    rng = np.random.default_rng(0)
    cases = []
    for rows, columns, rook in [(4, 4, True), (3, 7, False), (1, 6, True)]:
        lattice = lat2W(rows, columns, rook=rook)
        values = rng.uniform(1, 9, rows * columns).round(3)
        weights = lattice.full()[0] + np.eye(rows * columns)
        scores = G_Local(values, lattice, transform="B", star=True, permutations=0).Zs
        cases.append(
            {
                "values": values.tolist(),
                "weights": weights.astype(int).flatten().tolist(),
                "scores": scores.tolist(),
            }
        )
    fixtures.write_json("ops", "gi_star.json", "esda", {"cases": cases})


if __name__ == "__main__":
    main()
