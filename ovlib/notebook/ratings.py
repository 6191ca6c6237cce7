"""Table 6 of BenTaieb et al. for a user's own ratings."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from IPython.display import display

from ovlib import stats
from ovlib.cohorts import read_ratings
from ovlib.notebook.outputs import NotebookOutputs
from ovlib.plots import format_kappas, plot_kappa_matrix


def report_ratings(
    outputs: NotebookOutputs, path: str, y_pred: pd.Series, classes: Sequence[str], seed: int = 0
) -> None:
    """Save the agreement among the raters in a table, and their agreement with a model.

    Parameters
    ----------
    outputs : NotebookOutputs
    path : str
        The ratings. If it is empty, nothing is saved.
    y_pred : Series of str
        The model's class for each test patient. The patients are matched to the table's cases by name.
    classes : sequence of str
        The cohort's classes, which are matched to the table's categories in any letter case.
    seed : int, default=0
        Seed of the bootstrap.
    """
    if not path:
        print("No ratings were given.")
        return
    ratings, source, name = read_ratings(path), Path(path).name, "bentaieb_table6_own"
    group = stats.agreement(ratings, seed)
    for note in group.notes:
        outputs.record_sentence(note)
    table = pd.concat([format_kappas(group.raters), format_kappas(group.overall, is_group=True)])
    caption = f"Each rater's mean Cohen's kappa with the others, then the group's, on {group.cases} cases."
    display(outputs.save_table(name, table, caption, source))
    outputs.save_figure(
        name, plot_kappa_matrix(group.pairwise), "Cohen's kappa of each pair of raters.", source
    )

    spelling = {category.casefold(): category for category in group.categories}
    class_keys = {label.casefold() for label in classes}
    common = ratings[ratings.index.isin(y_pred.index)].rename(columns={"Model": "Model (your column)"})
    if not (class_keys <= set(spelling) or class_keys >= set(spelling)):
        outputs.record_not_run(f"{name}_model", f"{source} does not use the classes of this cohort")
    elif ratings.index.name == "row" or (common.count(axis=1) >= 2).sum() < 2:
        outputs.record_not_run(f"{name}_model", f"{source} names fewer than two of the test patients")
    else:
        common["Model"] = y_pred.map(lambda label: spelling.get(label.casefold(), label))
        table = format_kappas(stats.agreement(common, seed, model="Model").raters)
        caption = f"Table 6 for the raters of {source} and the model, on its {len(common)} test cases."
        display(outputs.save_table(f"{name}_model", table, caption))
