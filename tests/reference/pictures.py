"""Resized images from Pillow, and one image saved in many ways. Needs ffmpeg with x265 and libaom.

A file in `forms` or `lossy` should read as forms/plain.png, or as forms/grey.png if its name starts
with `grey`.
"""

import io
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageCms, PngImagePlugin

import fixtures
import heif
import profiles

# What a camera stores for each EXIF orientation: the inverse of what a viewer then does.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
QUADRANTS = [[(220, 30, 30), (30, 200, 60)], [(40, 60, 210), (240, 230, 200)]]
PLAIN = Image.fromarray(np.array(QUADRANTS, np.uint8).repeat(16, 0).repeat(8, 1))
GREY = PLAIN.convert("L")
SIDEWAYS = PLAIN.transpose(STORED[6])
JPEG = {"quality": 95, "subsampling": 0}
# From ITU-R BT.2087.
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]


def build_exif(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def convert_profile(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    """Converts with Little CMS. `None` is sRGB."""
    ends = [io.BytesIO(icc) if icc else ImageCms.createProfile("sRGB") for icc in (source, target)]
    converted = ImageCms.profileToProfile(image, ends[0], ends[1], outputMode="RGB")
    assert converted is not None
    converted.info.clear()
    return converted


def linearise(image: Image.Image) -> NDArray[np.float64]:
    values = np.array(image) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_hdr(image: Image.Image, transfer: str) -> NDArray[np.float64]:
    """BT.2100 signal values, with white at 203 nits."""
    nits = 203 * linearise(image) @ np.transpose(BT709_TO_BT2020)
    if transfer == "pq":
        power = (nits / 10_000) ** (2610 / 16384)
        return np.asarray(((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32))
    luminance = nits @ [0.2627, 0.678, 0.0593] / 1000
    scene = nits / 1000 / luminance[..., None] ** (1 / 6)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def write_png16(path: Path, values: NDArray[np.float64], chunks: list[tuple[bytes, bytes]]) -> None:
    """16-bit RGB, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.tobytes() for row in np.round(values * 65535).astype(">u2"))
    header = struct.pack(">2I2B3x", values.shape[1], values.shape[0], 16, 2)
    content = b"\x89PNG\r\n\x1a\n"
    for name, data in [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]:
        checksum = zlib.crc32(name + data).to_bytes(4)
        content += len(data).to_bytes(4) + name + data + checksum
    path.write_bytes(content)


def write_resized(directory: Path) -> None:
    source = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 23, 3), np.uint8))
    source.save(directory / "source.png")
    for width, height in [(8, 12), (32, 48), (30, 17)]:
        target = source.resize((width, height), Image.Resampling.BILINEAR)
        target.save(directory / f"bilinear-{width}-{height}.png")


def write_basic_forms(directory: Path) -> None:
    for extension in ["png", "bmp", "tiff", "gif"]:
        PLAIN.save(directory / f"plain.{extension}")
    PLAIN.save(directory / "lossless.webp", lossless=True)
    for extension in ["png", "bmp", "tiff"]:
        PLAIN.quantize(4).save(directory / f"palette.{extension}")
    PLAIN.convert("RGBA").save(directory / "alpha.png")
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The creation date is zeroed, so that the file is reproducible.
    PLAIN.save(directory / "srgb-profile.png", icc_profile=srgb[:24] + bytes(12) + srgb[36:])
    PLAIN.save(directory / "invalid-profile.png", icc_profile=b"not a profile")
    PLAIN.save(directory / "mismatched-profile.png", icc_profile=profiles.build_grey(1.5))
    PLAIN.save(directory / "baseline.jpg", "JPEG", **JPEG)
    PLAIN.save(directory / "progressive.jpg", "JPEG", progressive=True, **JPEG)
    PLAIN.convert("CMYK").save(directory / "cmyk.jpg", "JPEG", **JPEG)

    GREY.convert("RGB").save(directory / "grey.png")
    GREY.save(directory / "grey8.jpg", quality=95)
    GREY.convert("LA").save(directory / "grey-alpha.png")
    for bit_depth in [10, 12, 16]:
        scaled = np.round(np.array(GREY) / 255 * (2**bit_depth - 1)).astype(np.uint16)
        Image.fromarray(scaled).save(directory / f"grey{bit_depth}.png")


def write_exif_forms(directory: Path) -> None:
    for orientation, transform in STORED.items():
        for extension in ["jpg", "png", "webp", "tiff"] if orientation == 6 else ["jpg"]:
            path = directory / f"exif{orientation}.{extension}"
            stored = PLAIN.transpose(transform)
            stored.save(path, None, exif=build_exif(orientation), lossless=True, **JPEG)
    exif = build_exif(6).tobytes()
    # Pillow removes one identifier, so the second stays in the file.
    SIDEWAYS.save(directory / "exif-prefixed.webp", exif=b"Exif\0\0" + exif, lossless=True)
    as_long = b"Exif\0\0MM\0*" + struct.pack(">IH2H2I4x", 8, 1, 0x0112, 4, 1, 6)
    SIDEWAYS.save(directory / "exif-long.jpg", "JPEG", exif=as_long, **JPEG)
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n", zip=True)
    SIDEWAYS.save(directory / "exif-text.png", pnginfo=text)


def write_tiff_forms(directory: Path) -> None:
    PLAIN.save(directory / "lzw.tiff", compression="tiff_lzw")
    PLAIN.convert("CMYK").save(directory / "cmyk.tiff", compression="tiff_lzw")
    GREY.convert("LA").save(directory / "grey-alpha.tiff", compression="packbits")
    rgb, grey = np.array(PLAIN), np.array(GREY)
    variants: dict[str, tuple[NDArray[np.generic], dict[str, object]]] = {
        "big-endian-bigtiff": (rgb.astype(np.uint16) * 257, {"bigtiff": True, "byteorder": ">"}),
        "planar": (rgb.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}),
        "tiled": (rgb, {"tile": (16, 32), "predictor": True}),
        "float": ((rgb / 255).astype(np.float32), {"photometric": "rgb"}),
        "grey-inverted": (255 - grey, {"photometric": "miniswhite"}),
        "grey12": (np.round(grey / 255 * 4095).astype(np.uint16), {}),
    }
    for name, (array, options) in variants.items():
        path = directory / f"{name}.tiff"
        tifffile.imwrite(path, array, compression="zlib", metadata=None, **options)
    with tifffile.TiffWriter(directory / "thumbnail-first.tiff", bigtiff=True) as writer:
        writer.write(rgb[::8, ::8], subfiletype=1, metadata=None)
        writer.write(rgb, compression="zlib", metadata=None)

    # Two 12-bit samples in three bytes, written as bytes and then declared as what they are.
    pairs = np.round(grey / 255 * 4095).astype(np.uint32).reshape(-1, 2) @ [4096, 1]
    packed = np.stack([pairs >> 16, pairs >> 8, pairs], 1).astype(np.uint8).reshape(GREY.height, -1)
    tifffile.imwrite(directory / "grey12-packed.tiff", packed, metadata=None)
    with tifffile.TiffFile(directory / "grey12-packed.tiff", mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(GREY.width)
        file.pages.first.tags["BitsPerSample"].overwrite(12)


def write_colour_forms(directory: Path) -> None:
    p3_profile = profiles.build_display_p3()
    p3 = convert_profile(PLAIN, None, p3_profile)
    for extension in ["jpg", "png", "webp", "tiff"]:
        p3.save(directory / f"p3.{extension}", None, icc_profile=p3_profile, lossless=True, **JPEG)
    p3.save(directory / "p3.avif", icc_profile=p3_profile, quality=100)
    write_png16(directory / "p3-cicp.png", np.array(p3) / 255, [(b"cICP", bytes([12, 13, 0, 1]))])
    for name, code in [("pq", 16), ("hlg", 18)]:
        chunks = [(b"cICP", bytes([9, code, 0, 1]))]
        write_png16(directory / f"{name}.png", encode_hdr(PLAIN, name), chunks)
    bt2020 = struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600)
    linear = linearise(PLAIN) @ np.transpose(BT709_TO_BT2020)
    chunks = [(b"gAMA", (100_000).to_bytes(4)), (b"cHRM", bt2020)]
    write_png16(directory / "linear-chromaticities.png", linear, chunks)
    grey = Image.fromarray(np.round(255 * linearise(GREY) ** (1 / 1.5)).astype(np.uint8))
    grey.save(directory / "grey-profile.jpg", icc_profile=profiles.build_grey(1.5), quality=100)

    PLAIN.convert("YCbCr").save(directory / "ycbcr.tiff", compression="tiff_lzw")
    PLAIN.convert("YCbCr").save(directory / "ycbcr-jpeg.tiff", compression="jpeg", quality=100)
    source = directory.parent / "forms/plain.png"
    options = ["-bitexact", "-pix_fmt", "yuv420p", "-sws_flags", "neighbor+accurate_rnd"]
    target = directory / "ycbcr-subsampled.tiff"
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", source, *options, target], check=True)


def write_heif_forms(directory: Path) -> None:
    large = PLAIN.resize((96, 192), Image.Resampling.NEAREST)
    p3_profile = profiles.build_display_p3()
    stored = convert_profile(large.transpose(STORED[6]), None, p3_profile)
    for codec, brand in [("hevc", b"heic"), ("av1", b"avif")]:
        # As an iPhone writes: a rotated grid in Display P3, with a thumbnail and a gain map.
        items = heif.encode_grid(stored, codec)
        rotation, profile = (
            heif.build_box(b"irot", b"\3"),
            heif.build_box(b"colr", b"prof", p3_profile),
        )
        items[0].properties += [profile, rotation]
        thumbnail, gain_map = (heif.encode_item(stored.crop((0, 0, 64, 64)), codec) for _ in "ab")
        thumbnail.references = [(b"thmb", [1])]
        gain_map.references = [(b"auxl", [1])]
        gain_map.properties.append(heif.build_full_box(b"auxC", heif.GAIN_MAP_TYPE))
        content = heif.build_file(brand, [*items, thumbnail, gain_map])
        (directory / f"phone.{brand.decode()}").write_bytes(content)

        padded = Image.new("RGB", (128, 256))
        padded.paste(large.transpose(STORED[2]))
        item = heif.encode_item(padded, codec)
        aperture = heif.build_box(b"clap", struct.pack(">8i", 96, 1, 192, 1, -16, 1, -32, 1))
        item.properties += [heif.build_nclx(), aperture, heif.build_box(b"imir", b"\1")]
        content = heif.build_file(brand, [item])
        (directory / f"cropped-mirrored.{brand.decode()}").write_bytes(content)

    signal = Image.fromarray(np.round(255 * encode_hdr(large, "hlg")).astype(np.uint8))
    item = heif.encode_item(signal, "hevc", "yuv420p10le")
    item.properties.append(heif.build_nclx(9, 18))
    (directory / "hlg.heic").write_bytes(heif.build_file(b"heix", [item]))
    SIDEWAYS.save(directory / "rotated.avif", exif=build_exif(6), quality=100)


def write_other_files(directory: Path) -> None:
    """Files with a test of their own."""
    frames = [PLAIN, GREY.convert("RGB"), PLAIN.copy()]
    frames[2].paste(frames[1].crop((0, 0, 16, 16)))
    for extension in ["gif", "png", "webp", "tiff"]:
        options = {"duration": [500, 250, 100], "lossless": True, "compression": "tiff_lzw"}
        path = directory / f"frames.{extension}"
        frames[0].save(path, None, save_all=True, append_images=frames[1:], **options)
    frames[0].save(
        directory / "stereo.mpo", "MPO", save_all=True, append_images=frames[1:2], **JPEG
    )
    items = [heif.encode_item(frame.resize((64, 128), 0), "hevc") for frame in frames]
    for item in items:
        item.properties.append(heif.build_nclx())
    (directory / "frames.heic").write_bytes(heif.build_file(b"heic", items))
    pair = heif.build_full_box(b"ster", struct.pack(">4I", 9, 2, 2, 3))
    (directory / "stereo.heic").write_bytes(heif.build_file(b"heic", items, pair))

    # The top row of quadrants is transparent and half transparent.
    translucent = PLAIN.convert("RGBA")
    translucent.putalpha(
        Image.fromarray(np.array([[0, 128], [255, 255]], np.uint8)).resize((16, 32), 0)
    )
    for extension in ["png", "webp", "tiff", "avif"]:
        path = directory / f"translucent.{extension}"
        options = {"compression": "tiff_lzw"} if extension == "tiff" else {"quality": 100}
        translucent.save(path, None, lossless=True, exact=True, **options)
    premultiplied = np.frombuffer(translucent.convert("RGBa").tobytes(), np.uint8).reshape(
        32, 16, 4
    )
    path = directory / "translucent-premultiplied.tiff"
    tifffile.imwrite(path, premultiplied, extrasamples=[1], compression="zlib", metadata=None)
    white = Image.new("RGBA", PLAIN.size, "white")
    Image.alpha_composite(white, translucent).convert("RGB").save(directory / "composited.png")

    inks, cmyk_profile = PLAIN.convert("CMYK"), profiles.build_cmyk()
    inks.paste((20, 60, 40, 90), (8, 16, 16, 32))
    inks.save(directory / "press.jpg", "JPEG", icc_profile=cmyk_profile, **JPEG)
    inks.save(directory / "press.tiff", icc_profile=cmyk_profile, compression="tiff_lzw")
    convert_profile(inks, cmyk_profile, None).save(directory / "press-srgb.png")


def main() -> None:
    writers = {
        "resized": [write_resized],
        "forms": [write_basic_forms, write_exif_forms, write_tiff_forms],
        "lossy": [write_colour_forms, write_heif_forms],
        "other": [write_other_files],
    }
    for name, functions in writers.items():
        directory = fixtures.folder("imaging") / name
        directory.mkdir(exist_ok=True)
        for write in functions:
            write(directory)


if __name__ == "__main__":
    main()
