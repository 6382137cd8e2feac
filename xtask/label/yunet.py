"""Face detection by YuNet (Wu, Peng and Yu, 2023), from its ONNX file with a free input size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from boxes import Box, compute_iou

STRIDES = (8, 16, 32)
OUTPUTS = ("cls", "obj", "bbox", "kps")
MIN_SCORE = 0.4


@dataclass
class Face:
    box: Box
    score: float
    # The horizontal offset of the nose from the centre of the box, in box heights.
    yaw: float
    # The eyes, the nose and the corners of the mouth, as x + iy.
    landmarks: list[complex]


class YuNet:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def detect_faces(self, image: Image.Image) -> list[Face]:
        """The faces in descending order of score, with their boxes clipped to `image`."""
        width, height = image.size
        padded = np.zeros((1, 3, -(-height // 32) * 32, -(-width // 32) * 32), np.float32)
        padded[0, :, :height, :width] = np.asarray(image)[:, :, ::-1].transpose(2, 0, 1)
        candidates = []
        names = [f"{name}_{stride}" for stride in STRIDES for name in OUTPUTS]
        outputs = [output[0] for output in self.session.run(names, {"input": padded})]
        for level, stride in enumerate(STRIDES):
            classes, objectness, boxes, landmarks = outputs[4 * level : 4 * level + 4]
            scores = np.sqrt(classes * objectness)[:, 0]
            for cell in np.flatnonzero(scores > MIN_SCORE):
                row, column = divmod(int(cell), padded.shape[3] // stride)
                dx, dy, log_width, log_height = boxes[cell].tolist()
                x, y = (column + dx) * stride, (row + dy) * stride
                half_width, half_height = np.exp([log_width, log_height]) * stride / 2
                x0, x1 = max(x - half_width, 0), min(x + half_width, width)
                y0, y1 = max(y - half_height, 0), min(y + half_height, height)
                yaw = (landmarks[cell, 4] - dx) * stride / (2 * half_height)
                offsets = landmarks[cell, 0::2] + 1j * landmarks[cell, 1::2]
                points = ((offsets + complex(column, row)) * stride).tolist()
                if x1 - x0 > 2 and y1 - y0 > 2:
                    box = (x0, y0, x1, y1)
                    candidates.append(Face(box, float(scores[cell]), float(yaw), points))
        faces: list[Face] = []
        for face in sorted(candidates, key=lambda face: -face.score):
            if all(compute_iou(face.box, other.box) < 0.3 for other in faces):
                faces.append(face)
        return faces
