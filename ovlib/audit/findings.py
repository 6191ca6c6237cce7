"""The recorded audit in `data/reference`, and its findings as sentences."""

import pandas as pd

from ovlib._utils.files import get_resource_directory

METRIC_NAMES = {"accuracy": "accuracy", "auc": "AUC", "f1": "F1"}


def load_reference(name: str) -> pd.DataFrame:
    """Load a table that `make audit` wrote.

    Parameters
    ----------
    name : {"predictions", "claims", "controls", "mixtures"}

    Returns
    -------
    DataFrame
    """
    return pd.read_csv(get_resource_directory("data") / "reference" / f"{name}.csv", dtype={"patient": str})


def format_findings(claims: pd.DataFrame) -> list[str]:
    """Return a sentence for each primary claim, and one that counts the verdicts of all.

    Parameters
    ----------
    claims : DataFrame
        The result of `judge_claims`.

    Returns
    -------
    list of str
    """
    sentences = [
        f"“{row.statement}”: {row.verdict}. The paper gains {row.published:.1f} points of "
        f"{METRIC_NAMES[row.metric]}; we measure {row.effect:+z.1f} ({row.low:+z.1f} to {row.high:+z.1f})."
        for row in claims[claims["family"] == "primary"].itertuples()
    ]
    tally = ", ".join(f"{count} {verdict}" for verdict, count in claims["verdict"].value_counts().items())
    return [*sentences, f"Of all {len(claims)} claims: {tally}."]
