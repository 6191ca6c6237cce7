import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ovlib
from ovlib._utils import cache, serialization
from ovlib._utils.files import get_cache_directory
from ovlib.features.base import PatchFeatures
from ovlib.models.lsvm import ContextLSVM
from ovlib.models.tuning import Tuned
from ovlib.study.study import Study
from tests.cohort_files import write_cohort, write_region, write_sheet

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
PACKAGE = Path(ovlib.__file__).parent
SETTINGS = {}


class ScaledMeanColor(PatchFeatures):
    learns = False

    def transform(self, patches, level):
        SETTINGS["patch_count"] += len(patches)
        return SETTINGS["sign"] * patches.mean(axis=(1, 2), dtype=np.float32)


class LearnedMeanColor(ScaledMeanColor):
    learns = True

    def fit(self, samples):
        self.sign_ = SETTINGS["sign"]
        return self

    def transform(self, patches, level):
        return self.sign_ * patches.mean(axis=(1, 2), dtype=np.float32)


class SignedLSVM(ContextLSVM):
    def fit(self, bags, y):
        self.sign_ = SETTINGS["sign"]
        return super().fit(bags, y)

    def class_scores(self, bags):
        return self.sign_ * super().class_scores(bags)


@pytest.fixture
def study(empty_cache, tmp_path):
    SETTINGS.update(sign=1, patch_count=0)
    return Study(
        write_sheet(write_cohort(tmp_path, write_region, ".png", 8), tmp_path / "labels.csv"), "smoke"
    )


def list_entries(section):
    return sorted(get_cache_directory(section).rglob("*"))


@pytest.mark.parametrize("features", [ScaledMeanColor(), LearnedMeanColor()], ids=repr)
def test_cache_recomputes_user_features_after_global_changes(study, features):
    names = list(study.patients)
    before = study.bags(features, names)
    SETTINGS["sign"] = -1
    for name, bag in study.bags(features, names).items():
        assert (bag.features < 0).all()
        np.testing.assert_array_equal(bag.features, -before[name].features)


@pytest.mark.parametrize("features", [ScaledMeanColor(), LearnedMeanColor()], ids=repr)
def test_cache_retains_no_entries_for_user_features(study, features):
    model, names = study.model("svm", C=1.0), list(study.patients)
    assert study.evaluate(features, model, study.folds(2)).predictions.eval("label == predicted").all()
    SETTINGS["sign"] = 0
    assert not study.evaluate(features, model, study.folds(2)).predictions.eval("label == predicted").all()
    study.fit(features, model, names)
    for section in ("transient", "features", "dictionaries", "models", "results"):
        assert list_entries(section) == []


def test_evaluate_encodes_user_features_once_for_all_splits(study):
    bags = study.bags(ScaledMeanColor(), list(study.patients))
    SETTINGS["patch_count"] = 0
    study.evaluate(ScaledMeanColor(), Tuned(ContextLSVM()), study.folds(4))
    assert 0 < SETTINGS["patch_count"] <= sum(len(bag.level) for bag in bags.values())


def test_cache_refits_user_model_and_retains_builtin_features(study):
    features, model, names = study.features("haralick"), Tuned(SignedLSVM()), list(study.patients)
    before = study.evaluate(features, model, study.folds(2)).predictions
    assert study.fit(features, model, names).model_.sign_ == 1
    SETTINGS["sign"] = -1
    after = study.evaluate(features, model, study.folds(2)).predictions
    assert (after["predicted"] != before["predicted"]).all()
    assert study.fit(features, model, names).model_.sign_ == -1
    assert list_entries("features")


def test_get_cache_path_deletes_expired_transient_entries(empty_cache):
    abandoned, active = get_cache_directory("transient/abandoned"), get_cache_directory("transient/active")
    os.utime(abandoned, (0, 0))
    key = serialization.compute_digest(ScaledMeanColor())
    cache.write_entry(cache.get_cache_path("features", key), 1)
    assert cache.read_entry(cache.get_cache_path("features", key)) == 1
    del key
    assert list_entries("transient") == [active]


def test_get_versions_hashes_all_sources_except_plots_report_and_cli(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "ovlib", ignore=shutil.ignore_patterns("__pycache__"))

    def compute_version():
        script = "from ovlib._utils.cache import get_versions; print(get_versions()['ovlib'])"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()

    for name in ("plots", "report", "cli"):
        (package / name / "new_module.py").write_text("EDITED = True\n")
    versions = [compute_version()]
    for name in ("errors.py", "study/new_module.py"):
        with (package / name).open("a") as file:
            file.write("EDITED = True\n")
        versions.append(compute_version())
    assert versions[0] == cache.get_versions()["ovlib"] and len(set(versions)) == 3


@pytest.mark.parametrize("library", ["numpy", "sklearn", "cv2", "imagecodecs"])
def test_get_cache_path_depends_on_library_versions(library, monkeypatch):
    before = cache.get_cache_path("features", 1)
    monkeypatch.setattr(f"{library}.__version__", "0.0")
    monkeypatch.setattr(cache, "get_versions", cache.get_versions.__wrapped__)
    assert cache.get_cache_path("features", 1) != before


@needs_posix
@pytest.mark.parametrize("is_existing", [False, True])
def test_get_cache_directory_restricts_all_sections_except_downloads(empty_cache, is_existing, request):
    previous_umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(previous_umask))
    store = empty_cache / "ovlib-store"
    for section in ("scans", "sheets/key", "downloads/ebhi"):
        (store / section).mkdir(parents=True) if is_existing else get_cache_directory(section)
    get_cache_directory("features")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (empty_cache, store, *store.iterdir())}
    private = dict.fromkeys(("scans", "sheets", "features"), 0o700)
    assert modes == {"cache": 0o755, "ovlib-store": 0o711, "downloads": 0o755, **private}


def test_get_versions_lists_every_imported_numerical_library():
    paths = [
        path
        for name in ("slides", "features", "models", "baselines", "stats")
        for path in PACKAGE.glob(f"{name}/*.py")
    ]
    imports = {
        name for path in paths for name in re.findall(r"(?m)^(?:from|import) (\w+)", path.read_text("utf-8"))
    }
    assert imports - sys.stdlib_module_names - {"ovlib", "filelock", "lazy_loader"} <= set(
        cache.get_versions()
    )
