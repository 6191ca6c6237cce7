"""The names, parameters and options that the documentation of release 0.2.0 shows keep working."""

import inspect
from pkgutil import resolve_name

import pytest

from ovlib.cli.parser import build_parser

# Each callable's documented parameters, in their positional order.
SIGNATURES = {
    "ovlib:Bag": "features level parent box",
    "ovlib:ContextLSVM": "C n_salient inference class_weight",
    "ovlib:ContextLSVM.explain": "self bag",
    "ovlib:ConvexHullMILSVM": "C class_weight penalty positive",
    "ovlib:KMeansEncoder": "n_words receptive_field stride random_state",
    "ovlib:KMeansEncoder.words": "self",
    "ovlib:stats.agreement": "ratings",
    "ovlib:stats.delong_test": "y a b",
    "ovlib:stats.hanley_mcneil_test": "y a b",
    "ovlib.cli:main": "",
    "ovlib.cohorts.public:ebhi": "",
    "ovlib.cohorts.public:feature_bags": "name",
    "ovlib.cohorts.public:holmquist": "",
    "ovlib.cohorts.public:sample": "name",
    "ovlib.cohorts.download:checksums": "",
    "ovlib.cohorts.download:fetch": "",
    "ovlib.cohorts.feature_files:describe_features": "path mpp",
    "ovlib.cohorts.feature_files:read_features": "paths mpps",
    "ovlib.cohorts.manifest:check_manifest": "path slides clinical label_column mpp need_labels",
    "ovlib.cohorts.manifest:read_manifest": "path slides clinical label_column mpp need_labels",
    "ovlib.cohorts.phantom:duct_phantom": "n_cases seed",
    "ovlib.cohorts.phantom:ovarian_phantom": "counts root_microns mpp seed",
    "ovlib.cohorts.phantom:salient_share": "entry boxes",
    "ovlib.cohorts.phantom:write_slide": "path subtype size_px mpp seed",
    "ovlib.cohorts.ratings:read_ratings": "path",
    "ovlib.features.dictionaries:MergedKMeansFeatures": "",
    "ovlib.features.dictionaries:normalise_stain": "patches",
    "ovlib.models.averaged:AveragedLSVM": "C n_salient pooled",
    "ovlib.models.inference:select_exact": "scores parent n_salient",
    "ovlib.models.pooled:PooledRidge": "",
    "ovlib.models.scaling:BagScaler": "flat",
    "ovlib.slides.pyramid:Geometry": "",
    "ovlib.slides.pyramid:plan": "slide kind geometry n_roots",
    "ovlib.slides.pyramid:read_root": "slide layout root",
    "ovlib.slides.qupath:geojson": "",
    "ovlib.slides.reader:open_slide": "path",
    "ovlib.study.model_file:Model.load": "path",
    "ovlib.study.prediction:predict": "model inputs",
    "ovlib.study.study:Study": "cohort profile seed n_roots",
    "ovlib.study.study:Study.bags": "self features train levels",
    "ovlib.study.study:Study.dundar_folds": "self",
    "ovlib.study.study:Study.evaluate": "self features model splits levels",
    "ovlib.study.study:Study.features": "self name",
    "ovlib.study.study:Study.fit": "self features model train levels",
    "ovlib.study.study:Study.folds": "self n_folds repeats",
    "ovlib.study.study:Study.half_splits": "self",
    "ovlib.study.study:Study.model": "self name",
}
SHEET_OPTIONS = "--slides d --clinical t --label-column c --mpp 0.5"
METHOD_OPTIONS = (
    "--features kmeans --model lsvm --dictionary mix --faithful --positive a --levels 3 --roots 3 "
    f"--profile smoke --seed 1 --scheduler address {SHEET_OPTIONS}"
)
COMMAND_LINES = [
    f"check sheet --json {SHEET_OPTIONS}",
    f"evaluate cohort --out d --folds 2 --repeats 1 --by-site {METHOD_OPTIONS}",
    f"train cohort --out f {METHOD_OPTIONS}",
    f"predict model a b --out d --scheduler address {SHEET_OPTIONS}",
    "agreement ratings --order low high --json",
    f"reproduce --cohort a --only 01 --out d --positive a --ratings t --profile paper {SHEET_OPTIONS}",
    "lab d --student --no-launch",
    "cache --clear",
]


@pytest.mark.parametrize(("name", "parameters"), SIGNATURES.items())
def test_callable_keeps_its_import_path_and_parameters(name, parameters):
    expected = parameters.split()
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(expected)] == expected


def test_exceptions_keep_their_import_paths_and_base_classes():
    assert issubclass(resolve_name("ovlib.errors:InputError"), ValueError)
    assert issubclass(resolve_name("ovlib.errors:Unavailable"), RuntimeError)


@pytest.mark.parametrize("command_line", COMMAND_LINES, ids=lambda line: line.split()[0])
def test_command_accepts_its_options(command_line):
    assert build_parser().parse_args(command_line.split()).command == command_line.split()[0]
