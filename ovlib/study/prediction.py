"""`ovlib predict`: applying a saved model to new files, one patient at a time."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb

from ovlib._utils.outputs import check_output_command
from ovlib._utils.parallel import parallel_map
from ovlib._utils.staging import lock_directory, make_staging_path
from ovlib._utils.text import format_truncated_list
from ovlib.cohorts import Cohort, Entry, describe_features, read_features
from ovlib.cohorts.file_status import format_failure
from ovlib.cohorts.prediction_inputs import read_inputs
from ovlib.cohorts.scan import Patient, fail_files_without_levels, scan_cohort
from ovlib.errors import InputError
from ovlib.models import Bag
from ovlib.models.explanations import compute_path_scores
from ovlib.plots import map_files
from ovlib.plots.style import get_class_colors
from ovlib.slides.reader import check_mpp
from ovlib.study.estimators import predict_with_scores
from ovlib.study.feature_store import FeatureStore
from ovlib.study.model_file import Model
from ovlib.study.prediction_history import PredictionHistory, select_prediction_columns
from ovlib.study.reference import score_novelty
from ovlib.study.validation import assign_validation_roles

NO_COORDINATES_NOTE = "No maps were written for {}: the patch coordinates or sizes are not recorded"
NO_SCALE_NOTE = "No GeoJSON was written for {}: the coordinates are in microns. Give --mpp or --slides DIR"
NO_SLIDE_NOTE = (
    "The GeoJSON of {} is in uncropped coordinates. If the slides have bounds (MIRAX, Leica, sparse TIFF), "
    "give their directory as --slides DIR, or open them in QuPath with the argument --no-crop"
)


def predict(model: Model, inputs: Sequence[str | Path], out: str | Path, **sheet: Any) -> pd.DataFrame:
    """Predict new files, and add the results to `predictions.csv`, `files.csv` and the maps in `out`.

    Labeled patients who did not train the model are scored, in `metrics.json` and its plots.

    Parameters
    ----------
    model : Model
    inputs : sequence of str or Path
        Slides, region images, feature files, directories or label sheets.
    out : str or Path
        The output directory.
    **sheet
        Options of `read_manifest`, such as `mpp` and `slides`.

    Returns
    -------
    DataFrame
        One row per file of `inputs`: the columns of `predictions.csv`.
        An unusable file has the reason in `status`, and does not stop the others.
    """
    return select_prediction_columns(predict_files(model, inputs, out, **sheet))


def predict_files(model: Model, inputs: Sequence[str | Path], out: str | Path, **sheet: Any) -> pd.DataFrame:
    """Run `predict`, and return the columns of both `predictions.csv` and `files.csv`."""
    check_mpp(sheet.get("mpp"))
    cohort, slides = read_inputs(inputs, model.kinds, sheet | {"bag_by": sheet.get("bag_by") or model.bag_by})
    out, entries = Path(out), cohort.entries
    with lock_directory(out):
        history = PredictionHistory(out, model)
        if history.other_outputs and not any(entry.path.exists() for entry in entries):
            raise InputError(f"no input exists: {format_truncated_list(entry.path for entry in entries)}")
        stems, staging = _assign_output_stems(model, entries, history.stems), make_staging_path(out)
        history.check_replaceable(stems, any(entry.label for entry in entries))
        check_output_command(out, "predict")
        table = _predict_cohort(model, cohort, slides, {path: staging / s for path, s in stems.items()})
        history.commit(table.assign(stem=[stems[Path(path)] for path in table["path"]]), staging)
    return table


def _predict_cohort(
    model: Model, cohort: Cohort, slides: dict[Path, Entry], stems: dict[Path, Path]
) -> pd.DataFrame:
    patients, files = scan_cohort(cohort, model.geometry, None, 0, model.kinds)
    files = fail_files_without_levels(files, patients, model.levels)
    store, encoders = FeatureStore(patients), model.make_encoders()
    encoding_errors = store.prefetch_features(dict.fromkeys(patients, encoders))
    notes: list[tuple[str, str]] = []

    def load_bag(name: str) -> Bag:
        if name in encoding_errors:
            raise encoding_errors[name]
        if encoders:
            return store.load_bags([name], encoders)[name]
        model.check_feature_files(entries := patients[name].entries)
        # Without a scale, STAMP's boxes stay in microns, which is sufficient for a saliency image.
        return read_features([entry.path for entry in entries], [entry.mpp or 1.0 for entry in entries])

    def predict_patient(name: str) -> dict[str, dict[str, Any]]:
        """Return the columns of each of the patient's files, by path."""
        paths = [str(entry.path) for entry in patients[name].entries]
        try:
            bag = load_bag(name)
            outputs = predict_with_scores(model.classifier, [bag], model.classes)
            row = {column: values.item() for column, values in outputs.items()}
            label = model.positive or row["predicted"]
            patches = model.classifier.explain(bag, label)
            patches["path_score"] = compute_path_scores(
                patches["score"].to_numpy(), patches["parent"].to_numpy()
            )
            notes.extend(_write_maps(model, patients[name], patches, label, slides, stems))
            scores = score_novelty(model.novelty_detectors, model.classifier, patients[name], bag)
            return {
                path: row | {"novelty": x, "unfamiliar": x > 1}
                for path, x in zip(paths, scores.tolist(), strict=True)
            }
        except InputError as error:
            for entry, suffix in product(patients[name].entries, map_files.SUFFIXES):
                Path(f"{stems[entry.path]}{suffix}").unlink(missing_ok=True)
            return dict.fromkeys(paths, {"status": format_failure(error)})

    by_patient = parallel_map(predict_patient, patients, "Drawing maps")
    results = {path: columns for result in by_patient for path, columns in result.items()}
    for template, group in groupby(sorted(notes), key=lambda note: note[0]):
        print(template.format(format_truncated_list(name for _, name in group)), file=sys.stderr)
    records = files.to_dict("records")
    rows = [row | results[row["path"]] if row["status"] == "ok" else row for row in records]
    table = pd.DataFrame(rows).reindex(columns=[*files, *_list_output_columns(model)])
    bag_names = [entry.bag_name for entry in cohort.entries]
    if cohort.groups is not None:
        table["bag"] = bag_names
    if any(entry.label for entry in cohort.entries):
        table[["label", "validation"]] = assign_validation_roles(model, cohort, patients)
    is_ok = table["status"] == "ok"
    is_partial = is_ok & ~is_ok.groupby(np.array(bag_names, object)).transform("all")
    table.loc[is_partial, "status"] = "partial: another file of this patient failed"
    return table


def _list_output_columns(model: Model) -> list[str]:
    prefixes = ["score", "probability"] if model.classifier.is_calibrated else ["score"]
    by_class = [f"{prefix}_{name}" for prefix in prefixes for name in model.classes]
    return ["predicted", *by_class, *(["novelty", "unfamiliar"] if model.novelty_detectors else [])]


def _write_maps(
    model: Model,
    patient: Patient,
    patches: pd.DataFrame,
    label: str,
    slides: dict[Path, Entry],
    stems: dict[Path, Path],
) -> Iterator[tuple[str, str]]:
    """Write each slide's maps. Yield a note's template and the file name where a map is absent or limited."""
    color = np.rint(255 * np.array(to_rgb(get_class_colors(model.classes)[label]))).tolist()
    indices_by_stem: dict[Path, list[int]] = {}
    for index, entry in enumerate(patient.entries):
        indices_by_stem.setdefault(stems[entry.path], []).append(index)
    for stem, indices in indices_by_stem.items():
        entry, slide_patches = patient.entries[indices[0]], patches[patches["file"].isin(indices)]
        image = slides.get(entry.path, entry)
        if not slide_patches["width"].any():
            if entry.kind == "features":
                yield NO_COORDINATES_NOTE, entry.path.name
            continue
        if entry.kind == "features" and not describe_features(entry.path, entry.mpp).in_pixels:
            map_files.write_saliency(replace(entry, mpp=1.0), slide_patches, label, model.heat_limits, stem)
            yield NO_SCALE_NOTE, entry.path.name
            continue
        map_files.write_saliency(image, slide_patches, label, model.heat_limits, stem)
        map_files.write_geojson(image, slide_patches, label, color, stem)
        if image.kind == "features":
            yield NO_SLIDE_NOTE, entry.path.name
        if entry.kind == "slide":
            map_files.write_mask(entry, patient.layouts[indices[0]], stem)


def _assign_output_stems(
    model: Model, entries: Sequence[Entry], assigned: dict[Path, str]
) -> dict[Path, str]:
    """Return the stem of each file's maps, keeping those `assigned`. A slide's magnifications share one."""
    first_paths: dict[object, Path] = {}
    slide_paths = {}
    for entry in entries:
        slide_key = (entry.patient, entry.path.stem) if model.magnifications > 1 else entry.path
        slide_paths[entry.path] = first_paths.setdefault(slide_key, entry.path)
    stems = map_files.assign_output_names(list(first_paths.values()), assigned)
    return {path: stems[slide_path] for path, slide_path in slide_paths.items()}
