"""Model files: a trained model in one zip archive, without pickle."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ovlib._utils import serialization
from ovlib._utils.files import compute_file_digest
from ovlib._utils.outputs import write_output
from ovlib._utils.text import format_count, format_truncated_list
from ovlib.cohorts.cohort import Entry
from ovlib.cohorts.feature_files import Extraction, describe_features
from ovlib.cohorts.feature_shapes import Shape, find_majority_shape, find_mismatch, get_slide_shapes
from ovlib.errors import InputError
from ovlib.features.base import PatchFeatures
from ovlib.models.novelty import NoveltyDetector
from ovlib.models.tuning import Tuned
from ovlib.slides.pyramid import Geometry
from ovlib.study.encoding import Encoder
from ovlib.study.estimators import get_flag
from ovlib.study.reference import (
    compute_identity_keys,
    fit_heat_limits,
    fit_novelty_detectors,
    sample_patients,
)
from ovlib.study.splits import get_given_split
from ovlib.study.study import Study

FORMAT_VERSION = 3  # stored in the archive's comment, where any release can read it
RENAMED_IN_FORMAT_3 = {"Tuned.spread_": "score_std_", "ConvolutionalCoder.overlaps_": "gram_"}


@dataclass(frozen=True)
class Model:
    """A trained model for `predict`: the geometry, dictionaries, scaling, weights and class names."""

    geometry: Geometry
    kinds: list[str]  # of the files that it was trained on
    features: list[PatchFeatures]  # one per level, one for all levels, or none for feature files
    levels: list[int]
    classifier: Tuned
    classes: list[str]
    positive: str | None
    trained_on: str
    magnifications: int = 1  # feature files per slide
    extractions: list[dict[str, Any]] = field(default_factory=list)  # an `Extraction` per magnification
    # Formats 1 and 2 have none of these.
    bag_by: str = "patient"
    training_keys: list[str] = field(default_factory=list)  # `compute_identity_keys` of the training bags
    heat_limits: list[float] | None = None
    novelty_detectors: list[NoveltyDetector] = field(default_factory=list)

    @classmethod
    def train(
        cls, study: Study, features: PatchFeatures | None, model: Tuned, train: Sequence[str] | None = None
    ) -> Self:
        """Train on every patient that the label sheet does not mark as `test`.

        Parameters
        ----------
        study : Study
        features : PatchFeatures or None
            As `study.features` returns.
        model : Tuned
            As `study.model` returns.
        train : sequence of str, optional
            Train on these patients instead.
        """
        if not isinstance(model, Tuned):
            raise InputError(
                f"a model file needs a classifier from `study.model` or `Tuned`, got {type(model).__name__}. "
                "Use `study.fit` and `study.bags` to predict with other classifiers"
            )
        splits = get_given_split(study.cohort)
        patients = train or (splits[0].train if splits else sorted(study.patients))
        require_two_classes(study, patients)
        shapes = [shape for name in patients for shape in _read_shapes(study.patients[name].entries).values()]
        classifier = study.fit(features, model, patients)
        levels = study.get_default_levels(features, model)
        encoders = study.fit_encoders(features, patients, levels)
        patient_count = len({study.patients[name].entries[0].patient for name in patients})
        sample = study.bags(features, patients, levels, sample_patients(study, patients))
        extractions = find_majority_shape(shapes).extractions if shapes else ()
        return cls(
            geometry=study.geometry,
            kinds=sorted(study.kinds),
            features=[e.features for e in (encoders if get_flag(features, "per_level") else encoders[:1])],
            levels=classifier.scaler_.levels_.tolist(),
            classifier=classifier,
            classes=[name for name in study.classes if name in classifier.classes_],
            positive=study.cohort.positive,
            trained_on=f"{patient_count} patients of {study.cohort.title}, {study.profile.name} profile",
            magnifications=len(study.levels) if features is None else 1,
            extractions=[extraction._asdict() for extraction in extractions],
            bag_by="patient" if study.cohort.groups is None else "file",
            training_keys=sorted(
                {key for name in patients for key in compute_identity_keys(study.patients[name])}
            ),
            heat_limits=fit_heat_limits(study, classifier, sample),
            novelty_detectors=fit_novelty_detectors(study, classifier, sample),
        )

    def check_feature_files(self, entries: Sequence[Entry]) -> None:
        """Raise `InputError` if one patient's feature files differ from those used in training."""
        extractions = tuple(Extraction(**settings) for settings in self.extractions)
        expected = Shape(self.classifier.n_features_in_, self.magnifications, extractions)
        for path, shape in _read_shapes(entries).items():
            if mismatch := find_mismatch(shape, expected):
                message = "{} has {}, but the model was trained on {}".format(path, *mismatch)
                if shape.n_magnifications < expected.n_magnifications:
                    message += ". List a slide's magnifications in a sheet, under one patient"
                raise InputError(message)

    def make_encoders(self) -> list[Encoder]:
        """Return one encoder for each of `levels`, or none for a model of feature files."""
        features = self.features * len(self.levels) if len(self.features) == 1 else self.features
        return [Encoder(*pair) for pair in zip(features, self.levels, strict=False)]

    def save(self, path: str | Path) -> Path | None:
        """Write the model to `path`. Back up a different model that is there, and return the backup path."""
        path, backup_path = Path(path), None
        with write_output(path) as partial:
            try:
                serialization.dump(self, partial)
            except TypeError as error:
                raise InputError(
                    f"cannot save {path}: a model file holds no code, so it stores only ovlib's own feature "
                    f"extractors and classifiers ({error})"
                ) from error
            with zipfile.ZipFile(partial, "a") as archive:
                archive.comment = f"ovlib model, format {FORMAT_VERSION}".encode()
            if path.exists() and (old_digest := compute_file_digest(path)) != compute_file_digest(partial):
                backup_path = path.with_stem(f"{path.stem}.earlier-{old_digest[:8]}")
                with write_output(backup_path) as copy:
                    shutil.copyfile(path, copy)
        return backup_path

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model file of this or an earlier format. Raise `InputError` for any other file."""
        try:
            with zipfile.ZipFile(path) as archive:
                match = re.fullmatch(rb"ovlib model, format (\d+)", archive.comment)
        except OSError as error:
            raise InputError(f"the model file {path} cannot be opened: {error.strerror}") from error
        except zipfile.BadZipFile, NotImplementedError, ValueError:
            match = None
        if match and int(match[1]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has model format {int(match[1])}, from a newer ovlib; this one reads up to format "
                f"{FORMAT_VERSION}. Upgrade ovlib"
            )
        needs_migration = match and int(match[1]) < 3
        renames = RENAMED_IN_FORMAT_3 if needs_migration else {}
        if not (match and isinstance(model := serialization.load(Path(path), renames), cls)):
            raise InputError(f"{path} is damaged, or is not a model file written by `ovlib train`")
        return replace(model, geometry=replace(model.geometry, padded=True)) if needs_migration else model


def require_two_classes(study: Study, train: Sequence[str]) -> None:
    """Raise `InputError`, naming the held-out classes, if the patients in `train` are all of one class."""
    if (labels := study.labels[list(train)]).nunique() < 2:
        sizes = study.labels.value_counts().drop(labels.unique())
        classes = format_truncated_list(
            f"{name} ({format_count(size, 'patient')})" for name, size in sizes.items()
        )
        raise InputError(
            f"training needs two classes, but a split holds out every patient of {classes}. "
            "Add patients, or change the split"
        )


def _read_shapes(entries: Sequence[Entry]) -> dict[Path, Shape]:
    return get_slide_shapes([describe_features(e.path, e.mpp) for e in entries if e.kind == "features"])
