"""Model-labelled faces, and the heads that follow from them, for people with published boxes."""

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from boxes import Box, compute_overlap_fraction
from detector_sources import UNBOUNDED, Label
from yunet import Face, YuNet

# A face with a lower score is labelled as one to ignore.
CONFIDENT_SCORE = 0.72
# YuNet misses most faces of people below this height in pixels.
MIN_PERSON_HEIGHT = 80
# A face gives a head label only if no other body fits it within this margin.
MIN_FIT_MARGIN = 0.15


def estimate_head(face: Face) -> Box:
    """The coefficients are fitted to 512 heads of PASCAL VOC's person layouts."""
    x0, y0, x1, y1 = face.box
    height = y1 - y0
    centre = (x0 + x1) / 2 - 0.6 * face.yaw * height
    half_width = (0.5 + 0.32 * abs(face.yaw)) * height
    return (centre - half_width, y0 - 0.28 * height, centre + half_width, y1 + 0.045 * height)


def compute_head_fit(head: Box, body: Box) -> float:
    """From 0, if `head` cannot belong to `body`, to 2, if it is centred at its top."""
    width, height = body[2] - body[0], body[3] - body[1]
    head_height = head[3] - head[1]
    if compute_overlap_fraction(head, body) < 0.6 or head_height < 0.07 * max(width, height):
        return 0
    x_offset = abs(head[0] + head[2] - body[0] - body[2]) / (2 * width)
    y_offset = abs(head[1] - body[1]) / (head_height + 0.25 * height)
    return max(2 - x_offset - y_offset, 0.01)


def label_faces(image: Image.Image, labels: list[Label], yunet: YuNet) -> list[Label]:
    """Returns the face labels, and sets the `head` of each of `labels` that has one face."""
    people = [label for label in labels if label.box != UNBOUNDED]
    has_unboxed_people = len(people) < len(labels)
    if not has_unboxed_people and all(p.box[3] - p.box[1] < 40 for p in people):
        return [Label("face", person.box, ignore=True) for person in people]
    # A face outside every person is an animal's or a false positive.
    faces = [
        face
        for face in yunet.detect_faces(image)
        if any(compute_overlap_fraction(face.box, label.box) > 0.5 for label in labels)
    ]
    heads = [estimate_head(face) for face in faces if face.score >= CONFIDENT_SCORE]
    fits = np.array([[compute_head_fit(head, person.box) for person in people] for head in heads])
    if fits.size:
        for row, column in zip(*linear_sum_assignment(fits, maximize=True), strict=True):
            rivals = [*np.delete(fits[row], column), *np.delete(fits[:, column], row), 0]
            if fits[row, column] > max(rivals) + MIN_FIT_MARGIN:
                people[column].head = people[column].head or heads[row]
    face_labels = [Label("face", face.box, face.score < CONFIDENT_SCORE) for face in faces]
    for person in people:
        x0, y0, x1, y1 = person.box
        if person.head is None and y1 - y0 < MIN_PERSON_HEIGHT:
            bottom = min(y1, y0 + max(0.3 * (y1 - y0), x1 - x0))
            face_labels.append(Label("face", (x0, y0, x1, bottom), ignore=True))
    if has_unboxed_people and (people or not heads):
        face_labels.append(Label("face", UNBOUNDED, ignore=True))
    return face_labels
