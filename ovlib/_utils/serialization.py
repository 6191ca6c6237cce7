"""Serialization without pickle: an uncompressed zip of one JSON document and its arrays.

In the document, every value but a JSON scalar is a list that starts with a type tag. A dict's order is
preserved, so dicts that differ only in order have different digests.
"""

import hashlib
import io
import json
import secrets
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ovlib.errors import InputError

DOCUMENT_NAME = "ovlib-state-1.json"

# The allow-list: the only classes that a file may instantiate, and the module that defines each.
CLASSES = {
    "AttentionMIL": "baselines.attention",
    "AveragedLSVM": "models.averaged",
    "Bag": "models.bags",
    "BagScaler": "models.scaling",
    "ContextLSVM": "models.lsvm",
    "ConvexHullMILSVM": "models.convex_hull",
    "ConvolutionalCoder": "baselines.coder",
    "DeconvolutionFeatures": "baselines.deconvolution",
    "FineTunedCNN": "baselines.cnn",
    "FisherEncoder": "baselines.fisher",
    "Geometry": "slides.geometry",
    "HandcraftedFeatures": "baselines.handcrafted",
    "HaralickFeatures": "features.haralick",
    "KMeansEncoder": "features.kmeans",
    "KMeansFeatures": "features.dictionaries",
    "Layout": "slides.pyramid",
    "MILBoost": "baselines.milboost",
    "MILFLD": "baselines.milfld",
    "MILRVM": "baselines.rvm",
    "MergedKMeansFeatures": "features.dictionaries",
    "Model": "study.model_file",
    "NoveltyDetector": "models.novelty",
    "PatchSample": "features.base",
    "PixelMask": "slides._pixel_mask",
    "PooledRidge": "models.pooled",
    "RVM": "baselines.rvm",
    "SparseCodingFeatures": "baselines.sparse_coding",
    "TransformerFeatures": "baselines.transformer",
    "TransformerMIL": "baselines.transformer_mil",
    "Tuned": "models.tuning",
    "VotingSVM": "baselines.svm",
}


def dump(value: Any, path: Path) -> None:
    """Serialize `value` deterministically. Use `write_atomically` if `path` may have concurrent readers."""
    arrays: list[np.ndarray] = []
    document = json.dumps(_encode_value(value, arrays, for_digest=False))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), document)  # ZipInfo's default timestamp is constant
        for index, array in enumerate(arrays):
            member = zipfile.ZipInfo(f"{index}.npy")
            member.file_size = array.nbytes  # tells zipfile when it needs 64-bit sizes
            with archive.open(member, "w") as file:
                np.lib.format.write_array(file, array, version=(1, 0), allow_pickle=False)


def load(path: Path, renames: Mapping[str, str] = {}) -> Any:
    """Return the value that `dump` wrote. Raise `InputError` if the file is missing or invalid.

    `renames` maps the stored name of a fitted attribute, as "Class.attribute_", to its current name.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            declared_size = sum(max(member.file_size, member.compress_size) for member in members)
            if declared_size > Path(path).stat().st_size or any(member.compress_type for member in members):
                raise ValueError("a zip member is compressed, or the declared sizes exceed the file size")
            arrays = (_parse_array(archive.read(f"{index}.npy")) for index in range(len(members)))
            return _decode_node(json.loads(archive.read(DOCUMENT_NAME)), arrays, renames)
    except MemoryError:
        raise
    except Exception as error:  # corruption can raise nearly any exception of zipfile, json or NumPy
        raise InputError(f"{path} is damaged, or is not in ovlib's format: {error}") from error


class TransientKey(str):
    """A unique random digest. The cache keeps its entries only while this object exists."""

    finalizer: weakref.finalize

    def __reduce__(self) -> tuple:
        return str, (str(self),)  # a pickled copy owns no cache entries


class _ExternalCodeError(Exception):
    """The value contains an instance of a class that ovlib does not define."""


def compute_digest(value: Any) -> str:
    """Return the SHA-256 of `value`'s content. Unlike `dump`, this accepts any dataclass or estimator.

    A class defined outside ovlib may depend on globals, helpers or files that no hash can cover. A value
    that contains one therefore gets a new `TransientKey` at every call.
    """
    arrays: list[np.ndarray] = []
    try:
        hasher = hashlib.sha256(json.dumps(_encode_value(value, arrays, for_digest=True)).encode())
    except _ExternalCodeError:
        return TransientKey(secrets.token_hex(32))
    for array in arrays:
        hasher.update(repr((array.dtype.str, array.shape)).encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def _import_allowed_class(name: str) -> Any:
    if name not in CLASSES:
        raise ValueError(f"unknown class {name!r}, which is not in the allow-list")
    return getattr(import_module(f"ovlib.{CLASSES[name]}"), name)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _parse_array(member: bytes) -> np.ndarray:
    """Parse an .npy member. Unlike `np.load`, this never allocates the size that the header declares."""
    file = io.BytesIO(member)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    values = np.frombuffer(member, dtype, offset=file.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy()


def _encode_value(value: Any, arrays: list[np.ndarray], for_digest: bool) -> Any:
    """Return the JSON node for `value`. Arrays are appended to `arrays` in `_decode_node`'s read order."""

    def encode_tagged(tag: str, *parts: Any) -> list[Any]:
        return [tag, *(_encode_value(part, arrays, for_digest) for part in parts)]

    cls = type(value)
    match value:
        case np.generic():  # first, because some NumPy scalars are also Python floats or strings
            return encode_tagged("scalar", np.asarray(value))
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            arrays.append(np.asarray(value, order="C"))
            return ["array"]
        case Path():
            return encode_tagged("path", value.as_posix())
        case list():
            return encode_tagged("list", *value)
        case tuple():
            return encode_tagged("tuple", *value)
        case dict():
            return encode_tagged("dict", list(value), list(value.values()))
    if hasattr(cls, "get_params"):
        arguments = value.get_params(deep=False)
    elif is_dataclass(cls):
        arguments = {field.name: getattr(value, field.name) for field in fields(cls) if field.init}
    else:
        raise TypeError(f"type {cls.__name__} cannot be stored; use built-in values and numeric arrays")
    is_allowed = cls.__name__ in CLASSES and _import_allowed_class(cls.__name__) is cls
    if not (is_allowed or for_digest):
        raise TypeError(f"{cls.__qualname__} cannot be stored: it is not in serialization.CLASSES")
    if not cls.__module__.startswith("ovlib."):
        raise _ExternalCodeError
    attributes = getattr(value, "__dict__", {})
    fitted = {key: attributes[key] for key in sorted(attributes) if _is_fitted_name(key)}
    if for_digest and hasattr(cls, "describe_runtime"):  # optional libraries and hardware that affect results
        fitted["runtime"] = value.describe_runtime()
    name = cls.__name__ if is_allowed else f"{cls.__module__}.{cls.__qualname__}"
    return encode_tagged("object", name, arguments, fitted)


def _decode_node(node: Any, arrays: Iterator[np.ndarray], renames: Mapping[str, str]) -> Any:
    if not isinstance(node, list):
        return node
    match [_decode_node(part, arrays, renames) for part in node]:
        case ["array"]:
            return next(arrays)
        case ["scalar", array]:
            return array[()]
        case ["path", text]:
            return Path(text)
        case ["list", *items]:
            return items
        case ["tuple", *items]:
            return tuple(items)
        case ["dict", keys, values]:
            return dict(zip(keys, values, strict=True))
        case ["object", name, arguments, fitted] if all(map(_is_fitted_name, fitted)):
            instance = _import_allowed_class(name)(**arguments)
            vars(instance).update({renames.get(f"{name}.{key}", key): value for key, value in fitted.items()})
            return instance
    raise ValueError(f"unknown tag or malformed node {node!r:.80}")
