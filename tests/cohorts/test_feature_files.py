from itertools import product

import h5py
import numpy as np
import pytest

from ovlib.cohorts import feature_files
from ovlib.cohorts.feature_files import describe_features, read_features
from ovlib.errors import InputError


def write_hdf5(path, attrs=None, coord_attrs=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attrs or {})
        if coord_attrs:
            file["coords"].attrs.update(coord_attrs)
    return path


def make_grid(step, n, start=0):
    return start + step * np.array(list(product(range(n), repeat=2)))


def write_trident_file(path, size, coords):
    """Write each patch's box as its features, so that a permutation of rows is detectable."""
    features = np.column_stack([coords, np.full((len(coords), 2), size)]).astype("f4")
    return write_hdf5(path, coord_attrs={"patch_size_level0": size}, features=features, coords=coords)


def test_read_features_returns_flat_bag_without_coords(tmp_path):
    values = np.random.default_rng(0).random((5, 3))
    path = write_hdf5(tmp_path / "a.h5", features=values)
    bag = read_features([path, write_hdf5(tmp_path / "b.h5", features=values[:2])])
    np.testing.assert_array_equal(bag.features, np.vstack([values, values[:2]]))
    assert bag.file.tolist() == [0] * 5 + [1] * 2
    assert not bag.level.any() and not bag.box.any() and (bag.parent == -1).all()
    assert describe_features(path).shape == (5, 3) and not describe_features(path).in_pixels


def test_clam_patch_size_uses_patch_file_or_grid_step(tmp_path):
    coords = np.vstack(
        [make_grid(512, 3), make_grid(512, 2, start=5007)]
    )  # two fragments, each with its grid
    path = write_hdf5(tmp_path / "features/h5_files/a.h5", features=np.ones((13, 2)), coords=coords)
    np.testing.assert_array_equal(read_features([path]).box, np.hstack([coords, np.full((13, 2), 512)]))

    attributes = {"patch_size": 256, "downsample": (4.0, 4.0)}
    write_hdf5(tmp_path / "patches/a.h5", coord_attrs=attributes, coords=coords)
    assert describe_features(path).patch_size == 1024
    write_hdf5(tmp_path / "patches/a.h5", coord_attrs=attributes, coords=coords + 1)  # from another run
    assert describe_features(path).patch_size == 512


def test_trident_patch_size_ignores_none_string(tmp_path):
    attributes = {
        "patch_size_level0": "None",
        "patch_size": 256,
        "level0_magnification": 40,
        "target_magnification": 10,
    }
    path = write_hdf5(tmp_path / "a.h5", coord_attrs=attributes, features=np.ones((1, 2)), coords=[[8, 9]])
    assert read_features([path]).box.tolist() == [[8, 9, 1024, 1024]]


def test_stamp_boxes_convert_to_pixels_only_with_mpp(tmp_path):
    def write_stamp_file(directory, size, n):
        attrs = {"unit": "um", "tile_size_um": size, "tile_size_px": 224}
        return write_hdf5(
            tmp_path / directory / "a.h5", attrs, feats=np.ones((n * n, 3), "f2"), coords=make_grid(size, n)
        )

    paths = [write_stamp_file("coarse", 256.0, 1), write_stamp_file("fine", 128.0, 2)]
    scaled, unscaled = read_features(paths, [0.5, 0.5]), read_features(paths)
    assert scaled.box[[0, 4]].tolist() == [[0, 0, 512, 512], [256, 256, 256, 256]]
    assert scaled.features.dtype == np.float32
    assert not unscaled.box.any() and unscaled.parent.tolist() == scaled.parent.tolist() == [-1, 0, 0, 0, 0]
    assert describe_features(paths[0], 0.5).in_pixels and not describe_features(paths[0]).in_pixels


@pytest.mark.parametrize("seed", range(5))
def test_read_features_parents_match_brute_force_search(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sizes = [1024, 512, 128]
    paths = []
    for slide, size in product("ab", sizes):
        coords = rng.permutation(make_grid(size, 2048 // size))
        paths.append(
            write_trident_file(tmp_path / str(size) / f"{slide}.h5", size, coords[: len(coords) * 3 // 4])
        )
    paths = list(rng.permutation(paths))
    bag = read_features(paths)

    np.testing.assert_array_equal(bag.features, bag.box)
    assert [sizes[level] for level in bag.level] == [int(paths[i].parent.name) for i in bag.file]
    slide = np.array([paths[i].stem for i in bag.file])
    for row, (x, y, side, _) in enumerate(bag.box):
        offset = np.array([x, y]) + side / 2 - bag.box[:, :2]
        covers = ((offset >= 0) & (offset < bag.box[:, 2:])).all(axis=1)
        ancestors = np.flatnonzero(covers & (slide == slide[row]) & (bag.level < bag.level[row]))
        assert bag.parent[row] == max(ancestors, key=bag.level.__getitem__, default=-1)


def test_read_features_rejects_incompatible_files(tmp_path):
    a, b = (write_trident_file(tmp_path / directory / "a.h5", 256, make_grid(256, 2)) for directory in "xy")
    coarse, other = (
        write_trident_file(tmp_path / "a.h5", 512, make_grid(512, 1)),
        write_trident_file(tmp_path / "b.h5", 256, make_grid(256, 1)),
    )
    assert not read_features([a, b]).level.any()
    with pytest.raises(InputError, match="cannot be ordered"):
        read_features([a, b, coarse])
    with pytest.raises(InputError, match="same number of magnifications"):
        read_features([a, coarse, other])
    with pytest.raises(InputError, match="number of features"):
        read_features([a, write_hdf5(tmp_path / "c.h5", features=np.ones((2, 5)))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"features": np.ones(8)}, "whole slide"),
        ({"feats": np.ones((1, 8)), "attrs": {"feat_type": "patient"}}, "whole slide"),
        ({"features": np.ones(0)}, "no patches"),
        ({"features": np.ones((0, 8))}, "no patches"),
        ({"features": h5py.Empty("f4")}, "no patches"),
        ({"features": np.ones((2, 3, 4))}, "shape"),
        ({"features": [[1, np.nan], [1, 1], [np.inf, 0]]}, "in 2 of its 3"),
        ({"features": [[b"a"]]}, "not an array of numbers"),
        ({"coords": np.ones((2, 2))}, "no `features`"),
        ({"features": np.ones((3, 2)), "coords": np.ones((2, 2))}, "coords of shape"),
    ],
)
def test_read_features_rejects_invalid_datasets(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_features([write_hdf5(tmp_path / "a.h5", **content)])


def test_read_features_rejects_unreadable_files(tmp_path):
    content = write_hdf5(tmp_path / "a.h5", features=np.ones((100, 100))).read_bytes()
    (tmp_path / "truncated.h5").write_bytes(content[:5000])
    (tmp_path / "a.pt").write_bytes(b"\x80")
    for name, message in [("truncated.h5", "damaged"), ("a.pt", "pickle"), ("none.h5", "does not exist")]:
        with pytest.raises(InputError, match=message):
            read_features([tmp_path / name])


@pytest.mark.parametrize("storage", ["external link", "soft link", "virtual", "raw"])
def test_read_features_rejects_external_data(tmp_path, storage):
    other = str(write_hdf5(tmp_path / "other.h5", features=np.ones((2, 2))))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features" if storage == "external link" else "hop"] = h5py.ExternalLink(other, "features")
        if storage == "soft link":
            file["features"] = h5py.SoftLink("/hop")
        if storage == "virtual":
            layout = h5py.VirtualLayout((2, 2), "f8")
            layout[:] = h5py.VirtualSource(other, "features", (2, 2))
            file.create_virtual_dataset("features", layout)
        if storage == "raw":
            file.create_dataset("features", (2, 2), "u1", external=[(other, 0, 4)])
    with pytest.raises(InputError, match="link or has external storage"):
        read_features([tmp_path / "a.h5"])


def test_read_features_checks_size_limits_before_reading(tmp_path):
    def write_unallocated_file(name, shape):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("features", shape, "f4", chunks=(1, 1))
        return tmp_path / name

    max_patches = feature_files.MAX_PATCHES
    assert describe_features(write_unallocated_file("a.h5", (max_patches, 4))).shape == (max_patches, 4)
    for paths in (
        [tmp_path / "a.h5", write_unallocated_file("b.h5", (1, 4))],
        [write_unallocated_file("c.h5", (2, 10**12))],
    ):
        with pytest.raises(InputError, match="limits"):
            read_features(paths)
