"""Finds resized, recompressed, recropped and flipped copies of an image.

A hash is the low-frequency block of a thumbnail's DCT. Aligned faces are too alike for the usual
one bit per coefficient, so the coefficients are whitened and compared by cosine similarity.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn, idctn

Hash = NDArray[np.float32]

HASH_SIDE = 12
WARP_COUNT = 400
CANDIDATE_COUNT = 300
# The eyes, nose and mouth corners in an aligned face of 64 x 64 pixels, as x + iy.
LANDMARK_TEMPLATE = np.array([18.4 + 18.4j, 45.6 + 18.4j, 32 + 33.7j, 21 + 47.3j, 43 + 47.3j])


def hash_image(image: Image.Image) -> Hash:
    thumbnail = image.convert("L").resize((32, 32), Image.Resampling.BOX)
    coefficients = dctn(np.asarray(thumbnail, np.float32), norm="ortho")[:HASH_SIDE, :HASH_SIDE]
    coefficients[0, 0] = 0
    return coefficients / (np.linalg.norm(coefficients) + 1e-6)


def hash_face(image: Image.Image, landmarks: list[complex]) -> Hash:
    """The hash of the face after a least-squares similarity alignment of its `landmarks`."""
    template = LANDMARK_TEMPLATE - LANDMARK_TEMPLATE.mean()
    factor = np.vdot(template, landmarks) / np.vdot(template, template)
    offset = np.mean(landmarks) - factor * LANDMARK_TEMPLATE.mean()
    return hash_image(warp_image(image, factor, offset, 64))


def warp_image(image: Image.Image, factor: complex, offset: complex, side: int) -> Image.Image:
    """A square whose point z is the point `factor` * z + `offset` of `image`."""
    matrix = (factor.real, -factor.imag, offset.real, factor.imag, factor.real, offset.imag)
    return image.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)


class HashSpace:
    """A whitening transform, fitted to a collection of hashes."""

    def __init__(self, hashes: Hash) -> None:
        vectors = add_flipped(hashes).reshape(-1, HASH_SIDE**2)
        variances, axes = np.linalg.eigh(np.cov(vectors.T))
        self.mean = vectors.mean(0)
        self.projection = (axes / np.sqrt(variances + np.median(variances))).astype(np.float32)

    def project(self, hashes: Hash) -> Hash:
        vectors = (hashes.reshape(-1, HASH_SIDE**2) - self.mean) @ self.projection
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def compute_max_similarities(self, queries: Hash, references: Hash) -> Hash:
        """For each query, the highest similarity to any reference or to its flipped copy."""
        keys = self.project(add_flipped(references)).T
        batches = np.array_split(self.project(queries), len(queries) // 512 + 1)
        return np.concatenate([(batch @ keys).max(1) for batch in batches])

    def compute_warped_similarities(self, queries: Hash, references: Hash) -> Hash:
        """The same over small warps of each reference, for its most similar queries only. The
        landmarks of a recropped copy differ enough to hide a third of such copies otherwise."""
        warps, vectors = build_warp_operators(), self.project(queries)
        similarities = np.zeros(len(queries), np.float32)
        for batch in np.array_split(add_flipped(references), len(references) // 64 + 1):
            for reference, scores in zip(batch, self.project(batch) @ vectors.T, strict=True):
                nearest = np.flatnonzero(scores > 0.3)
                nearest = nearest[np.argsort(-scores[nearest])[:CANDIDATE_COUNT]]
                variants = self.project(warps @ reference.ravel())
                best = (vectors[nearest] @ variants.T).max(1)
                similarities[nearest] = np.maximum(similarities[nearest], best)
        return similarities


def build_warp_operators() -> Hash:
    """`WARP_COUNT` matrices, each of which maps a hash to that of a slightly warped image."""
    rng, centre = np.random.default_rng(0), complex(16, 16)
    coefficients = np.eye(HASH_SIDE**2, dtype=np.float32).reshape(-1, HASH_SIDE, HASH_SIDE)
    basis = idctn(coefficients, s=(32, 32), axes=(1, 2), norm="ortho")
    padded = [Image.fromarray(np.pad(image, 16, "edge")) for image in basis]
    operators = []
    for strength in [0, *rng.uniform(0.3, 1.3, WARP_COUNT - 1)]:
        factor = np.exp(strength * complex(rng.normal(0, 0.06), rng.normal(0, 0.08)))
        offset = centre * (2 - factor) + strength * complex(*rng.normal(0, 1.1, 2))
        warped = [np.asarray(warp_image(image, factor, offset, 32)) for image in padded]
        hashes = dctn(warped, axes=(1, 2), norm="ortho")[:, :HASH_SIDE, :HASH_SIDE]
        hashes[:, 0, 0] = 0
        operators.append(hashes.reshape(HASH_SIDE**2, -1).T)
    return np.array(operators, np.float32)


def add_flipped(hashes: Hash) -> Hash:
    """A horizontal flip negates the odd horizontal frequencies."""
    signs = np.where(np.arange(HASH_SIDE) % 2, -1, 1).astype(np.float32)
    return np.concatenate([hashes, hashes * signs])
