"""Region formats, JPEG irregularities, file names and the state of libvips."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ovlib.errors import InputError
from ovlib.slides._backends import pixels
from ovlib.slides.reader import IMAGE_SUFFIXES, detect_kind, list_source_files, open_slide
from tests.slide_files import compute_mean_difference, draw_texture, read_full_image, write_leica, write_slide

IMAGE = draw_texture(203, 600)
JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 4, "subsampling": 0}]


def encode_image(image, file_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, file_format, **options)
    return buffer.getvalue()


def add_irregularity(jpeg, kind):
    """Return `jpeg` with a change that makes libjpeg warn but leaves the pixels as they were."""
    scan_start = jpeg.index(b"\xff\xda")
    return {
        "header bytes": jpeg[:scan_start] + b"\0\1\2" + jpeg[scan_start:],
        "JFIF version": jpeg.replace(b"JFIF\0\1", b"JFIF\0\2"),
        "scan parameters": jpeg.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
        "padding": jpeg[:-2].replace(b"\xff\xd1", bytes(40) + b"\xff\xd1") + bytes(40) + jpeg[-2:],
    }[kind]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("kind", ["header bytes", "JFIF version", "scan parameters", "padding"])
def test_read_accepts_jpeg_with_benign_warning(tmp_path, options, kind):
    jpeg = encode_image(IMAGE, "jpeg", **options)
    (tmp_path / "a.jpg").write_bytes(add_irregularity(jpeg, kind))
    assert np.array_equal(read_full_image(tmp_path / "a.jpg"), Image.open(io.BytesIO(jpeg)))


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("damage", ["truncated", "truncated with EOI", "deleted", "zeroed"])
def test_read_detects_jpeg_corruption_after_benign_warning(tmp_path, options, damage):
    jpeg = add_irregularity(encode_image(IMAGE, "jpeg", **options), "header bytes")
    head, tail = jpeg[: len(jpeg) // 3], jpeg[len(jpeg) // 3 + 2000 :]
    endings = {
        "truncated": b"",
        "truncated with EOI": jpeg[-2:],
        "deleted": tail,
        "zeroed": bytes(2000) + tail,
    }
    (tmp_path / "a.jpg").write_bytes(head + endings[damage])
    with pytest.raises(InputError, match="damaged"):
        read_full_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".bmp", "RGB"), (".bmp", "P"), (".webp", "RGB"), (".webp", "RGBA")]
)
def test_read_matches_pillow_on_bmp_and_webp_and_rejects_truncation(tmp_path, suffix, mode):
    image, path = Image.fromarray(IMAGE).convert(mode), tmp_path / f"a{suffix}"
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(path, lossless=True)
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert np.abs(read_full_image(path) - np.asarray(expected, int)[..., :3]).max() <= 1
    assert (detect_kind(path), list_source_files(path), suffix in IMAGE_SUFFIXES) == ("roi", [path], True)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="damaged"):
        read_full_image(path)


@pytest.mark.parametrize(("dpi", "expected_mpp"), [(50_800, 0.5), (96, None), (0, None)])
def test_open_slide_reads_plausible_bmp_scale(tmp_path, dpi, expected_mpp):
    Image.fromarray(IMAGE).save(tmp_path / "a.bmp", dpi=(dpi, dpi))
    with open_slide(tmp_path / "a.bmp") as slide:
        assert slide.mpp == pytest.approx(expected_mpp, abs=1e-4)


def test_open_slide_rejects_grayscale_bmp_and_animated_webp(tmp_path):
    Image.fromarray(IMAGE[..., 0]).save(tmp_path / "a.bmp")
    Image.fromarray(IMAGE).save(tmp_path / "a.webp", append_images=[Image.fromarray(~IMAGE)], save_all=True)
    for name, message in (("a.bmp", "grayscale"), ("a.webp", "stack")):
        with pytest.raises(InputError, match=message):
            open_slide(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "file_format", "expected_name"),
    [
        ("a.gif", "gif", "GIF"),
        ("a.jp2", "jpeg2000", "JPEG 2000"),
        ("a.jpg", "avif", "HEIF or AVIF"),
        ("a.ppm", "ppm", "Netpbm"),
        ("a.vsi", "tiff", "Olympus VSI"),
    ],
)
def test_open_slide_reports_name_of_unsupported_format(tmp_path, name, file_format, expected_name):
    (tmp_path / name).write_bytes(encode_image(IMAGE[:32, :32], file_format))
    with pytest.raises(InputError, match=f"is in an unsupported format: {expected_name}. Convert"):
        open_slide(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require valid Unicode names")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".webp", ".tif", ".svs", ".scn"])
def test_open_slide_supports_non_utf8_paths(tmp_path, monkeypatch, suffix):
    name = os.fsdecode(b"r\xe9gion")
    monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / name))
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    path = tmp_path / f"{name}{suffix}"
    if suffix == ".scn":
        write_leica(path, IMAGE, (0, 0))
    elif suffix == ".svs":
        write_slide(path, IMAGE)
    else:
        Image.fromarray(IMAGE).save(path, quality=95)
    assert compute_mean_difference(read_full_image(path)[:600, :203], IMAGE) < 3
    assert list_source_files(path) == [path]
    data = path.read_bytes()
    for length in (20, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="cannot be read") as error:
            read_full_image(path)
        assert "codec can't" not in str(error.value)


def test_read_flushes_libvips_cache_and_restores_its_limit(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    script = """import pyvips
pyvips.cache_set_max(77)
from ovlib.slides.reader import open_slide
open_slide("a.png").read_thumbnail()
print(pyvips.cache_get_max(), pyvips.cache_get_size())"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "77 0\n"


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp"])
def test_read_bypasses_libvips_cache_after_overwrite(tmp_path, suffix):
    import pyvips

    path = tmp_path / f"a{suffix}"
    for seed in range(3):
        Image.fromarray(draw_texture(64, 64, seed)).save(path)
        pyvips.Image.new_from_file(str(path)).avg()  # caches the load under the file name
        assert compute_mean_difference(read_full_image(path), np.asarray(Image.open(path))) < 0.5


def test_tiled_copy_rejects_file_replaced_while_open(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    path, replacement = tmp_path / "a.tif", tmp_path / "b.tif"
    Image.fromarray(IMAGE).save(path)
    Image.fromarray(IMAGE[::-1]).save(replacement)
    with open_slide(path) as slide:
        replacement.replace(path)
        with pytest.raises(InputError, match="changed while it was open"):
            slide.read_thumbnail()
    assert np.array_equal(read_full_image(path), IMAGE[::-1])
