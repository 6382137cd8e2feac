"""Box geometry. A box is `(x0, y0, x1, y1)` in pixels."""

Box = tuple[float, float, float, float]


def compute_area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def compute_intersection_area(a: Box, b: Box) -> float:
    return compute_area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def compute_overlap_fraction(a: Box, b: Box) -> float:
    """The fraction of `a` that is inside `b`."""
    return compute_intersection_area(a, b) / max(compute_area(a), 1e-9)


def compute_iou(a: Box, b: Box) -> float:
    intersection = compute_intersection_area(a, b)
    return intersection / (compute_area(a) + compute_area(b) - intersection)


def scale_box(box: Box, x_scale: float, y_scale: float) -> Box:
    return (box[0] * x_scale, box[1] * y_scale, box[2] * x_scale, box[3] * y_scale)
