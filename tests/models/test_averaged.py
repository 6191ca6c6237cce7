import numpy as np
import pytest

from ovlib.models import AveragedLSVM, ContextLSVM, PooledRidge
from tests.classifiers import make_signal_bags


def test_ensemble_weights_each_v_equally():
    bags, y, signal_leaves = make_signal_bags()
    members = [ContextLSVM(1 / V, V).fit(bags, y).decision_function(bags) for V in (1, 2, 4)]
    members = [scores - scores.mean(axis=1, keepdims=True) for scores in members]
    model = AveragedLSVM(n_salient=(1, 2, 4)).fit(bags, y)
    assert model.decision_function(bags) == pytest.approx(np.mean([s / s.std() for s in members], axis=0))
    assert (
        np.mean([model.explain(bag).selected[leaf] for bag, leaf in zip(bags, signal_leaves, strict=True)])
        > 0.9
    )


def test_pooled_parameter_sets_ensemble_weight():
    bags, y, _ = make_signal_bags()
    latent, pooled = (
        member.fit(bags, y).class_scores(bags) for member in (ContextLSVM(1 / 2, 2), PooledRidge())
    )
    latent, pooled = (scores - scores.mean(axis=1, keepdims=True) for scores in (latent, pooled))
    model = AveragedLSVM(n_salient=(2,), pooled=0.25).fit(bags, y)
    assert model.class_scores(bags) == pytest.approx(
        0.75 * latent / latent.std() + 0.25 * pooled / pooled.std()
    )
    assert model.explain(bags[0], y[0])["selected"][bags[0].is_leaf].sum() == 2
