"""From patients to bags: fitting feature extractors, and caching the features that they compute."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.base import clone

from ovlib._utils import cache
from ovlib._utils.eviction import KEEP_SUFFIX
from ovlib._utils.parallel import parallel_map, show_progress
from ovlib.cohorts import read_features
from ovlib.cohorts.scan import Patient
from ovlib.errors import InputError
from ovlib.features import PatchFeatures, PatchSample
from ovlib.models.bags import MAX_IN_MEMORY_VALUES, Bag
from ovlib.models.streaming import BagSpool
from ovlib.slides.samples import stack_crops
from ovlib.study.encoding import Encoder, Encoding, encode_patient
from ovlib.study.estimators import compute_cache_key, get_flag, require_methods
from ovlib.study.splits import Split

TRAINING_PATCH_COUNT = 1_200  # per level, divided equally among the training patients

type Levels = Iterable[int] | None
type Encodings = dict[str, dict[str, Encoding]]  # by patient, then by `Encoder.key`


@dataclass(frozen=True)
class FeatureStore:
    """The bags of `patients` under any feature extractor. `features=None` reads their feature files."""

    patients: Mapping[str, Patient]
    seed: int = 0

    def sort_by_content(self, names: Iterable[str]) -> list[str]:
        """Return the patients in an order that depends on neither their names nor the sheet's rows."""
        return sorted(names, key=lambda name: self.patients[name].digests)

    def identify_patients(self, names: Iterable[str]) -> str:
        """Return a cache key for these bags' content, tiling and labels, and for which share a patient."""
        bags, groups = [self.patients[name] for name in names], dict[str, int]()
        return repr([(b.key, b.label, groups.setdefault(b.entries[0].patient, len(groups))) for b in bags])

    def fit_encoders(
        self, features: PatchFeatures | None, training_sets: Sequence[Sequence[str]], levels: Levels
    ) -> list[list[Encoder]]:
        """Return one encoder per level, coarsest first, for each training set. None selects all levels."""
        encoders: list[list[Encoder]] = [[] for _ in training_sets]
        if features is None and not any(patient.layouts for patient in self.patients.values()):
            return encoders
        require_methods("features", features, "fit", "transform")
        requested = [0] if get_flag(features, "whole_regions") else None if levels is None else sorted(levels)
        jobs = []
        for index, names in enumerate(training_sets):
            available = sorted({level for name in names for level in self.patients[name].levels})
            if requested is not None and not (requested and set(requested) <= set(available)):
                raise InputError(f"levels must be a non-empty subset of {available}, got {requested}")
            selected = requested or available
            if get_flag(features, "per_level"):
                jobs += [(index, [level], [level]) for level in selected]
            else:
                jobs.append((index, available, selected))

        def run_job(job: tuple[int, list[int], list[int]]) -> list[Encoder]:
            index, sampled_levels, encoded_levels = job
            fitted, seconds = self._fit_features(features, training_sets[index], sampled_levels)
            return [Encoder(fitted, level, seconds) for level in encoded_levels]

        for (index, *_), result in zip(jobs, parallel_map(run_job, jobs, "Learning features"), strict=True):
            encoders[index] += result
        return encoders

    def load_bags(
        self, names: Iterable[str], encoders: Sequence[Encoder], levels: Levels = None, keep: bool = True
    ) -> dict[str, Bag]:
        """Return each patient's bag at the encoders' levels or, for feature files, at `levels`.

        The bags beyond `MAX_IN_MEMORY_VALUES` are read from a temporary file when they are used. `keep`
        exempts their cached features from `discard_fold_features`.
        """
        names, bags, value_count, spool = list(names), {}, 0, None
        encodings = self.iterate_encodings(names, encoders, keep)
        for name in show_progress(names, "Loading features"):
            patient = self.patients[name]
            bag = _build_bag(patient, encoders, next(encodings)) if encoders else _read_bag(patient, levels)
            value_count += bag.features.size
            if value_count > MAX_IN_MEMORY_VALUES:
                spool = spool or BagSpool()
                bag = spool.write_bag(bag)
            bags[name] = bag
        return bags

    def iterate_encodings(
        self, names: Sequence[str], encoders: Sequence[Encoder], keep: bool = True
    ) -> Iterator[dict[str, Encoding]]:
        """Yield each patient's features by `Encoder.key`. Absent or corrupt cache entries are computed."""
        computed: Encodings = defaultdict(dict)
        _raise_errors(self.prefetch_features(dict.fromkeys(names, encoders), computed))
        for name in names:
            paths = {encoder.key: self._get_path(name, encoder) for encoder in encoders}
            encodings = computed[name]
            encodings |= {key: cache.read_entry(path) for key, path in paths.items() if key not in encodings}
            _raise_errors(
                self._encode_patients({name: [e for e in encoders if not encodings[e.key]]}, computed)
            )
            for path in paths.values() if keep else []:
                path.with_suffix(KEEP_SUFFIX).touch()
            yield computed.pop(name)

    def prefetch_features(
        self, requests: Mapping[str, Sequence[Encoder]], out: Encodings | None = None
    ) -> dict[str, InputError]:
        """Cache features that may not fit in memory together. Return the error of each failed patient."""
        missing = {
            name: list({e.key: e for e in encoders if not self._get_path(name, e).exists()}.values())
            for name, encoders in requests.items()
        }
        return self._encode_patients(missing, out)

    def make_bag_loader(
        self, features: PatchFeatures | None, splits: Sequence[Split], levels: Levels
    ) -> Callable[[Split], dict[str, Bag]]:
        """Return a function from any split to its bags. Each slide is read once for all of `splits`."""

        def load_split(split: Split) -> dict[str, Bag]:
            if split not in splits:
                return self.make_bag_loader(features, [split], levels)(split)
            names = split.train + split.test
            return shared_bags or self.load_bags(names, encoders[splits.index(split)], levels, keep=False)

        shared_bags = None
        if splits and (features is None or not get_flag(features, "learns")):  # one set of bags serves all
            names = sorted({name for split in splits for name in split.train + split.test})
            shared_bags = self.load_bags(names, self.fit_encoders(features, [names], levels)[0], levels)
        elif splits:
            training_sets = list(dict.fromkeys(tuple(split.feature_patients) for split in splits))
            fitted = self.fit_encoders(features, training_sets, levels)
            encoders = [fitted[training_sets.index(tuple(split.feature_patients))] for split in splits]
            requests: dict[str, list[Encoder]] = defaultdict(list)
            for split, split_encoders in zip(splits, encoders, strict=True):
                for name in split.train + split.test:
                    requests[name] += split_encoders
            _raise_errors(self.prefetch_features(requests))
        return load_split

    def _fit_features(
        self, features: PatchFeatures | None, train: Sequence[str], levels: list[int]
    ) -> tuple[PatchFeatures, float]:
        """Return `features` fitted on the samples of `train` alone, and the seconds that fitting took."""
        train = self.sort_by_content(train)

        def fit_levels(levels: list[int]) -> tuple[PatchFeatures, float]:
            samples = {level: self._pool_samples(train, level) for level in levels}
            fitted, start_time = clone(features, safe=False), perf_counter()
            fitted.fit(samples)
            return fitted, perf_counter() - start_time

        if not get_flag(features, "learns"):
            return fit_levels([])[0], 0.0
        key = compute_cache_key((features, levels, self.identify_patients(train), self.seed))
        return cache.get_or_compute(cache.get_cache_path("dictionaries", key), lambda: fit_levels(levels))

    def _pool_samples(self, names: Sequence[str], level: int) -> PatchSample:
        patients = [self.patients[name] for name in names if level in self.patients[name].levels]
        crops, labels = [], []
        for patient in patients:
            patient_crops = patient.load_sample(level)[: ceil(TRAINING_PATCH_COUNT / len(patients))].copy()
            crops += list(patient_crops)
            labels += [patient.label] * len(patient_crops)
        order = np.random.default_rng(self.seed).permutation(len(crops))
        return PatchSample(stack_crops(crops)[order], np.array(labels)[order])

    def _encode_patients(
        self, requests: Mapping[str, Sequence[Encoder]], out: Encodings | None = None
    ) -> dict[str, InputError]:
        """Encode in parallel, cache each result as it arrives, and return the errors.

        Results are also added to `out`, until they exceed `MAX_IN_MEMORY_VALUES`.
        """
        names, value_count = [name for name, encoders in requests.items() if encoders], 0

        def store_result(index: int, result: tuple[list[Encoding], InputError | None]) -> InputError | None:
            nonlocal value_count
            name, (encodings, error) = names[index], result
            has_capacity = value_count <= MAX_IN_MEMORY_VALUES
            value_count += sum(features.size for features, _ in encodings)
            for encoder, encoding in zip(requests[name], encodings, strict=False):
                cache.write_entry(self._get_path(name, encoder), encoding)
                if out is not None and has_capacity:
                    out[name][encoder.key] = encoding
            return error

        if not (jobs := [(self.patients[name], requests[name]) for name in names]):
            return {}
        errors = parallel_map(_try_encode_patient, jobs, "Encoding", store_result, remote=True)
        return {name: error for name, error in zip(names, errors, strict=True) if error}

    def _get_path(self, name: str, encoder: Encoder) -> Path:
        return cache.get_cache_path("features", self.patients[name].key, encoder.key)


def _try_encode_patient(job: tuple[Patient, Sequence[Encoder]]) -> tuple[list[Encoding], InputError | None]:
    """Return the error instead of raising it, so that one unreadable slide does not cancel the other jobs."""
    try:
        return encode_patient(*job), None
    except InputError as error:
        return [], InputError(str(error))  # without its traceback, which would keep pixels in memory


def _raise_errors(errors: Mapping[str, InputError]) -> None:
    if errors:
        raise InputError("\n".join(dict.fromkeys(map(str, errors.values()))))


def _read_bag(patient: Patient, levels: Levels) -> Bag:
    bag = read_features([entry.path for entry in patient.entries], [entry.mpp for entry in patient.entries])
    return bag if levels is None else bag.select_levels(levels)


def _build_bag(patient: Patient, encoders: Sequence[Encoder], encodings: Mapping[str, Encoding]) -> Bag:
    """Join the layouts of the patient's files into one bag, and fill in the features of each level."""
    if get_flag(encoders[0].features, "whole_regions"):
        boxes = [layout.instance_boxes for layout in patient.layouts]
        bag = Bag.join([Bag(np.empty((len(box), 1)), box=box) for box in boxes])
    else:
        bag = Bag.join([Bag(np.empty((len(t.level), 1)), t.level, t.parent, t.box) for t in patient.layouts])
    if not (arrays := {e.level: encodings[e.key][0] for e in encoders if e.level in bag.level}):
        raise InputError(
            f"{patient.entries[0].path} is too small, or too blank, for any of the model's "
            f"levels {[encoder.level for encoder in encoders]}"
        )
    if len(widths := {array.shape[1] for array in arrays.values()}) > 1:
        raise InputError(f"features.transform must return one n_features for all levels, got {widths}")
    bag = bag.select_levels(arrays)
    features = np.empty((len(bag.level), widths.pop()), np.float32)
    for level, array in arrays.items():
        features[bag.level == level] = array
    return bag.replace_features(features)
