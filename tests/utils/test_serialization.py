import io
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from ovlib._utils import serialization
from ovlib.errors import InputError
from ovlib.models.bags import Bag


@pytest.fixture
def file(tmp_path):
    return tmp_path / "value.zip"


def dump_and_load(value, file):
    serialization.dump(value, file)
    written, loaded = file.read_bytes(), serialization.load(file)
    serialization.dump(loaded, file)
    assert file.read_bytes() == written
    assert serialization.compute_digest(loaded) == serialization.compute_digest(value)
    return loaded


BUILTIN_VALUES = [
    *(None, True, 1, 1.0, "1", 10**30, -0.0, 0.1, float("inf"), float("nan"), "", "é\0\n", Path("1")),
    *(np.float32(1), np.float64(1), np.int64(1), np.bool_(True), np.str_("1")),
    *([], (), {}, [1], (1,), ["array"], [[1], 2], [[1, 2]], {1: 2}, {"1": 2}, {"b": 1, "a": (None, [2])}),
]
ARRAYS = [
    np.arange(6).reshape(2, 3),
    np.arange(6).reshape(3, 2),
    np.arange(6).reshape(2, 3).T,
    np.arange(6)[::2],
    np.zeros(2, "f4"),
    np.zeros(2, "i4"),
    np.zeros((0, 3)),
    np.array(2.5),
    np.array(["UDH", "DCIS"]),
]


@pytest.mark.parametrize("value", BUILTIN_VALUES, ids=ascii)
def test_round_trip_preserves_builtin_types(value, file):
    assert repr(dump_and_load(value, file)) == repr(value)


@pytest.mark.parametrize("array", ARRAYS)
def test_round_trip_preserves_array_shape_and_dtype(array, file):
    loaded = dump_and_load(array, file)
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.writeable


def test_compute_digest_distinguishes_values():
    assert len({serialization.compute_digest(value) for value in BUILTIN_VALUES + ARRAYS}) == len(
        BUILTIN_VALUES + ARRAYS
    )


def test_round_trip_preserves_bag(file):
    bag = Bag(np.eye(3, dtype="f4"), [0, 1, 1], [-1, 0, 0])
    loaded = dump_and_load({"bags": [bag]}, file)["bags"][0]
    for name, column in vars(bag).items():
        np.testing.assert_array_equal(getattr(loaded, name), column, strict=True)


def test_dump_is_readable_by_numpy_load(file):
    serialization.dump([np.arange(3), {"a": np.eye(2)}], file)
    with np.load(file) as archive:
        np.testing.assert_array_equal(archive["1"], np.eye(2))


def test_dump_is_deterministic_across_processes(file):
    source = "{'a': [1.5, 'x'], 2: np.arange(3)}"
    script = (
        f"import sys, numpy as np; from {serialization.__name__} import dump; dump({source}, sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, file], check=True, env=os.environ | {"TZ": "UTC-9"})
    serialization.dump({"a": [1.5, "x"], 2: np.arange(3)}, file.with_name("expected"))
    assert file.read_bytes() == file.with_name("expected").read_bytes()


def test_unlisted_classes_are_hashed_but_not_dumped(file):
    @dataclass
    class Bag:
        size: int

    values = [Bag(1), Bag(2), Ridge(), Ridge(alpha=2), Ridge().fit([[0], [1]], [0, 1])]
    assert len({serialization.compute_digest(value) for value in values}) == len(values)
    for value in (*values, print, {1}, np.array([None]), pd.Series([1])):
        with pytest.raises(TypeError, match="cannot be stored"):
            serialization.dump(value, file)
    assert not file.exists()


def test_load_detects_truncation_and_corruption(file):
    value = {"weights": np.arange(4.0), "name": "x"}
    serialization.dump(value, file)
    content = file.read_bytes()
    for offset in range(len(content)):
        file.write_bytes(content[:offset])
        with pytest.raises(InputError):
            serialization.load(file)
        file.write_bytes(content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :])
        try:
            loaded = serialization.load(file)
        except InputError:
            continue
        assert serialization.compute_digest(loaded) == serialization.compute_digest(value)


def make_npy_member(dtype, shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(8)


EMPTY_DICT = ["dict", ["list"], ["list"]]


@pytest.mark.parametrize(
    ("document", "member", "compression", "message"),
    [
        (["object", "Ridge", EMPTY_DICT, EMPTY_DICT], b"", 0, "unknown class 'Ridge'"),
        (
            ["object", "Bag", EMPTY_DICT, ["dict", ["list", "__class__"], ["list", 1]]],
            b"",
            0,
            "malformed node",
        ),
        (["array"], make_npy_member("<f8", (10**12,)), 0, "reshape"),
        (["array"], make_npy_member("|O", (1,)), 0, "OBJECT"),
        (["list", ["array"], ["array"]], make_npy_member("<f8", (1,)), 0, "1.npy"),
        (1, bytes(10**6), zipfile.ZIP_DEFLATED, "compressed"),
    ],
    ids=["class", "attribute", "size", "pickle", "missing", "compressed"],
)
def test_load_rejects_invalid_archives(file, document, member, compression, message):
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr(serialization.DOCUMENT_NAME, json.dumps(document))
        archive.writestr("0.npy", member)
    with pytest.raises(InputError, match=message):
        serialization.load(file)
