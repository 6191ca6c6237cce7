import multiprocessing
import shutil
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from ovlib.errors import InputError
from ovlib.slides import reader
from ovlib.slides._backends import pixels
from ovlib.slides._backends.flat import VipsDecoder
from ovlib.slides.reader import detect_kind, list_source_files, open_slide
from tests.slide_files import compute_mean_difference, draw_texture, read_full_image, write_leica, write_slide

IMAGE = draw_texture(400, 304)
BOX = (0, 0, 400, 304)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 0),
        ({"compression": "zstd"}, 0),
        ({"compression": "lzw", "predictor": True}, 0),
        ({"compression": "jpeg2000"}, 0),
        ({"compression": "jpegxl"}, 2),
        ({"compression": "webp"}, 4),
        ({"compression": "jpeg"}, 3),
        ({"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}, 3),
        ({"bigtiff": True, "byteorder": ">"}, 0),
    ],
)
@pytest.mark.parametrize("layout", [{"tile": (128, 64)}, {"rowsperstrip": 48}])
def test_read_decodes_each_tiff_compression(tmp_path, options, tolerance, layout):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, IMAGE, photometric="rgb", **options, **layout)
    assert compute_mean_difference(read_full_image(path), IMAGE) <= tolerance
    assert detect_kind(path) == ("slide" if "tile" in layout else "roi")
    with open_slide(path) as slide:
        assert (
            compute_mean_difference(slide.read(BOX, (100, 76)), IMAGE.reshape(76, 4, 100, 4, 3).mean((1, 3)))
            < tolerance + 1
        )


def test_read_decodes_planar_ome_tiff_at_each_level(tmp_path):
    planes = np.moveaxis(IMAGE, 2, 0)
    options = {"tile": (64, 64), "photometric": "rgb", "planarconfig": "separate", "compression": "zstd"}
    scale = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(planes, subifds=1, metadata=scale, **options)
        file.write(planes[:, ::2, ::2], subfiletype=1, **options)
        file.write(draw_texture(50, 50), photometric="rgb")  # a label
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.25)
        assert np.array_equal(slide.read(BOX, (400, 304)), IMAGE)
        assert np.array_equal(slide.read(BOX, (200, 152)), IMAGE[::2, ::2])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_read_matches_pillow_composited_on_white(tmp_path, suffix, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    path = tmp_path / f"région [1]{suffix}"
    image.save(path)
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert np.abs(read_full_image(path) - np.asarray(expected, int)[..., :3]).max() <= 1
    assert detect_kind(path) == "roi"
    assert list_source_files(path) == [path]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("white_level", [255, 4095, 65535])
def test_read_scales_16_bit_samples_to_8_bits(tmp_path, suffix, white_level):
    cv2.imwrite(tmp_path / f"a{suffix}", np.rint(IMAGE[..., ::-1] * (white_level / 255)).astype(np.uint16))
    assert np.array_equal(read_full_image(tmp_path / f"a{suffix}"), IMAGE)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (200, 1)])
def test_read_accepts_extreme_shapes_and_wrong_suffix(tmp_path, size):
    Image.fromarray(draw_texture(*size)).save(tmp_path / "a.TIF", format="png")
    assert np.array_equal(read_full_image(tmp_path / "a.TIF"), draw_texture(*size))


@pytest.mark.parametrize(
    ("name", "array", "options", "message"),
    [
        ("a.png", IMAGE[..., 0], None, "grayscale"),
        ("a.jpg", IMAGE[..., 0], None, "grayscale"),
        ("a.tif", IMAGE[..., 0], {"tile": (64, 64)}, "grayscale"),
        ("a.ome.tif", np.ones((3, 64, 64), "u2"), {"photometric": "minisblack"}, "fluorescence"),
        ("a.tif", np.ones((2, 64, 64, 3), "u1"), {"photometric": "rgb"}, "stack"),
        ("a.tif", np.ones((64, 64, 3), "f4"), {"photometric": "rgb"}, "float32"),
    ],
)
def test_open_slide_rejects_non_rgb_image_with_its_type(tmp_path, name, array, options, message):
    if options is None:
        Image.fromarray(array).save(tmp_path / name)
    else:
        tifffile.imwrite(tmp_path / name, array, **options)
    with pytest.raises(InputError, match=f"is .*{message}.*bright-field"):
        open_slide(tmp_path / name)


@pytest.mark.parametrize(
    ("recorded", "expected_mpp"), [(0.25, 0.25), (None, None), (264.6, None), (1e-4, None)]
)
def test_open_slide_uses_mpp_argument_or_plausible_metadata(tmp_path, recorded, expected_mpp):
    path = write_slide(tmp_path / "a.tif", IMAGE, recorded)
    with open_slide(path) as slide, open_slide(path, mpp=0.5) as overridden:
        assert (slide.mpp, overridden.mpp) == (pytest.approx(expected_mpp), 0.5)


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), 264.6])
def test_open_slide_rejects_out_of_range_mpp(tmp_path, mpp):
    with pytest.raises(InputError, match="mpp is"):
        open_slide(write_slide(tmp_path / "a.tif", IMAGE), mpp)


def test_read_uses_non_integer_downsample_of_level(tmp_path):
    coarse = draw_texture(500, 500, seed=1)  # unlike level 0, to show which level was read
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.full((2020, 2020, 3), 99, "u1"), tile=(256, 256), compression="zstd")
        file.write(coarse, tile=(256, 256), subfiletype=1)
    with open_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(
            slide.read((1616, 1212, 100 * 4 + 2, 100 * 4 + 2), 100)[:5, :5], coarse[300:305, 400:405]
        )
        assert (slide.read((1616, 1212, 390, 390), 100) == 99).all()


@pytest.mark.parametrize("chunk_side", [5200, 70])
def test_read_returns_area_mean_with_white_padding(tmp_path, monkeypatch, chunk_side):
    monkeypatch.setattr(reader, "MAX_CHUNK_SIDE", chunk_side)
    padded = np.pad(IMAGE, ((500, 500), (500, 500), (0, 0)), constant_values=255)
    rng = np.random.default_rng(0)
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    for path in (write_slide(tmp_path / "a.tif", IMAGE, downsamples=(1,)), tmp_path / "a.png"):
        with open_slide(path) as slide:
            for _ in range(30):
                (x, y), (w, h), k = rng.integers(-200, 450, 2), rng.integers(1, 80, 2), rng.integers(1, 6)
                expected = padded[y + 500 :, x + 500 :][: h * k, : w * k].reshape(h, k, w, k, 3).mean((1, 3))
                assert np.abs(slide.read((x, y, w * k, h * k), (w, h)) - expected).max() <= 0.51


def test_read_whitens_large_black_areas_only(tmp_path):
    image = IMAGE.copy()
    image[:, :100] = image[200:205, 200:205] = 0
    Image.fromarray(image).save(tmp_path / "a.png")
    result = read_full_image(tmp_path / "a.png")
    assert (result[:, :100] == 255).all()
    assert np.array_equal(result[:, 102:], image[:, 102:])


def test_read_returns_white_for_missing_tiles(tmp_path):
    tiles = iter([IMAGE[:64, :64], None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="u1", tile=(64, 64))
    result = read_full_image(tmp_path / "a.tif")
    assert np.array_equal(result[:, :64], IMAGE[:64, :64])
    assert (result[:, 64:] == 255).all()


def test_open_slide_reports_bounds_as_offset(tmp_path):
    with open_slide(write_leica(tmp_path / "a.scn", IMAGE, (100, 200))) as slide:
        assert (slide.size, slide.offset, slide.mpp) == ((1024, 1024), (100, 200), 0.5)
        assert np.array_equal(slide.read((100, 200, 400, 304), (400, 304)), IMAGE)
        assert (slide.read((-50, -50, 150, 600), 50) == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_tiled_copy_is_cached_and_invalidated_by_content(tmp_path, empty_cache, monkeypatch, name):
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    monkeypatch.setattr(reader, "MAX_REGION_PIXELS", 1000)
    path = tmp_path / name
    for seed in range(2):
        image = draw_texture(1100, 600, seed)
        Image.fromarray(image).save(path, compress_level=0)
        assert detect_kind(path) == "slide"
        assert len(list(empty_cache.rglob("*.tif"))) == seed  # the header alone makes no copy
        assert np.array_equal(read_full_image(path), image)
        mtimes = {file: file.stat().st_mtime_ns for file in empty_cache.rglob("*.tif")}
        assert np.array_equal(read_full_image(path), image)
        assert mtimes == {file: file.stat().st_mtime_ns for file in empty_cache.rglob("*.tif")}
    path.write_bytes(path.read_bytes()[:-50_000])
    with pytest.raises(InputError, match="damaged"):
        read_full_image(path)
    assert len(list(empty_cache.rglob("*.tif"))) == 2


def test_read_returns_new_pixels_after_overwrite(tmp_path):
    for seed in range(3):
        Image.fromarray(draw_texture(64, 64, seed)).save(tmp_path / "a.png")
        assert np.array_equal(read_full_image(tmp_path / "a.png"), draw_texture(64, 64, seed))


def write_png_header(path, side, interlaced=0):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, interlaced)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(header)
        + encode_chunk(b"IDAT" + zlib.compress(b""))
        + encode_chunk(b"IEND")
    )
    return path


def test_open_slide_checks_size_limits_from_header(tmp_path):
    with open_slide(write_png_header(tmp_path / "a.png", 50_000)) as slide:
        assert (slide.size, detect_kind(slide.path)) == ((50_000, 50_000), "slide")
    for side, interlaced in ((500_000, 0), (50_000, 1)):
        with pytest.raises(InputError, match="the limit"):
            open_slide(write_png_header(tmp_path / "b.png", side, interlaced))


@pytest.mark.parametrize("corruption", ["empty", "text", "truncated", "zeroed"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "jpeg.tif", "zlib.tif"])
def test_read_raises_input_error_for_corrupt_file(tmp_path, name, corruption):
    path = tmp_path / name
    if path.suffix == ".tif":
        write_slide(path, IMAGE, downsamples=(1,), compression=path.stem, tile=(256, 256))
    else:
        Image.fromarray(IMAGE).save(path)
    data = path.read_bytes()
    middle = len(data) // 3
    zeroed = data[:middle] + bytes(2000) + data[middle + 2000 :]
    path.write_bytes(
        {"empty": b"", "text": b"<html>404</html>", "truncated": data[:middle], "zeroed": zeroed}[corruption]
    )
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_full_image(path)


def test_read_accepts_zero_run_in_uniform_jpeg_tile(tmp_path):
    image = np.full((512, 512, 3), 240, np.uint8)
    options = {"compression": "jpeg", "compressionargs": {"optimize": True}, "tile": (512, 512)}
    path = write_slide(tmp_path / "a.tif", image, downsamples=(1,), **options)
    assert bytes(1000) in path.read_bytes()
    assert compute_mean_difference(read_full_image(path), image) < 1


def test_open_slide_rejects_missing_file_or_companion_files(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.mrxs", format="jpeg")  # a real .mrxs file is a JPEG preview
    for path, message in (
        (tmp_path / "b.svs", "not exist"),
        (tmp_path, "directory"),
        (tmp_path / "a.mrxs", "cannot"),
    ):
        with pytest.raises(InputError, match=message):
            open_slide(path)


def test_list_source_files_includes_companion_files(tmp_path):
    (tmp_path / "a").mkdir()
    mirax = [tmp_path / name for name in ("a/Data0000.dat", "a/Slidedat.ini", "a.mrxs")]
    hamamatsu = [tmp_path / name for name in ("b.jpg", "b.vms")]
    for file in mirax + hamamatsu:
        file.write_text("[Virtual Microscope Specimen]\nNoLayers=1\nImageFile=b.jpg\n")
    assert list_source_files(mirax[-1]) == mirax
    assert list_source_files(hamamatsu[-1]) == hamamatsu


def test_open_slide_imports_openslide_only_for_slides(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    (tmp_path / "a.ndpi").touch()
    script = """import sys
sys.modules["openslide"] = None
from ovlib.slides.reader import open_slide
print(open_slide("a.png").size)
open_slide("a.ndpi")"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "(400, 304)" in result.stdout
    assert "Unavailable: A library" in result.stderr


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.tif", "YCbCr")])
def test_open_slide_rejects_unsupported_color_spaces(tmp_path, name, mode):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / name)
    with pytest.raises(InputError, match="is in the color space"):
        open_slide(tmp_path / name)


def test_read_converts_uncompressed_ycbcr_tiles(tmp_path):
    stored = np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
    path = write_slide(tmp_path / "a.tif", stored, photometric="ycbcr", subsampling=(1, 1))
    assert compute_mean_difference(read_full_image(path), IMAGE) < 2


def test_read_works_in_spawned_process(tmp_path):
    path = write_slide(tmp_path / "a.tif", IMAGE)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert np.array_equal(pool.submit(read_full_image, path).result(), IMAGE)


@pytest.mark.parametrize(
    ("name", "mpp"),
    [
        ("CMU-1-Small-Region.svs", 0.499),
        ("tcga-cr-7395-01a-01-ts1.svs", None),
        ("CropBreastSlide.tiff", None),
    ],
)
def test_read_matches_openslide_on_real_slides(mirror, name, mpp):
    path = mirror / f"slides/{name}"
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        assert (slide.size, slide.mpp, detect_kind(path)) == (oracle.dimensions, mpp, "slide")
        expected = oracle.read_region((900, 800), 0, (600, 600)).convert("RGB")
        assert compute_mean_difference(slide.read((900, 800, 600, 600), 600), np.asarray(expected)) < 0.5
        reduced = np.asarray(expected.resize((150, 150), Image.Resampling.BOX))
        assert compute_mean_difference(slide.read((900, 800, 600, 600), 150), reduced) < 6


def test_read_matches_source_svs_on_real_dicom(mirror, tmp_path):
    """These files label their YCbCr frames as RGB."""
    directory = shutil.copytree(
        mirror / "slides/dicom_cmu1", tmp_path / "dicom", copy_function=shutil.copyfile
    )
    directory.chmod(0o755)
    files = sorted(directory.iterdir())
    with open_slide(mirror / "slides/CMU-1-Small-Region.svs") as source:
        for path in (directory, files[3]):
            assert list_source_files(path) == files
            with open_slide(path) as slide:
                assert (slide.size, slide.mpp) == (source.size, pytest.approx(source.mpp))
                for side in (800, 100):
                    box = (800, 800, 800, 800)
                    colors = [reader_slide.read(box, side).mean((0, 1)) for reader_slide in (slide, source)]
                    assert compute_mean_difference(*colors) < 2

    with openslide.OpenSlide(files[0]) as oracle:
        series = oracle.properties["dicom.SeriesInstanceUID"].encode()
    (directory / "other.dcm").write_bytes(files[0].read_bytes().replace(series, b"9" + series[1:]))
    assert list_source_files(files[0]) == files
    with pytest.raises(InputError, match="more than one"):
        open_slide(directory)


def test_vips_decoder_loads_region_once(tmp_path, monkeypatch):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    loads, load = [], VipsDecoder._load_image
    monkeypatch.setattr(VipsDecoder, "_load_image", lambda self: loads.append(self) or load(self))
    assert np.array_equal(read_full_image(tmp_path / "a.png"), IMAGE)
    assert len(loads) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("<objective>20</objective>", ""), "has no <objective>"),
        ((' ifd="0"', ' z="1" ifd="0"'), "has no <dimension>"),
        (('<dimension sizeX="400"', '<dimension sizeX="0"'), "size in the header must be positive"),
    ],
)
def test_open_slide_rejects_malformed_leica_header(tmp_path, edit, message):
    with pytest.raises(InputError, match=f"a.scn cannot be read.*{message}"):
        open_slide(write_leica(tmp_path / "a.scn", IMAGE, (100, 200), edit))
