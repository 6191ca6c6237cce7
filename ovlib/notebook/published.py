"""The results that the papers report, transcribed once in `data/published`."""

import pandas as pd

from ovlib._utils.files import get_resource_directory
from ovlib.errors import InputError


def load_published_table(name: str) -> pd.DataFrame:
    """Load a table of published results.

    Parameters
    ----------
    name : str
        The stem of a CSV file in `data/published`, such as "bentaieb_table3".

    Returns
    -------
    DataFrame
        Indexed by its first column. Accuracies are percentages, and NaN means not reported.
    """
    paths = {path.stem: path for path in (get_resource_directory("data") / "published").glob("*.csv")}
    if name not in paths:
        raise InputError(f"name must be one of the published tables {sorted(paths)}, got {name!r}")
    return pd.read_csv(paths[name], index_col=0)
