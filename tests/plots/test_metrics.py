import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from ovlib.plots.metrics import plot_confusion, plot_kappa_matrix, plot_roc
from ovlib.stats import agreement

SPECIAL_NAMES = ["<b>&", r"$\nope_$", "_50%"]


@pytest.fixture
def predictions():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    scores = np.round(rng.normal(size=(60, 3)) + np.eye(3)[labels], 1)
    frame = pd.DataFrame(scores, columns=[f"score_{name}" for name in SPECIAL_NAMES])
    names = np.array(SPECIAL_NAMES)
    return frame.assign(
        repeat=np.arange(60) // 30, label=names[labels], predicted=names[scores.argmax(axis=1)]
    )


def test_metric_plots_match_sklearn_with_special_class_names(predictions):
    confusion, roc = plot_confusion(predictions, SPECIAL_NAMES), plot_roc(predictions, SPECIAL_NAMES)
    counts = confusion_matrix(predictions.label, predictions.predicted, labels=SPECIAL_NAMES)
    assert [float(text.get_text()) for text in confusion.texts] == (counts / 2).ravel().tolist()
    for name, line in zip(SPECIAL_NAMES, roc.lines[1:], strict=True):
        aucs = [roc_auc_score(p.label == name, p[f"score_{name}"]) for _, p in predictions.groupby("repeat")]
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(np.mean(aucs))
    assert len(roc.get_legend().get_texts()) == 3
    kappas = plot_kappa_matrix(
        agreement(predictions[["label", "predicted"]].set_axis(SPECIAL_NAMES[:2], axis=1)).pairwise
    )
    assert len(kappas.texts) == 2
    for ax in (confusion, roc, kappas):
        ax.figure.canvas.draw()
