"""Reading the paper's 318 patches from a generated, JPEG-tiled 40x slide."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import tifffile
from timing import make_result_row, time_implementations

from ovlib._utils.files import get_cache_directory
from ovlib._utils.parallel import get_worker_count, parallel_map
from ovlib.cohorts.phantom import write_slide
from ovlib.slides.pyramid import Geometry, plan, read_root
from ovlib.slides.reader import open_slide


def generate_slide(size: tuple[int, int], subtype: str = "HGSC", seed: int = 0) -> Path:
    path = get_cache_directory("benchmarks") / f"{subtype}-{size[0]}x{size[1]}-{seed}.tiff"
    if not path.exists():
        write_slide(path, subtype, size, 0.25, seed)
    return path


def benchmark_pyramid() -> dict:
    path = generate_slide((30_000, 20_000))
    with open_slide(path) as slide:
        layout = plan(slide, "slide", Geometry(), n_roots=3)

    def read_with_ovlib() -> list:
        with open_slide(path) as slide:
            return parallel_map(lambda root: read_root(slide, layout, root), range(layout.n_roots))

    def read_with_openslide() -> list:
        def read_box(box: np.ndarray) -> np.ndarray:
            level = slide.get_best_level_for_downsample(box[2] / 500 * 1.02)
            side = round(box[2] / slide.level_downsamples[level])
            pixels = np.asarray(slide.read_region(tuple(box[:2].tolist()), level, (side, side)))
            return cv2.resize(pixels, (500, 500), interpolation=cv2.INTER_AREA)

        with openslide.OpenSlide(path) as slide, ThreadPoolExecutor(get_worker_count()) as pool:
            return list(pool.map(read_box, layout.box))

    with tifffile.TiffFile(path) as tiff:
        page, data = tiff.pages.first, path.read_bytes()
        height, width = page.chunks[:2]
        tiles = [
            data[page.dataoffsets[i] : page.dataoffsets[i] + page.databytecounts[i]]
            for x, y, side, _ in layout.box[layout.level == 0]
            for r in range(y // height, min(page.chunked[0], -(-(y + side) // height)))
            for c in range(x // width, min(page.chunked[1], -(-(x + side) // width)))
            for i in [r * page.chunked[1] + c]
        ]

    def decode_tiles(worker_index: int) -> None:
        for tile in tiles[worker_index :: get_worker_count()]:
            imagecodecs.jpeg8_decode(tile, tables=page.jpegtables)

    implementations = {"ovlib": read_with_ovlib, "OpenSlide": read_with_openslide}
    seconds, results = time_implementations(
        implementations | {"decoding": lambda: parallel_map(decode_tiles, range(get_worker_count()))}
    )
    # The timed read also fills the masked pixels, which OpenSlide does not, so the check omits that step.
    unmasked_layout = replace(layout, mask=replace(layout.mask, bits=None))
    with open_slide(path) as slide:
        roots = [read_root(slide, unmasked_layout, root) for root in range(layout.n_roots)]
    ovlib_patches = (patches[row] for patches, rows in roots for row in rows)
    difference = np.mean(
        [
            cv2.absdiff(a, b[..., :3].copy()).mean()
            for a, b in zip(ovlib_patches, results["OpenSlide"], strict=True)
        ]
    )
    assert difference < 4, difference
    decoding_ratio = seconds["ovlib"] / seconds.pop("decoding")
    note = f"mean difference {difference:.1f} of 255; {decoding_ratio:.1f} times as long as decoding alone"
    return make_result_row(f"Reading the {len(layout.level)} patches of a 40x slide", seconds, note)
