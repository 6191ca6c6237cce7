"""Setup for the first cell of a notebook."""

from pathlib import Path
from typing import Any

from numba.core import event

from ovlib._utils.parallel import is_headless
from ovlib.cohorts.public import EBHI_REMAINDERS
from ovlib.notebook.outputs import NotebookOutputs
from ovlib.plots.style import use_style
from ovlib.study import Study
from ovlib.study.catalog import BUILT_IN_COHORTS, load_cohort

# The result that is incomplete if a cohort has fewer levels than the paper uses, by notebook.
REQUIRED_LEVELS = {
    "06_magnifications": ("bentaieb_table4_deeper", 4),
    "07_training_size": ("bentaieb_table5_deeper", 3),
    "17_controls": ("claims about levels", 3),
}


class _CompilationListener(event.Listener):
    """Print a notice at Numba's first compilation, because progress bars stall while it compiles."""

    has_started = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_started and not is_headless():
            print("Compiling Numba functions. Each takes a few seconds, and is then cached on disk.")
        self.has_started = True

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


def start_notebook(
    notebook: str, cohort: str, profile: str, seed: int, output_directory: str, **settings: Any
) -> tuple[Study, NotebookOutputs]:
    """Open the cohort, set the plot style, and record any unusable files.

    Parameters
    ----------
    notebook : str
        The notebook's file stem.
    cohort : str
        The name of a built-in cohort, or the path of a manifest.
    profile : str
        The name of a profile.
    seed : int
    output_directory : str
        The directory for tables and figures. If it is empty, no file is written.
    **settings
        Passed to `Study`.

    Returns
    -------
    study : Study
    outputs : NotebookOutputs
    """
    study = Study(cohort, profile, seed, **settings)
    return study, _initialize_outputs(notebook, study, output_directory)


def start_two_class_notebook(
    notebook: str, cohort: str, profile: str, seed: int, output_directory: str, positive: str = ""
) -> tuple[Study, NotebookOutputs]:
    """Start a notebook on Dundar et al., and record a notice if it falls back to the duct phantom.

    Parameters
    ----------
    notebook, cohort, profile, seed, output_directory
        See `start_notebook`.
    positive : str, default=""
        See `load_two_class_study`.

    Returns
    -------
    study : Study
    outputs : NotebookOutputs
    """
    study = load_two_class_study(cohort, profile, seed, positive)
    outputs = _initialize_outputs(notebook, study, output_directory)
    if cohort not in ("phantom", "ducts") and study.cohort.synthetic:
        outputs.record_not_run(
            f"Dundar's method on {Path(cohort).name}",
            "`positive` is required and is never inferred: the class for which one positive region makes a "
            "positive bag. Set `positive` in the notebook's first cell, or pass `ovlib reproduce "
            "--positive CLASS`. The results below are on the synthetic duct phantom.",
        )
    return study, outputs


def start_recorded_notebook(notebook: str, title: str, output_directory: str) -> NotebookOutputs:
    """Start a notebook that reads the audit's recorded results, which are of the `quick` profile.

    Parameters
    ----------
    notebook, output_directory
        See `start_notebook`.
    title : str
        The source of the results, which labels each table and figure.

    Returns
    -------
    NotebookOutputs
    """
    use_style()
    return NotebookOutputs(output_directory, title, "quick", notebook)


def load_two_class_study(cohort: str, profile: str, seed: int, positive: str = "") -> Study:
    """Load a one-vs-rest study, whose `classes` are (negative, positive).

    Parameters
    ----------
    cohort : str
        As for `start_notebook`. "phantom" selects the duct phantom, and "ebhi" carcinoma against the rest.
    profile : str
        The name of a profile.
    seed : int
    positive : str, default=""
        The positive class of a user's cohort, or of `lunghist`. The other built-in cohorts ignore it, so that
        they can share a run.

    Returns
    -------
    Study
        Of the duct phantom, if neither `positive` nor the user's cohort specifies the positive class.
    """
    if cohort in EBHI_REMAINDERS:
        return Study(cohort, profile, seed, positive="carcinoma")
    loaded = load_cohort("ducts" if cohort == "phantom" else cohort, profile)
    if cohort in BUILT_IN_COHORTS and loaded.positive:
        return Study(loaded, profile, seed)
    if positive_class := str(positive) or loaded.positive:
        return Study(loaded, profile, seed, positive=positive_class)
    return Study("ducts", profile, seed)


def _initialize_outputs(notebook: str, study: Study, output_directory: str) -> NotebookOutputs:
    use_style()
    outputs = NotebookOutputs(output_directory, study.cohort.title, study.profile, notebook)
    for file in study.files[study.files["status"] != "ok"].itertuples():
        outputs.record_not_run(Path(file.path).name, file.status)
    name, level_count = REQUIRED_LEVELS.get(notebook, ("", 0))
    if level_count and len(study.levels) < level_count:
        reason = (
            f"the finest levels, since the images support {len(study.levels)} of the paper's {level_count}"
        )
        outputs.record_not_run(name, reason)
    return outputs
