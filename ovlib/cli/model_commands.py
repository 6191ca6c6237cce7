"""`ovlib evaluate`, `ovlib train` and `ovlib predict`. Each returns an exit status."""

import sys
from argparse import Namespace

import pandas as pd

from ovlib._utils.cluster import connect_cluster
from ovlib._utils.outputs import check_replaceable, read_json
from ovlib._utils.staging import lock_directory, lock_output, make_staging_path
from ovlib._utils.text import format_count, format_truncated_list
from ovlib.cli import evaluation_files
from ovlib.cli.parser import get_manifest_options
from ovlib.cohorts.cohort import Cohort
from ovlib.cohorts.scan import fail_files_without_levels
from ovlib.errors import InputError
from ovlib.features.base import PatchFeatures
from ovlib.models.one_sided import OneSidedClassifier
from ovlib.models.tuning import Tuned
from ovlib.plots.tables import tabulate_metrics
from ovlib.study.catalog import load_cohort
from ovlib.study.methods import make_features, make_model
from ovlib.study.model_file import Model, require_two_classes
from ovlib.study.prediction import predict_files
from ovlib.study.profiles import get_profile
from ovlib.study.splits import (
    Split,
    get_given_split,
    make_folds,
    make_holdout_split,
    make_site_splits,
    share_feature_fits,
    split_by_patient,
)
from ovlib.study.study import Study
from ovlib.study.validation import list_validation_notes

MIN_REPORTED_INK_SHARE = 0.05
NO_CALIBRATION_NOTE = (
    "This model file holds no calibration, so there are no probabilities. Train it again to get them"
)


def run_evaluate(options: Namespace) -> int:
    """Cross-validate a method by patient, and write its predictions, metrics and plots."""
    if options.by_site and (options.folds or options.repeats):
        raise InputError("--by-site defines one fold per site, so use it without --folds and --repeats")
    with lock_directory(options.out):
        evaluation_files.check_output_directory(options.out)
        staging = make_staging_path(options.out)
        with connect_cluster(options.scheduler):
            study, features, model = _build_study(options)
            splits, protocol = _make_splits(study, options)
            for split in splits:
                require_two_classes(study, split.train)
            evaluation_files.write_masks(study, staging)
            result = study.evaluate(features, model, splits, probabilities=True)
        settings = {"features": repr(features), "model": options.model, "faithful": not options.improved}
        settings["protocol"] = protocol
        if options.by_site:
            settings["sites"] = [study.cohort.files[split.test[0]][0].site for split in splits]
        evaluation_files.write_evaluation(study, result, settings, staging)
        evaluation_files.commit_evaluation(options.out, staging)
    patients = format_count(study.cohort.patient_count, "patient")
    print(f"{study.cohort.title}, {patients}, {study.profile.name} profile, {protocol}")
    print(tabulate_metrics(result.metrics).round(3))
    print(f"The results are in {options.out}")
    return _report_file_statuses(study.files)


def run_train(options: Namespace) -> int:
    """Train a model and save it."""
    check_replaceable([options.out])
    lock_path = options.out.with_name(f".{options.out.name[:60]}.ovlib-lock")
    with lock_output(lock_path, options.out), connect_cluster(options.scheduler):
        study, features, classifier = _build_study(options)
        model = Model.train(study, features, classifier, _select_training_bags(study, options.hold_out))
        backup_path = model.save(options.out)
    if backup_path:
        print(f"The previous model was renamed to {backup_path}")
    if get_given_split(study.cohort):
        print("Patients whose `split` is `test` were excluded from training")
    print(f"Trained on {model.trained_on}. The model is {options.out}")
    return _report_file_statuses(study.files)


def run_predict(options: Namespace) -> int:
    """Apply a saved model, and write its predictions and saliency maps."""
    model = Model.load(options.file)
    print(f"The model was trained on {model.trained_on}", file=sys.stderr)
    if not model.classifier.is_calibrated:
        print(NO_CALIBRATION_NOTE, file=sys.stderr)
    with connect_cluster(options.scheduler):
        table = predict_files(model, options.inputs, options.out, **get_manifest_options(options))
    predicted = table.dropna(subset="predicted")
    if len(predicted):
        predictions = predicted.filter(["patient", "bag", "predicted", "label"]).drop_duplicates()
        print(predictions.to_string(index=False, max_rows=30))
        if metrics := read_json(options.out / "metrics.json"):
            print(f"Validation on {format_count(metrics['patients'], 'patient')}")
            print(tabulate_metrics(metrics).astype(float).round(3))
        print(f"The results are in {options.out}. Open index.html there to see each case")
    for note in list_validation_notes(predicted):
        print(note, file=sys.stderr)
    if len(unfamiliar := predicted[predicted.get("novelty", pd.Series(0, predicted.index)) > 1]):
        names = format_truncated_list(unfamiliar["path"])
        print(f"Unlike the training tissue, so do not rely on the prediction: {names}", file=sys.stderr)
    return _report_file_statuses(table)


def _select_training_bags(study: Study, hold_out: float | None) -> list[str] | None:
    """Return the bags that `--hold-out` leaves for training, or None without that option."""
    if hold_out is None:
        return None
    (split,) = split_by_patient(study.cohort, lambda labels: make_holdout_split(labels, hold_out, study.seed))
    if not split.test:
        raise InputError(f"--hold-out {hold_out:g} holds out no patient of this cohort; increase it")
    patients = dict.fromkeys(study.cohort.files[name][0].patient for name in split.test)
    print(f"Held out for `ovlib predict` on this sheet: {format_truncated_list(patients, 20)}")
    return split.train


def _make_splits(study: Study, options: Namespace) -> tuple[list[Split], str]:
    """Return the splits that `options` select, and a description of the protocol."""
    if options.by_site:
        return make_site_splits(study.cohort), "one site held out at a time"
    if not (options.folds or options.repeats) and (given_splits := study.get_given_split()):
        return given_splits, "the label sheet's own split"
    folds, repeats = options.folds or min(5, study.cohort.patient_count), options.repeats or 2
    splits = split_by_patient(study.cohort, lambda labels: make_folds(labels, folds, repeats, study.seed))
    return share_feature_fits(splits, study.labels), f"{repeats} x {folds} folds"


def _load_validated_cohort(options: Namespace) -> Cohort:
    """Load the cohort and validate `options` against it, before any slide is read."""
    profile = get_profile(options.profile)
    if options.dictionary and options.features not in (None, "kmeans"):
        raise InputError(f"--dictionary requires --features kmeans, got {options.features}")
    make_features(options.features or "kmeans", profile)  # raises if the name is unknown
    classifier = make_model(options.model, profile).model
    cohort = load_cohort(options.cohort, profile, **get_manifest_options(options))
    if options.command == "evaluate" or options.hold_out:
        cohort.require_patient_ids()
    # `get_given_split` raises if every patient is marked `test`.
    if options.command == "train" and get_given_split(cohort) and options.hold_out:
        raise InputError(f"{cohort.name} has its own split; omit --hold-out, or remove the `split` column")
    if (options.features or options.dictionary) and cohort.entries[0].kind == "features":
        raise InputError(f"cohort {cohort.name} has precomputed features; omit --features and --dictionary")
    is_asymmetric = isinstance(classifier, OneSidedClassifier) and options.model != "svm"
    if is_asymmetric and len(cohort.classes) == 2 and not (options.positive or cohort.positive):
        raise InputError(
            f"--model {options.model} requires --positive {' or '.join(cohort.classes)}: "
            "the class that one positive region suffices to diagnose"
        )
    if getattr(options, "by_site", False):
        make_site_splits(cohort)  # raises if the cohort has no sites
    for note in cohort.notes:
        print(note, file=sys.stderr)
    return cohort


def _build_study(options: Namespace) -> tuple[Study, PatchFeatures | None, Tuned]:
    """Return the study, the unfitted feature extractor and the unfitted classifier that `options` select."""
    cohort = _load_validated_cohort(options)
    positive = options.positive or cohort.positive
    geometry = {name: getattr(options, name) for name in ("levels", "patch_px", "root_microns")}
    study = Study(cohort, options.profile, options.seed, options.roots, positive, **geometry)
    settings = {"dictionary": options.dictionary} if options.dictionary else {}
    features = study.features(options.features or "kmeans", improved=options.improved, **settings)
    model = study.model(options.model, improved=options.improved)
    study.files = fail_files_without_levels(
        study.files, study.patients, study.get_default_levels(features, model)
    )
    if failure_count := int((study.files["status"] != "ok").sum()):
        print(f"Skipping {format_count(failure_count, 'failed file')}, listed at the end", file=sys.stderr)
    return study, features, model


def _report_file_statuses(files: pd.DataFrame) -> int:
    """Print the tissue coverage, warnings and failed files. Return 1 if any file failed, else 0."""
    if len(coverage := files.loc[files["kind"] == "slide", "coverage"].dropna()):
        print(f"Tissue coverage per slide: mean {coverage.mean():.0%}, minimum {coverage.min():.0%}")
    for path in files.loc[files["little_tissue"], "path"]:
        print(f"Check the mask of {path}: it has far less tissue than the median slide", file=sys.stderr)
    if len(inked := files[files["ink_share"] >= MIN_REPORTED_INK_SHARE]):
        shares = format_truncated_list(f"{row.path} ({row.ink_share:.0%})" for row in inked.itertuples())
        print(f"Fraction of the stained area that was masked as ink: {shares}", file=sys.stderr)
    failed = files[files["status"].str.startswith("failed")]
    for path, status in zip(failed["path"], failed["status"], strict=True):
        print(status if path in status else f"{status} ({path})", file=sys.stderr)
    if len(failed):
        print(f"{len(failed)} of {len(files)} files failed and were excluded", file=sys.stderr)
    return int(len(failed) > 0)
