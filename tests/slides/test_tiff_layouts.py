"""Page order, scenes, sample layouts, scales and bounds of TIFF files."""

from itertools import permutations
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from ovlib.errors import InputError
from ovlib.slides._backends import pixels
from ovlib.slides.reader import open_slide
from tests.slide_files import compute_mean_difference, draw_glass, draw_texture, read_full_image

CASES = Path(__file__).parent.parent / "cases"
IMAGE = draw_texture(720, 560)
TILED = {"tile": (128, 128)}


@pytest.fixture(params=["direct", "tiled copy"])
def access_mode(request, monkeypatch, empty_cache):
    """Run the test on both sides of the size above which an untiled image is copied into tiles."""
    if request.param == "tiled copy":
        monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)


def write_pages(path, pages):
    with tifffile.TiffWriter(path) as file:
        for array, options in pages:
            file.write(array, **{"photometric": "rgb"} | options)
    return path


def resize_image(image, width, height):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.LANCZOS))


@pytest.mark.parametrize("layout", [{}, TILED])
def test_read_finds_main_image_in_any_page_order(tmp_path, access_mode, layout):
    pages = [
        (IMAGE, layout | {"resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}),
        (resize_image(IMAGE, 100, 78), {"compression": "jpeg"}),
        (draw_texture(900, 500, 1), {"description": "macro 900x500", "subfiletype": 9}),
    ]
    for index, ordered_pages in enumerate(permutations(pages)):
        path = write_pages(tmp_path / f"{index}.tif", ordered_pages)
        assert np.array_equal(read_full_image(path), IMAGE)
        with open_slide(path) as slide:
            assert slide.mpp == 0.25


def test_read_finds_main_image_in_subifd(tmp_path, access_mode):
    pages = [(resize_image(IMAGE, 90, 70), {"subifds": 1, "subfiletype": 1}), (IMAGE, {})]
    path = write_pages(
        tmp_path / "a.tif", [(array, options | {"metadata": None}) for array, options in pages]
    )
    assert np.array_equal(read_full_image(path), IMAGE)


def test_read_matches_openslide_on_svs_smaller_than_macro_image():
    path = CASES / "svs-crop-reads-macro/crop.svs"
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        assert (slide.size, slide.mpp) == ((512, 512), 0.499)
        expected = np.asarray(oracle.read_region((0, 0), 0, (512, 512)).convert("RGB"))
    assert compute_mean_difference(read_full_image(path), expected) < 0.5


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif"])
@pytest.mark.parametrize("size", [(360, 280), (90, 70), (200, 300)])
@pytest.mark.parametrize("layouts", [({}, {}), (TILED, {}), (TILED, TILED), ({}, TILED)])
def test_open_slide_rejects_smaller_second_scene(tmp_path, suffix, size, layouts):
    pages = list(zip((IMAGE, draw_texture(*size, seed=1)), layouts, strict=True))
    for ordered_pages in (pages, pages[::-1]):
        with pytest.raises(InputError, match=f"several scenes.*720 x 560 and {size[0]} x {size[1]}"):
            open_slide(write_pages(tmp_path / f"a{suffix}", ordered_pages))


def test_open_slide_rejects_second_scene_with_sparse_tissue(tmp_path):
    first, second = draw_glass(3000, 3000), draw_glass(1500, 1500)
    first[100:400, 100:400], second[1350:1450, 1350:1450] = draw_texture(300, 300), draw_texture(100, 100, 1)
    options = TILED | {"compression": "zstd"}
    with pytest.raises(InputError, match="several scenes"):
        open_slide(write_pages(tmp_path / "a.tif", [(first, options), (second, options)]))


def test_open_slide_rejects_small_untiled_page_only_at_base_scale(tmp_path):
    scale = {"resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}
    main_page, small_image = (draw_texture(1200, 1000), TILED | scale), draw_texture(80, 120, 1)
    with open_slide(write_pages(tmp_path / "a.tif", [main_page, (small_image, {})])) as slide:
        assert slide.size == (1200, 1000)
    with pytest.raises(InputError, match="several scenes"):
        open_slide(write_pages(tmp_path / "b.tif", [main_page, (small_image, scale)]))


@pytest.mark.parametrize("resampling", ["lanczos", "decimation"])
@pytest.mark.parametrize("content", ["texture", "noise", "blank"])
def test_open_slide_accepts_levels_without_reduced_flag(tmp_path, content, resampling):
    noise = np.random.default_rng(0).integers(30, 256, (563, 721, 3), np.uint8)
    image = {"texture": draw_texture(721, 563), "noise": noise, "blank": draw_glass(721, 563)}[content]
    levels = [image[::factor, ::factor] for factor in (2, 16)]
    if resampling == "lanczos":
        levels = [resize_image(image, *level.shape[1::-1]) for level in levels]
    path = write_pages(tmp_path / "a.tif", [(level, TILED) for level in (image, *levels)])
    with open_slide(path) as slide:
        assert np.array_equal(slide.read((0, 0, 720, 560), (360, 280)), levels[0][:280, :360])


@pytest.mark.parametrize("layout", [TILED, {"rowsperstrip": 48}, {"rowsperstrip": 560}])
@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize(("planar", "white_level"), [(False, 4095), (True, 255), (True, 65535)])
def test_read_is_invariant_to_sample_layout(tmp_path, access_mode, layout, compression, planar, white_level):
    samples = np.rint(IMAGE * (white_level / 255)).astype(np.min_scalar_type(white_level))
    options = {"planarconfig": "separate" if planar else "contig", "compression": compression} | layout
    samples = np.moveaxis(samples, 2, 0) if planar else samples
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", byteorder=">", **options)
    assert np.array_equal(read_full_image(tmp_path / "a.tif"), IMAGE)


def test_read_ignores_unspecified_extra_sample(tmp_path, access_mode):
    samples = np.dstack([IMAGE, np.zeros_like(IMAGE[..., 0])])
    path = write_pages(tmp_path / "a.tif", [(samples, {"extrasamples": ["unspecified"]})])
    assert np.array_equal(read_full_image(path), IMAGE)


@pytest.mark.parametrize("layout", [TILED, {"rowsperstrip": 64}])
@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
def test_read_converts_planar_jpeg_to_rgb(tmp_path, access_mode, layout, photometric):
    samples = np.asarray(Image.fromarray(IMAGE).convert("YCbCr")) if photometric == "ycbcr" else IMAGE
    options = {"photometric": photometric, "planarconfig": "separate", "compression": "jpeg"} | layout
    path = write_pages(tmp_path / "a.tif", [(np.moveaxis(samples, 2, 0), options | {"subsampling": (1, 1)})])
    assert compute_mean_difference(read_full_image(path), IMAGE) < 2


def test_read_upsamples_chroma_of_planar_jpeg(tmp_path):
    image = IMAGE[:256, :256]
    luma, *chroma = (np.asarray(plane) for plane in Image.fromarray(image).convert("YCbCr").split())
    tiles = map(imagecodecs.jpeg8_encode, [luma, *(resize_image(plane, 128, 128) for plane in chroma)])
    options = {"photometric": "ycbcr", "planarconfig": "separate", "compression": "jpeg", "tile": (256, 256)}
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(3, 256, 256), dtype="u1", **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["YCbCrSubSampling"].overwrite((2, 2))
    assert compute_mean_difference(read_full_image(tmp_path / "a.tif"), image) < 3


def test_openslide_fallback_keeps_ome_scale_and_rejects_thumbnail_page(tmp_path):
    samples = np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
    options = TILED | {"photometric": "ycbcr", "subsampling": (1, 1)}
    path = write_pages(tmp_path / "a.ome.tif", [(samples, options | {"metadata": {"PhysicalSizeX": 0.5}})])
    with open_slide(path) as slide:
        assert slide.mpp == 0.5
    with pytest.raises(InputError, match="first page"):
        open_slide(write_pages(tmp_path / "b.tif", [(samples[::4, ::4], options), (samples, options)]))


def test_read_merges_ome_planes_named_red_green_blue():
    path = CASES / "ome-rgb-as-three-planes/planes.ome.tif"
    with open_slide(path) as slide:
        assert (slide.size, slide.mpp) == ((256, 256), 0.5)
    assert np.array_equal(read_full_image(path), np.moveaxis(tifffile.imread(path), 0, 2))


def test_read_reorders_named_planes_at_every_level(tmp_path):
    planes, options = np.moveaxis(IMAGE, 2, 0)[[2, 0, 1]], TILED | {"photometric": "minisblack"}
    metadata = {"axes": "CYX", "Channel": {"Name": ["B", "R", "G"]}}
    pages = [
        (planes, options | {"subifds": 1, "metadata": metadata}),
        (planes[:, ::2, ::2], options | {"subfiletype": 1}),
        (draw_texture(800, 600), {"metadata": {"Name": "macro image"}}),
    ]
    with open_slide(write_pages(tmp_path / "a.ome.tif", pages)) as slide:
        assert np.array_equal(slide.read((0, 0, 720, 560), (720, 560)), IMAGE)
        assert np.array_equal(slide.read((0, 0, 720, 560), (360, 280)), IMAGE[::2, ::2])


def test_read_merges_imagej_planes_only_with_rgb_labels(tmp_path, access_mode):
    planes = np.moveaxis(IMAGE, 2, 0).astype(np.uint16) * 257
    for name, labels in (("rgb", ["Red", "Green", "Blue"]), ("fluorescence", ["DAPI", "FITC", "Cy5"])):
        tifffile.imwrite(tmp_path / f"{name}.tif", planes, imagej=True, metadata={"Labels": labels})
    assert np.array_equal(read_full_image(tmp_path / "rgb.tif"), IMAGE)
    with pytest.raises(InputError, match="fluorescence.*separate planes"):
        open_slide(tmp_path / "fluorescence.tif")


@pytest.mark.parametrize("file_format", ["ome", "imagej"])
@pytest.mark.parametrize(
    ("unit", "pixel_size", "expected_mpp"),
    [
        *((unit, 0.25, 0.25) for unit in ("µm", "μm", "um", "microns", "Micron", "micrometres", "\\u00B5m")),
        ("nm", 250, 0.25),
        ("millimeters", 0.00025, 0.25),
        ("inch", 0.00001, 0.254),
        ("pixel", 0.25, None),
    ],
)
def test_open_slide_converts_scale_units_to_microns(
    tmp_path, access_mode, file_format, unit, pixel_size, expected_mpp
):
    path, image = tmp_path / "a.tif", IMAGE[:40, :40]
    if file_format == "ome":
        metadata = {f"PhysicalSize{axis}": pixel_size for axis in "XY"}
        metadata |= {f"PhysicalSize{axis}Unit": unit for axis in "XY"}
        tifffile.imwrite(path, image, ome=True, metadata=metadata)
    else:
        options = {"resolution": (1 / pixel_size,) * 2, "resolutionunit": "NONE", "metadata": None}
        tifffile.imwrite(path, image, description=f"ImageJ=1.54f\nunit={unit}\n".encode(), **options)
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx(expected_mpp)


def test_open_slide_accepts_different_ome_units_per_axis(tmp_path):
    metadata = {
        "PhysicalSizeX": 250,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.25,
        "PhysicalSizeYUnit": "µm",
    }
    with open_slide(write_pages(tmp_path / "a.ome.tif", [(IMAGE, {"metadata": metadata})])) as slide:
        assert slide.mpp == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("options", "expected_offset"),
    [
        ({}, (128, 64)),
        ({"compression": "jpeg", "bigtiff": True}, (128, 64)),
        ({"ome": True}, (128, 64)),
        ({"description": "Aperio Image Library\n|MPP = 0.5", "metadata": None}, (0, 0)),
    ],
)
def test_sparse_tiff_offset_equals_openslide_bounds(tmp_path, options, expected_offset):
    stored = {(1, 3), (2, 2)}
    encode = imagecodecs.jpeg8_encode if options.get("compression") == "jpeg" else np.ndarray.tobytes
    tiles = (encode(IMAGE[:64, :64].copy()) if index in stored else b"" for index in np.ndindex(4, 5))
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, tiles, shape=(256, 320, 3), dtype="u1", tile=(64, 64), **options)
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        bounds = tuple(int(oracle.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        assert slide.offset == bounds == expected_offset
        assert compute_mean_difference(slide.read((192, 64, 64, 64), 64), IMAGE[:64, :64]) < 3


def test_open_slide_reports_name_of_unsupported_compression(tmp_path):
    path = write_pages(tmp_path / "a.tif", [(IMAGE, {})])
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.THUNDERSCAN)
    with pytest.raises(InputError, match="unsupported TIFF compression THUNDERSCAN"):
        open_slide(path)


@pytest.mark.parametrize("size", [(2301, 1203), (4100, 3), (2, 2100)])
def test_tiled_copy_levels_are_area_means(tmp_path, empty_cache, monkeypatch, size):
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    image = draw_texture(*size)
    with open_slide(write_pages(tmp_path / "a.tif", [(image, {})])) as slide:
        for factor in (factor for factor in (2, 4, 8) if factor <= min(size)):
            width, height = (side // factor for side in size)
            cropped = image[: height * factor, : width * factor]
            expected = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
            assert (
                compute_mean_difference(slide.read((0, 0, *cropped.shape[1::-1]), (width, height)), expected)
                < 0.6
            )
