"""Crops of heads and bodies, framed as Passant's pipeline frames them."""

from PIL import Image

from boxes import Box, scale_box
from perceptual_hash import LANDMARK_TEMPLATE
from yunet import Face, YuNet

# With `augment.crop = 0.15`, the mean margin in training is the model's `face_margin` of 0.2.
HEAD_MARGIN = 0.25
MAX_CROP_SIDE = 224
# These two follow crates/passant/src/crop_regions.rs and photo.rs.
HEIGHT_IN_FACE_HEIGHTS = 9.6
PADDING_COLOUR = (124, 116, 104)


def detect_scaled(yunet: YuNet, image: Image.Image, max_side: int) -> list[Face]:
    """Detects in a copy whose longer side is `max_side`, and returns coordinates in `image`."""
    scale = max(image.size) / max_side
    size = (max(1, round(image.width / scale)), max(1, round(image.height / scale)))
    faces = yunet.detect_faces(image.resize(size, Image.Resampling.BOX))
    for face in faces:
        face.box = scale_box(face.box, scale, scale)
        face.landmarks = [point * scale for point in face.landmarks]
    return faces


def find_central_face(yunet: YuNet, image: Image.Image, max_side: int) -> Face | None:
    x, y = image.width / 2, image.height / 2
    faces = detect_scaled(yunet, image, max_side)
    return next((f for f in faces if f.box[0] < x < f.box[2] and f.box[1] < y < f.box[3]), None)


def assume_central_face(image: Image.Image, margin: float) -> Face:
    """An upright face with `margin` on each side, for an image in which YuNet finds none."""
    side = max(image.size) / (1 + 2 * margin)
    x0, y0 = (image.width - side) / 2, (image.height - side) / 2
    origin = complex(x0 + 0.1 * side, y0 + 0.18 * side)
    landmarks = (origin + LANDMARK_TEMPLATE * side / 80).tolist()
    return Face((x0, y0, x0 + side, y0 + side), 0, 0, landmarks)


def crop_clipped(image: Image.Image, box: Box) -> Image.Image:
    return image.crop(
        (max(box[0], 0), max(box[1], 0), min(box[2], image.width), min(box[3], image.height))
    )


def crop_face(image: Image.Image, box: Box, margin: float = HEAD_MARGIN) -> Image.Image:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    half_side = (0.5 + margin) * max(box[2] - box[0], box[3] - box[1])
    crop = crop_clipped(image, (x - half_side, y - half_side, x + half_side, y + half_side))
    crop.thumbnail((MAX_CROP_SIDE, MAX_CROP_SIDE))
    return crop


def is_head_of(face: Box, body: Box) -> bool:
    offset = (face[1] - body[1]) / (face[3] - face[1])
    return body[0] < (face[0] + face[2]) / 2 < body[2] and -0.3 < offset < 0.6


def crop_body(image: Image.Image, body: Box, face: Box) -> Image.Image | None:
    """The body at 80 x 144 pixels, padded below if it is truncated; `None` without a torso."""
    x0, y0, x1, y1 = body
    height = y1 - y0
    fraction = min(1, height / ((face[3] - face[1]) * HEIGHT_IN_FACE_HEIGHTS))
    if y1 <= image.height - 0.02 * height - 2 and fraction >= 0.5:
        fraction = 1
    if fraction < 0.3:
        return None
    x, half_width = (x0 + x1) / 2, max(0.55 * (x1 - x0), 0.21 * height)
    region = (x - half_width, y0 - 0.05 * height, x + half_width, y1 + 0.03 * height)
    canvas = Image.new("RGB", (80, 144), PADDING_COLOUR)
    canvas.paste(crop_clipped(image, region).resize((80, round(144 * fraction))))
    return canvas
