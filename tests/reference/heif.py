"""A minimal HEIF writer, for the structures that phones use. ffmpeg encodes the pixels."""

import re
import struct
import subprocess
from dataclasses import dataclass, field

from PIL import Image

TILE_SIDE = 64
GAIN_MAP_TYPE = b"urn:com:apple:photo:2020:aux:hdrgainmap\0"


def build_box(name: bytes, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return struct.pack(">I", 8 + len(content)) + name + content


def build_full_box(name: bytes, *parts: bytes) -> bytes:
    return build_box(name, bytes(4), *parts)


def build_nclx(primaries: int = 1, transfer: int = 13) -> bytes:
    """Limited-range BT.709 YCbCr, which is what `encode_item` writes."""
    return build_box(b"colr", b"nclx", struct.pack(">3HB", primaries, transfer, 1, 0))


@dataclass
class Item:
    item_type: bytes
    data: bytes
    properties: list[bytes] = field(default_factory=list)
    references: list[tuple[bytes, list[int]]] = field(default_factory=list)
    is_hidden: bool = False


def encode_item(image: Image.Image, codec: str, pixel_format: str = "yuv420p") -> Item:
    encoder = {
        "hevc": "libx265 -x265-params log-level=none:info=0:qp=8 -f hevc",
        "av1": "libaom-av1 -still-picture 1 -crf 4 -cpu-used 8 -f obu",
    }[codec]
    command = (
        f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {image.width}x{image.height} -i - "
        "-vf scale=out_color_matrix=bt709:flags=accurate_rnd "
        f"-pix_fmt {pixel_format} -c:v {encoder} -"
    )
    pixels = image.convert("RGB").tobytes()
    stream = subprocess.run(command.split(), input=pixels, capture_output=True, check=True).stdout
    size = build_full_box(b"ispe", struct.pack(">2I", *image.size))
    if codec == "av1":
        # The first two bytes are a temporal delimiter, which items omit.
        return Item(b"av01", stream[2:], [build_box(b"av1C", bytes([0x81, 0, 0x0C, 0])), size])
    units = re.split(b"\0?\0\0\1", stream)[1:]
    parameter_sets = [unit for unit in units if unit[0] >> 1 in (32, 33, 34)]
    depth = 0xFA if "10" in pixel_format else 0xF8
    config = bytes([1, 1, 0x60, *bytes(9), 30, 0xF0, 0, 0xFC, 0xFD, depth, depth, 0, 0, 0x0F, 3])
    for unit in parameter_sets:
        config += struct.pack(">BHH", unit[0] >> 1, 1, len(unit)) + unit
    data = b"".join(struct.pack(">I", len(unit)) + unit for unit in units if unit[0] >> 1 < 32)
    return Item(b"hvc1", data, [build_box(b"hvcC", config), size])


def encode_grid(image: Image.Image, codec: str) -> list[Item]:
    """The grid as item 1, then its tiles. The last row and column overhang the image."""
    xs, ys = range(0, image.width, TILE_SIDE), range(0, image.height, TILE_SIDE)
    crops = [image.crop((x, y, x + TILE_SIDE, y + TILE_SIDE)) for y in ys for x in xs]
    tiles = [encode_item(crop, codec) for crop in crops]
    for tile in tiles:
        tile.is_hidden = True
        tile.properties.append(build_nclx())
    data = struct.pack(">2x2B2H", len(ys) - 1, len(xs) - 1, *image.size)
    size = build_full_box(b"ispe", struct.pack(">2I", *image.size))
    return [Item(b"grid", data, [size], [(b"dimg", list(range(2, len(tiles) + 2)))]), *tiles]


def build_file(brand: bytes, items: list[Item], groups: bytes = b"") -> bytes:
    """Items are numbered from 1, and the first is the primary item."""
    count = struct.pack(">H", len(items))
    properties = list(dict.fromkeys(box for item in items for box in item.properties))
    infos = associations = references = b""
    for number, item in enumerate(items, 1):
        header = struct.pack(">B2xBH2x", 2, item.is_hidden, number)
        infos += build_box(b"infe", header, item.item_type, b"\0")
        associations += struct.pack(">HB", number, len(item.properties))
        for box in item.properties:
            is_essential = box[4:8] in (b"hvcC", b"av1C", b"irot", b"imir", b"clap")
            associations += bytes([properties.index(box) + 1 | is_essential << 7])
        for name, targets in item.references:
            fields = struct.pack(f">{len(targets) + 2}H", number, len(targets), *targets)
            references += build_box(name, fields)

    def build_header(offset: int) -> bytes:
        locations = b""
        for number, item in enumerate(items, 1):
            locations += struct.pack(">H2xH2I", number, 1, offset, len(item.data))
            offset += len(item.data)
        return build_box(b"ftyp", brand, bytes(4), b"mif1", b"miaf", brand) + build_full_box(
            b"meta",
            build_full_box(b"hdlr", bytes(4), b"pict", bytes(13)),
            build_full_box(b"pitm", b"\0\1"),
            build_full_box(b"iloc", b"\x44\0", count, locations),
            build_full_box(b"iinf", count, infos),
            build_full_box(b"iref", references) if references else b"",
            build_box(
                b"iprp",
                build_box(b"ipco", *properties),
                build_full_box(b"ipma", bytes(2), count, associations),
            ),
            build_box(b"grpl", groups) if groups else b"",
        )

    header = build_header(len(build_header(0)) + 8)
    return header + build_box(b"mdat", *(item.data for item in items))
