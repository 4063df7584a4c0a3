"""JPEG and PNG files of every kind, beside Pillow's reading of them."""

import random
import struct
import subprocess
import zlib

import jobs
import numpy as np
import pytest
from PIL import Image, ImageOps

pytestmark = pytest.mark.quick

NOISE = np.random.default_rng(0).integers(0, 256, (7, 9, 4), dtype=np.uint8)
PHOTO = Image.fromarray(NOISE).resize((53, 37), Image.Resampling.BICUBIC)


def complaints(*paths, shrink=1):
    command = [jobs.BUILD / "tests/bin/decode_picture", str(shrink), *paths]
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout.splitlines()


def decoded(path, shrink=1):
    assert complaints(path, shrink=shrink) == []
    return np.asarray(Image.open(f"{path}.ppm"))


def by_pillow(path):
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGBA").convert("RGB"))


def saved(path, mode="RGB", **options):
    (PHOTO if "A" in mode else PHOTO.convert("RGB")).convert(mode).save(path, **options)
    return path


def orientation(code, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x0112] = code
    return exif.tobytes()


def png(width, height, depth, colour_type, rows, interlaced=False):
    """For what Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpg", "RGB", dict(subsampling=0, quality=100)),
        ("a.jpg", "RGB", dict(progressive=True)),
        ("a.jpg", "RGB", dict(restart_marker_blocks=2, keep_rgb=True)),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", dict(format="PNG")),
        ("a.png", "RGB", dict(transparency=(1, 2, 3), icc_profile=b"nonsense")),
        ("a.png", "RGBA", {}),
        ("a.png", "LA", {}),
        ("a.png", "L", {}),
        ("a.png", "1", {}),
        ("a.png", "P", {}),
        ("a.png", "P", dict(transparency=bytes(range(200)))),
    ],
)
def test_each_kind_decodes_as_in_pillow(tmp_path, name, mode, options):
    path = saved(tmp_path / name, mode, **options)
    assert np.array_equal(decoded(path), by_pillow(path))


def test_black_ink_counts(tmp_path):
    Image.frombytes("CMYK", PHOTO.size, PHOTO.tobytes()).save(path := tmp_path / "a.jpg")
    assert np.array_equal(decoded(path), by_pillow(path))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_each_orientation_is_set_upright(tmp_path, name):
    for code in range(10):
        path = saved(tmp_path / name, exif=orientation(code, "<>"[code % 2]))
        assert np.array_equal(decoded(path), by_pillow(path)), code


@pytest.mark.parametrize(("colour_type", "channels"), [(0, [0, 0, 0]), (2, [0, 1, 2]), (4, [0, 0, 0]), (6, [0, 1, 2])])
def test_sixteen_bits_keep_their_high_byte_when_interlaced_too(tmp_path, colour_type, channels):
    deep = (NOISE[..., : {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]].astype(int) * 256 + 77).astype(">u2")
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    woven = [row for top, down, left, right in passes for row in deep[top::down, left::right]]
    for rows in (deep, woven):
        (path := tmp_path / "a.png").write_bytes(png(9, 7, 16, colour_type, rows, interlaced=rows is woven))
        assert np.array_equal(decoded(path), NOISE[..., channels])


def test_a_jpeg_shrinks_by_no_more_than_is_allowed(tmp_path):
    path = saved(tmp_path / "a.jpg", exif=orientation(6))
    shapes = [decoded(path, shrink).shape[:2] for shrink in (0.3, 1.9, 2, 7.9, 100)]
    assert shapes == [(53, 37), (53, 37), (27, 19), (14, 10), (7, 5)]


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.jpg", dict(progressive=True)), ("a.png", {})])
def test_a_file_cut_anywhere_is_refused_at_every_scale(tmp_path, name, options):
    whole = saved(tmp_path / name, **options).read_bytes()
    cuts = [tmp_path / str(length) for length in range(4, len(whole) - 16, 13)]
    for cut in cuts:
        cut.write_bytes(whole[: int(cut.name)])
    for shrink in (1, 8):
        assert complaints(*cuts, shrink=shrink) == ["the file is cut short"] * len(cuts)


def test_a_missing_end_marker_and_a_trailer_do_no_harm(tmp_path):
    whole = saved(path := tmp_path / "a.jpg").read_bytes()
    expected = by_pillow(path)
    for contents in (whole[:-2], whole + b"a phone's video"):
        path.write_bytes(contents)
        assert np.array_equal(decoded(path), expected)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "a.png").write_bytes(png(20000, 12501, 8, 0, []))
    whole = saved(tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(whole.replace(struct.pack(">HH", 37, 53), struct.pack(">HH", 12501, 20000)))
    expected = "the picture is 20000 x 12501, which is over the limit of 250,000,000 pixels"
    assert complaints(tmp_path / "a.png", tmp_path / "a.jpg") == [expected] * 2


def test_any_edit_is_decoded_or_refused_whatever_the_scale(tmp_path):
    draw = random.Random(1)
    kinds = [("a.jpg", "RGB", {}), ("b.jpg", "CMYK", dict(progressive=True)), ("c.png", "P", {})]
    seeds = [saved(tmp_path / name, mode, exif=orientation(6), **more).read_bytes() for name, mode, more in kinds]
    paths = [tmp_path / str(number) for number in range(450)]
    for path in paths:
        edited = bytearray(draw.choice(seeds))
        for _ in range(2):
            edited[draw.randrange(draw.choice([60, len(edited)]))] = draw.randrange(256)
        path.write_bytes(edited)
    refusals = complaints(*paths)
    assert 50 < len(refusals) < 400
    assert len(refusals) + len(list(tmp_path.glob("*.ppm"))) == len(paths)
    assert complaints(*paths, shrink=8) == refusals
