"""Reading patch features from CLAM, TRIDENT or STAMP, one HDF5 file per slide, as bags."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ovlib.errors import InputError
from ovlib.models.bags import Bag

MAX_PATCHES = 1_000_000  # in a bag
MAX_VALUES = 1_000_000_000  # patches times features: 4 GB in single precision
MAX_ABSOLUTE_VALUE = 1e15  # of a feature, so that sums of squares are finite in single precision
MPP_AT_1X = 10.0  # nominal: 20x is 0.5 microns per pixel


class Extraction(NamedTuple):
    """How a file's features were extracted. A setting that the file does not record is None."""

    encoder: str | None = None
    magnification: float | None = None
    tile_px: float | None = None  # the tile side at `magnification`
    tile_microns: float | None = None
    tile_level0_px: float | None = None


@dataclass(frozen=True)
class FeatureFile:
    """The metadata of a feature file.

    Attributes
    ----------
    path : Path
        The HDF5 file.
    shape : tuple of int
        (n_patches, n_features).
    unit : {"px", "um"} or None
        The unit of `corners` and `patch_size`: level-0 pixels or microns. All three are None if unknown.
    patch_size : float or None
        The side of a patch.
    mpp : float or None
        The slide's microns per pixel.
    corners : ndarray of shape (n_patches, 2) or None
        The top left corner of each patch.
    extraction : Extraction
        The encoder and tiling that the file records.
    """

    path: Path
    shape: tuple[int, int]  # patches, features
    unit: str | None = None  # "px" (at level 0) or "um"
    patch_size: float | None = None
    mpp: float | None = None
    corners: np.ndarray | None = field(default=None, repr=False, compare=False)
    extraction: Extraction = Extraction()

    @property
    def in_pixels(self) -> bool:
        """Whether the patches' boxes can be given in level-0 pixels."""
        return self.unit == "px" or (self.unit == "um" and self.mpp is not None)


def describe_features(path: Path, mpp: float | None = None) -> FeatureFile:
    """Validate a feature file's structure and return its metadata, without reading the features.

    Parameters
    ----------
    path : Path
        An HDF5 file.
    mpp : float, optional
        The slide's microns per pixel, which converts STAMP's coordinates to pixels.

    Returns
    -------
    FeatureFile

    Raises
    ------
    InputError
        If the file is unreadable, malformed or too large.
    """
    path = Path(path)
    with _open_hdf5(path) as file:
        features = _get_features_dataset(file, path)
        shape = features.shape[-2:]
        _check_size(str(path), *shape)
        encoder = _read_encoder(features.attrs.get("encoder", file.attrs.get("extractor")))
        without_coords = FeatureFile(path, shape, extraction=Extraction(encoder))
        coords = _get_dataset(file, "coords", path)
        if coords is None:
            return without_coords
        if coords.shape not in ((shape[0], 2), (1, shape[0], 2)):
            raise InputError(f"{path} has {shape[0]} patches but coords of shape {coords.shape}")
        corners = coords[()].astype(float).reshape(-1, 2)
        if not np.isfinite(corners).all():
            raise InputError(f"{path} has NaN or infinite coords")
        if "tile_size_um" in file.attrs or file.attrs.get("unit") in ("um", b"um"):
            extraction = _parse_micron_tiling(file.attrs)
            unit, size = "um", extraction.tile_microns
        elif "features" in file:
            clam_attributes = {} if _parse_level0_size(coords.attrs) else _read_clam_attributes(path, corners)
            extraction = _parse_pixel_tiling({**coords.attrs, **clam_attributes}, mpp)
            unit, size = "px", extraction.tile_level0_px
        else:  # early versions of STAMP measured in pixels of a resized slide
            return without_coords
    size, extraction = size or _estimate_grid_step(corners), extraction._replace(encoder=encoder)
    if not size:
        return FeatureFile(path, shape, extraction=extraction)
    return FeatureFile(path, shape, unit, size, mpp, corners, extraction)


def read_features(paths: Sequence[Path], mpps: Sequence[float | None] | None = None) -> Bag:
    """Read one patient's feature files as a bag.

    Files with the same stem and different patch sizes are the levels of one slide, largest patches first.
    A patch's parent is the patch that contains its center, at the nearest coarser level that has one.
    Other patches are roots.

    Parameters
    ----------
    paths : sequence of Path
        HDF5 files with the same number of features.
    mpps : sequence of float or None, optional
        Each file's microns per pixel, which converts STAMP's coordinates to pixels.

    Returns
    -------
    Bag
        Its `file` indexes `paths`. Boxes that cannot be converted to pixels are zero.

    Raises
    ------
    InputError
        If a file is invalid, has non-finite values or is incompatible with the others.
    """
    if not len(paths):
        raise InputError("paths must contain at least one feature file, got none")
    scales = [None] * len(paths) if mpps is None else mpps
    files = [describe_features(path, mpp) for path, mpp in zip(paths, scales, strict=True)]
    check_feature_counts(files)
    _check_size(f"the bag of {files[0].path}", sum(f.shape[0] for f in files), files[0].shape[1])

    features, level, parent, box, file_indices = [], [], [], [], []
    row_count = 0
    for slide in group_slides(files):
        coarser: list[tuple[FeatureFile, int]] = []
        for index in slide:
            file, patch_count = files[index], files[index].shape[0]
            features.append(_read_values(file))
            level.append(np.full(patch_count, len(coarser)))
            parent.append(_find_parents(file, coarser))
            box.append(_compute_boxes(file))
            file_indices.append(np.full(patch_count, index))
            coarser.append((file, row_count))
            row_count += patch_count
    columns = (features, level, parent, box, file_indices)
    return Bag(*(parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in columns))


def check_feature_counts(files: list[FeatureFile]) -> None:
    """Raise `InputError` if `files` differ in their number of features."""
    if len({file.shape[1] for file in files}) > 1:
        counts = ", ".join(f"{file.path} has {file.shape[1]}" for file in files)
        raise InputError(f"one patient's files differ in their number of features: {counts}")


def group_slides(files: list[FeatureFile]) -> list[list[int]]:
    """Return for each slide the indices of its `files`, coarsest first."""
    indices_by_stem: dict[str, list[int]] = {}
    for index, file in enumerate(files):
        indices_by_stem.setdefault(file.path.stem, []).append(index)
    slides = []
    for stem, group in indices_by_stem.items():
        sizes = {files[index].patch_size for index in group}
        if len(sizes) == 1:
            slides += [[index] for index in group]
        elif len(sizes) == len(group) and len({files[index].unit for index in group}) == 1:
            slides.append(sorted(group, key=lambda index: -(files[index].patch_size or 0)))
        else:
            raise InputError(
                f"the files named {stem} cannot be ordered as magnifications of one slide: each needs "
                "coords in the same unit and its own patch size. Give different slides distinct names."
            )
    if len({len(slide) for slide in slides}) > 1:
        counts = ", ".join(f"{files[slide[0]].path.stem} has {len(slide)}" for slide in slides)
        raise InputError(f"one patient's slides must have the same number of magnifications, but {counts}")
    return slides


def _find_parents(file: FeatureFile, coarser: list[tuple[FeatureFile, int]]) -> np.ndarray:
    """Return each patch's parent index, given the `coarser` files and their first rows in the bag."""
    from scipy.spatial import KDTree

    parent = np.full(file.shape[0], -1)
    for other, start in coarser:
        distance, nearest = KDTree(_compute_centers(other)).query(_compute_centers(file), p=np.inf)
        parent = np.where(2 * distance <= other.patch_size, start + nearest, parent)
    return parent


def _compute_centers(file: FeatureFile) -> np.ndarray:
    assert file.corners is not None and file.patch_size
    return file.corners + file.patch_size / 2


def _compute_boxes(file: FeatureFile) -> np.ndarray:
    if not file.in_pixels or file.corners is None:
        return np.zeros((file.shape[0], 4))
    boxes = np.hstack([file.corners, np.full_like(file.corners, file.patch_size)])
    return boxes / file.mpp if file.unit == "um" and file.mpp else boxes


def _read_values(header: FeatureFile) -> np.ndarray:
    with _open_hdf5(header.path) as file:
        values = _get_features_dataset(file, header.path)[()].reshape(header.shape)
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    max_magnitudes = np.maximum(values.max(axis=1), -values.min(axis=1))  # NaN propagates
    if invalid_count := np.count_nonzero(~(max_magnitudes <= MAX_ABSOLUTE_VALUE)):
        raise InputError(
            f"{header.path} has features that are NaN, infinite or beyond {MAX_ABSOLUTE_VALUE:g} in "
            f"{invalid_count} of its {len(values)} patches. Extract them again; half precision can overflow."
        )
    return values


def _check_size(description: str, n_patches: int, n_features: int) -> None:
    if n_patches > MAX_PATCHES or n_patches * n_features > MAX_VALUES:
        raise InputError(
            f"{description} has {n_patches:,} patches of {n_features:,} features; the limits are "
            f"{MAX_PATCHES:,} patches and {MAX_VALUES:,} values. Use larger patches or a lower magnification."
        )


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if path.suffix.lower() in (".pt", ".pth", ".pkl"):
        raise InputError(f"{path} is a pickle, which is unsafe to load. Use the corresponding .h5 file.")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises these for corrupt files
        raise InputError(f"{path} is damaged or is not an HDF5 file: {error}") from error


def _get_dataset(file: Any, name: str, path: Path) -> Any:
    """Return the numeric dataset `name`, which must be stored in `file` itself, or None if it is absent."""
    import h5py

    link = file.get(name, getlink=True)
    if link is None:
        return None
    if isinstance(link, h5py.HardLink):
        data = file[name]
        if not isinstance(data, h5py.Dataset) or data.dtype.kind not in "fiub":
            raise InputError(f"{path}: `{name}` is not an array of numbers")
        if not data.is_virtual and not data.external:
            return data
    raise InputError(f"{path}: `{name}` is a link or has external storage. Store it in the file.")


def _get_features_dataset(file: Any, path: Path) -> Any:
    data = _get_dataset(file, "features", path)
    data = _get_dataset(file, "feats", path) if data is None else data
    if data is None:
        raise InputError(f"{path} has no `features` or `feats`. Use the files from feature extraction.")
    if not data.size:
        raise InputError(f"{path} has no patches, probably because no tissue was detected on the slide")
    if data.ndim == 1 or file.attrs.get("feat_type") in ("slide", "patient"):
        raise InputError(f"{path} has one vector for a whole slide or patient. Use the patch features.")
    if data.ndim < 2 or data.shape[:-2] not in ((), (1,)):
        raise InputError(f"{path} has features of shape {data.shape}, not (patches, features)")
    return data


def _parse_number(attributes: Any, name: str) -> float | None:
    """Return a positive number or None. TRIDENT writes a missing one as text, and CLAM one per axis."""
    with suppress(KeyError, IndexError, TypeError, ValueError):
        value = float(np.ravel(attributes[name])[0])
        return value if 0 < value < np.inf else None
    return None


def _parse_level0_size(attributes: Any) -> float | None:
    """Return the side of a patch in level-0 pixels, if `attributes` record it."""
    size, downsample = _parse_number(attributes, "patch_size"), _parse_number(attributes, "downsample")
    level0, target = (_parse_number(attributes, f"{name}_magnification") for name in ("level0", "target"))
    if level0 and target:
        downsample = level0 / target
    return _parse_number(attributes, "patch_size_level0") or (size and downsample and size * downsample)


def _read_encoder(attribute: Any) -> str | None:
    """Return the encoder's name, without the hash of its own code that some STAMP versions append."""
    name = attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)
    name = re.sub(r"-[0-9a-f]{8}$", "", name.strip().casefold())
    return None if name in ("", "none") else name


def _parse_micron_tiling(attributes: Any) -> Extraction:
    """Return the tiling that STAMP records."""
    microns = _parse_number(attributes, "tile_size_um") or _parse_number(attributes, "tile_size")
    pixels = _parse_number(attributes, "tile_size_px")
    magnification = MPP_AT_1X * pixels / microns if pixels and microns else None
    return Extraction(None, magnification, pixels, microns)


def _parse_pixel_tiling(attributes: Any, mpp: float | None) -> Extraction:
    """Return the tiling that TRIDENT or CLAM records. `mpp` serves if no magnification is recorded."""
    pixels, level0_pixels = _parse_number(attributes, "patch_size"), _parse_level0_size(attributes)
    if scan_magnification := _parse_number(attributes, "level0_magnification"):
        mpp = MPP_AT_1X / scan_magnification
    microns = level0_pixels * mpp if level0_pixels and mpp else None
    return Extraction(None, _parse_number(attributes, "target_magnification"), pixels, microns, level0_pixels)


def _read_clam_attributes(path: Path, corners: np.ndarray) -> dict[str, Any]:
    """Return the attributes of `coords` in CLAM's `patches/<id>.h5`, if that lists the same patches."""
    for directory in path.absolute().parents[:3]:
        other = directory / "patches" / path.name
        with suppress(InputError), _open_hdf5(other) as file:
            coords = _get_dataset(file, "coords", other)
            if coords is not None and coords.shape == corners.shape and (coords[()] == corners).all():
                return dict(coords.attrs)
    return {}


def _estimate_grid_step(corners: np.ndarray) -> float | None:
    """Return the modal nearest-neighbor distance, since each tissue fragment may have its own grid."""
    from scipy.spatial import KDTree

    corners = np.unique(corners, axis=0)
    if len(corners) < 2:
        return None
    distances = KDTree(corners).query(corners[:: 1 + len(corners) // 2000], k=2, p=np.inf)[0][:, 1]
    steps, counts = np.unique(distances, return_counts=True)
    return float(steps[counts.argmax()])
