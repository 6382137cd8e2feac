"""Small ICC profiles, built from the published parameters of each colour space."""

import itertools
import struct


def encode_fixed(*values: float) -> bytes:
    return struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))


def encode_xyz(*values: float) -> bytes:
    return b"XYZ " + bytes(4) + encode_fixed(*values)


def build_profile(signature: bytes, tags: dict[bytes, bytes]) -> bytes:
    """`signature` is the profile class, the data colour space and the connection space."""
    white = encode_xyz(0.9642, 1, 0.8249)
    tags = tags | {b"wtpt": white}
    offset, table = 132 + 12 * len(tags), b""
    for name, data in tags.items():
        table += name + struct.pack(">2I", offset, len(data))
        offset += len(data)
    header = struct.pack(">I4x4s12s12x4s28x", offset, b"\4\x30", signature, b"acsp") + white[8:]
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


def build_display_p3() -> bytes:
    parameters = encode_fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    curve = b"para" + struct.pack(">4xH2x", 3) + parameters
    colorants = {
        b"rXYZ": encode_xyz(0.51512, 0.24120, -0.00105),
        b"gXYZ": encode_xyz(0.29198, 0.69225, 0.04189),
        b"bXYZ": encode_xyz(0.15710, 0.06657, 0.78407),
    }
    curves = dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], curve)
    return build_profile(b"mntrRGB XYZ ", colorants | curves)


def build_grey(gamma: float) -> bytes:
    curve = b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))
    return build_profile(b"mntrGRAYXYZ ", {b"kTRC": curve})


def build_cmyk() -> bytes:
    """A press whose inks add linearly in Lab, which is far from the naive conversion to RGB."""
    table = b""
    for cyan, magenta, yellow, black in itertools.product([0, 1], repeat=4):
        lightness = 100 - 25 * cyan - 30 * magenta - 8 * yellow - 35 * black
        a, b = -20 * cyan + 40 * magenta, -25 * cyan + 45 * yellow
        table += bytes([round(lightness * 2.55), a + 128, b + 128])
    identity = bytes(range(256))
    header = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + encode_fixed(1, 0, 0, 0, 1, 0, 0, 0, 1)
    return build_profile(b"prtrCMYKLab ", {b"A2B0": header + identity * 4 + table + identity * 3})
