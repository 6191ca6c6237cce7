"""The outputs of `ovlib evaluate`: predictions, metrics, plots, and each file's status and tissue mask."""

import sys
from pathlib import Path
from typing import Any

from ovlib._utils.outputs import (
    check_output_command,
    check_replaceable,
    list_outputs,
    write_csv,
)
from ovlib._utils.parallel import parallel_map
from ovlib._utils.staging import commit_outputs, is_reproduced, make_archive_path
from ovlib.plots import map_files
from ovlib.plots.metric_files import METRIC_FILES, write_metric_files
from ovlib.study.study import Evaluation, Study

OUTPUT_NAMES = ("predictions.csv", "files.csv", *METRIC_FILES)


def check_output_directory(directory: Path) -> None:
    """Raise `InputError` if an output would overwrite a user's file or the results of `ovlib predict`."""
    check_replaceable([*(directory / name for name in OUTPUT_NAMES), *_list_evaluation_files(directory)])
    check_output_command(directory, "evaluate")


def commit_evaluation(directory: Path, staging: Path) -> None:
    """Move the results from `staging` to `directory`, archiving a previous evaluation that differs."""
    previous_paths = _list_evaluation_files(directory)
    archive = (
        None
        if is_reproduced(directory, staging, previous_paths)
        else make_archive_path(directory, "evaluate")
    )
    commit_outputs(directory, staging, previous_paths, archive)


def _list_evaluation_files(directory: Path) -> list[Path]:
    return list_outputs(directory, [*OUTPUT_NAMES, "masks/*.mask.png"])


def write_masks(study: Study, directory: Path) -> None:
    """Write each slide's tissue mask. Called before encoding, so that the user can abort on a bad mask."""
    names = map_files.assign_output_names([entry.path for entry in study.cohort.entries])
    jobs = [
        (entry, layout, directory / "masks" / names[entry.path])
        for patient in study.patients.values()
        for entry, layout in zip(patient.entries, patient.layouts, strict=False)
        if entry.kind == "slide"
    ]
    parallel_map(lambda job: map_files.write_mask(*job), jobs, "Drawing masks")
    if jobs:
        print(f"Until the run ends, the tissue masks are in {directory / 'masks'}", file=sys.stderr)


def write_evaluation(study: Study, result: Evaluation, settings: dict[str, Any], directory: Path) -> None:
    """Write the predictions, each file's status, and the metric files with `settings`."""
    cohort = study.cohort
    details = {"cohort": cohort.title, "profile": study.profile.name, "seed": study.seed, **settings}
    details |= {"patients": cohort.patient_count, "failed_files": int((study.files["status"] != "ok").sum())}
    details |= {
        "coverage": study.files["coverage"].mean(),
        "fits": result.fits.drop(columns="seconds").to_dict("records"),
    }
    write_csv(result.predictions, directory / "predictions.csv")
    write_csv(study.files, directory / "files.csv")
    title = f"{cohort.title}, {study.profile.name} profile"
    title += "" if cohort.groups is None else ", by file"
    write_metric_files(result.predictions, study.classes, cohort.positive, title, details, directory)
