import pytest

from ovlib.errors import InputError
from ovlib.notebook.published import load_published_table


def test_published_tables_are_mutually_consistent():
    claims = load_published_table("claims").value
    assert load_published_table("bentaieb_table2").sum(axis=1).tolist() == [68, claims["patients"] - 68]
    one_level = load_published_table("bentaieb_table4").loc[1, ["DN", "CSP"]]
    assert (
        one_level.tolist()
        == load_published_table("bentaieb_table3").loc["Latent SVM", ["DN", "CSP"]].tolist()
    )
    at_60 = load_published_table("bentaieb_table5").query("training_patients == 60").test
    assert at_60["3 levels"] == claims["headline_accuracy"]
    for method in ("SVM", "MIL", "DN"):
        assert at_60["3 levels"] - at_60[method] == claims[f"latent_over_{method.lower()}"]
    assert (
        load_published_table("bentaieb_table6").kappa.drop("Model").mean().round(2)
        == claims["clinician_kappa_mean"]
    )
    with pytest.raises(InputError, match="dundar_auc"):
        load_published_table("table9")
