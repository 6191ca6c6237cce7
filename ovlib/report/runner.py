"""`ovlib reproduce`: execute the notebooks on each cohort, and write `run.json` and `index.html`."""

import itertools
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ovlib._utils.eviction import discard_fold_features
from ovlib._utils.files import get_cache_directory
from ovlib._utils.outputs import check_replaceable
from ovlib._utils.serialization import compute_digest
from ovlib._utils.staging import ARCHIVE_DIRECTORY, lock_directory
from ovlib.cohorts.cohort import Cohort
from ovlib.cohorts.manifest import write_manifest
from ovlib.errors import InputError, Unavailable
from ovlib.report.execution import Notebook, list_notebooks
from ovlib.report.forecast import format_cohort_forecast, format_phantom_forecast
from ovlib.report.index_page import REQUIRED_OUTPUTS, write_index_page
from ovlib.report.run_record import RunRecord, compute_fingerprint
from ovlib.report.scheduler import STANDARD_PARAMETERS, NotebookScheduler
from ovlib.study.catalog import BUILT_IN_COHORTS, load_cohort

FEATURE_BAG_COHORTS = ("ucsb", "musk1", "elephant", "musk2")
DEFAULT_COHORTS = ("ebhi", "phantom", *FEATURE_BAG_COHORTS)
FEATURE_BAG_NOTEBOOK = "12"

type LoadedCohorts = dict[str, tuple[Cohort, list[Notebook]]]  # by source: a name or an absolute path


def reproduce_papers(
    cohorts: Sequence[str | Path] | None,
    profile: str,
    notebook_ids: Sequence[str | int] | None,
    output_directory: Path | str,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
    manifest_options: Mapping[str, Any] | None = None,
) -> int:
    """Execute the notebooks on each cohort, and write the HTML report.

    Parameters
    ----------
    cohorts : sequence of str or Path, or None
        Built-in cohort names, label sheets or directories. None selects `DEFAULT_COHORTS`, of which
        `musk2` runs only on the `paper` profile.
    profile : {"smoke", "quick", "paper"}
        The size of the experiments.
    notebook_ids : sequence of str or int, or None
        Numbers or file names of the notebooks to execute. None selects all.
    output_directory : Path or str
        Receives `index.html`, `run.json` and a subdirectory per cohort.
    seed : int, default=0
        The notebooks' `seed` parameter.
    parameters : mapping, optional
        Extra parameters. Each is passed to the notebooks that declare it.
    manifest_options : mapping, optional
        Keyword arguments of `read_manifest`, for the cohorts that are not built in.

    Returns
    -------
    int
        Exit status: 1 if a notebook failed or a default cohort was unavailable, else 0.

    Raises
    ------
    InputError
        If an argument is invalid, or an output would overwrite a file that ovlib did not write.
    Unavailable
        If a cohort listed in `cohorts` is unavailable.
    """
    notebooks, start_time = _select_notebooks(notebook_ids), time.time()
    extras = {name: str(v) if isinstance(v, Path) else v for name, v in (parameters or {}).items()}
    directory = Path(output_directory).absolute()
    check_replaceable([directory / "run.json", directory / "index.html"])
    _check_parameters(extras, notebooks)
    if options := {name: value for name, value in (manifest_options or {}).items() if value is not None}:
        if all(source in BUILT_IN_COHORTS for source in cohorts or []):
            raise InputError(f"the label sheet options ({', '.join(options)}) require --cohort SHEET")
        cohorts = [_apply_manifest_options(source, profile, options) for source in cohorts or []]
    if not cohorts and not (directory / "index.html").exists():  # the default cohorts take minutes to obtain
        with lock_directory(directory):
            write_index_page(RunRecord(directory, profile, seed, {}), is_running=True)
        print(f"Open {directory / 'index.html'}, which fills in as the notebooks finish", flush=True)
    loaded, skipped = _load_cohorts(cohorts, profile, notebooks)
    _check_parameters(extras, [notebook for _, selected in loaded.values() for notebook in selected])
    with lock_directory(directory):
        record = RunRecord(directory, profile, seed, skipped)
        plan = _plan_run(record, loaded)
        try:
            NotebookScheduler(record, plan, extras).run()
        finally:
            record.save()
            write_index_page(record)
    if not cohorts and not notebook_ids:  # a user's slides take far longer to encode again
        discard_fold_features(start_time)
    print(f"The report is {directory / 'index.html'}")
    if skipped:
        print(f"The report is incomplete. Unavailable cohorts: {', '.join(skipped)}", file=sys.stderr)
    entries = [record.cohorts[key]["notebooks"][notebook.name] for key in plan for notebook in plan[key]]
    return int(bool(skipped) or any(entry["status"] != "done" for entry in entries))


def _load_evaluable_cohort(source: str | Path, profile: str, **options: Any) -> Cohort:
    """Load a cohort, require patient IDs, and print its notes."""
    cohort = load_cohort(source, profile, **options)
    cohort.require_patient_ids()
    for note in cohort.notes:
        print(f"{cohort.title}: {note}")
    return cohort


def _apply_manifest_options(source: str | Path, profile: str, options: dict[str, Any]) -> str | Path:
    """Write a label sheet with `options` applied and return its path, since a notebook takes only a path."""
    if source in BUILT_IN_COHORTS:
        return source
    # Patient IDs are checked here, because the written sheet always has a `patient` column.
    cohort = _load_evaluable_cohort(source, profile, **options)
    key = compute_digest((Path(source).resolve(), Path.cwd(), options))[:16]
    path = get_cache_directory(f"sheets/{key}") / f"{cohort.name}.csv"
    write_manifest(cohort, path)
    return path


def _select_notebooks(notebook_ids: Sequence[str | int] | None) -> list[Notebook]:
    notebooks = list_notebooks()
    ids = {str(name).removesuffix(".ipynb").zfill(2) for name in notebook_ids or []}
    if unknown := ids - {key for notebook in notebooks for key in (notebook.number, notebook.name)}:
        numbers = ", ".join(notebook.number for notebook in notebooks)
        raise InputError(f"--only must be one of {numbers}, got {', '.join(sorted(unknown))}")
    return [notebook for notebook in notebooks if not ids or ids & {notebook.number, notebook.name}]


def _check_parameters(extras: Mapping[str, Any], notebooks: list[Notebook]) -> None:
    declared = {name for notebook in notebooks for name in notebook.parameters} - set(STANDARD_PARAMETERS)
    if unknown := set(extras) - declared:
        raise InputError(
            f"no selected notebook declares the extra parameter {', '.join(sorted(unknown))}; "
            f"declared parameters: {', '.join(sorted(declared)) or 'none'}"
        )


def _load_cohorts(
    requested: Sequence[str | Path] | None, profile: str, notebooks: list[Notebook]
) -> tuple[LoadedCohorts, dict[str, str]]:
    """Return each cohort with its applicable notebooks, and the error of each unavailable default cohort."""
    defaults = [name for name in DEFAULT_COHORTS if name != "musk2" or profile == "paper"]
    sources = [
        str(source if source in BUILT_IN_COHORTS or not Path(source).exists() else Path(source).absolute())
        for source in requested or defaults
    ]
    bag_notebooks = [notebook for notebook in notebooks if notebook.number == FEATURE_BAG_NOTEBOOK]
    loaded, skipped = {}, {}
    for source in dict.fromkeys(sources):
        selected = bag_notebooks if source in FEATURE_BAG_COHORTS else notebooks
        if not selected and not requested:
            continue
        if source == "phantom" and profile == "paper":  # before loading, which generates the slides
            print(format_phantom_forecast(profile))
        try:
            cohort = _load_evaluable_cohort(source, profile)
        except Unavailable as error:
            if requested:
                raise
            skipped[source] = str(error)
            print(f"Skipping {source}: {error}")
            continue
        if source not in FEATURE_BAG_COHORTS and all(entry.kind == "features" for entry in cohort.entries):
            selected = [notebook for notebook in selected if notebook.accepts_feature_files]
        if not requested and source == "ebhi":  # the phantom's run of these gives the same results
            selected = [notebook for notebook in selected if not notebook.is_recorded] or selected
        if not selected:
            raise InputError(f"cohort {cohort.name} has no images, which every selected notebook requires")
        if source not in BUILT_IN_COHORTS or (profile == "paper" and source != "phantom"):
            print(format_cohort_forecast(cohort, profile))
        loaded[source] = cohort, selected
    return loaded, skipped


def _plan_run(record: RunRecord, loaded: LoadedCohorts) -> dict[str, list[Notebook]]:
    """Check for conflicting files, then archive stale results. Return the notebooks by cohort key."""
    keys = _assign_cohort_keys(record, loaded)
    plan = {keys[source]: notebooks for source, (_, notebooks) in loaded.items()}
    for key, notebooks in plan.items():
        _check_cohort_directory(record, key, notebooks)
    fingerprints = {keys[source]: compute_fingerprint(cohort) for source, (cohort, _) in loaded.items()}
    record.archive_stale_results(fingerprints)
    for source, (cohort, notebooks) in loaded.items():
        record.add_cohort(keys[source], source, cohort, fingerprints[keys[source]], notebooks)
    record.save()
    write_index_page(record, is_running=True)
    return plan


def _assign_cohort_keys(record: RunRecord, loaded: LoadedCohorts) -> dict[str, str]:
    """Return each source's subdirectory name: its previous one, or the cohort's name made unique."""
    keys = {cohort["source"]: key for key, cohort in record.previous_cohorts.items()}
    for source, (cohort, _) in loaded.items():
        name = re.sub(r"[^\w-]+", "_", cohort.name)[:80] or "cohort"
        reserved = ({ARCHIVE_DIRECTORY, *BUILT_IN_COHORTS} - {source}) | {
            key.casefold() for key in keys.values()
        }
        candidates = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
        keys.setdefault(source, next(key for key in candidates if key.casefold() not in reserved))
    return keys


def _check_cohort_directory(record: RunRecord, key: str, notebooks: list[Notebook]) -> None:
    """Raise `InputError` if a result of `notebooks` was edited, or a user's file has a new result's path."""
    check_replaceable(path for notebook in notebooks for path in record.list_files(key, notebook.name))
    previous_names = record.previous_cohorts.get(key, {}).get("notebooks", [])
    recorded = {path for name in previous_names for path in record.list_files(key, name)}
    existing = {path for kind in ("tables", "figures") for path in (record.directory / key / kind).glob("*")}
    unrecorded = sorted(path for path in existing - recorded if path.stem in REQUIRED_OUTPUTS)
    check_replaceable(path for path in unrecorded if path.suffix in (".csv", ".tex", ".png", ".pdf"))
