import sys

import numpy as np
import pytest
from sklearn.base import clone

from ovlib.baselines import AttentionMIL, TransformerMIL
from ovlib.errors import Unavailable
from tests.baselines.bags import make_witness_bags


def test_attention_mil_learns_and_matches_torchmil():
    torch, models = pytest.importorskip("torch"), pytest.importorskip("torchmil.models")
    (bags, y), (test_bags, y_true) = (
        make_witness_bags(bag_count=90, class_count=3),
        make_witness_bags(class_count=3, seed=1),
    )
    model = AttentionMIL(epochs=6, learning_rate=0.01).fit(bags, y)
    assert model.score(test_bags, y_true) > 0.85
    assert np.mean([model.explain(bag).selected[0] for bag in test_bags]) > 0.8
    np.testing.assert_array_equal(
        clone(model).fit(bags, y).class_scores(test_bags), model.class_scores(test_bags)
    )
    network = models.ABMIL((5,))
    network.classifier = torch.nn.Linear(5, 3)
    names = ["pool.fc1.module.weight", "pool.fc1.module.bias", "pool.fc2.weight"]
    names += ["classifier.weight", "classifier.bias"]
    network.load_state_dict({n: torch.tensor(model.weights_[k]) for n, k in zip(names, "VcuWb", strict=True)})
    expected = network(torch.tensor(np.array(test_bags)).float()).log_softmax(1).detach()
    np.testing.assert_allclose(model.class_scores(test_bags), expected, atol=1e-4)


def test_attention_mil_raises_unavailable_without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(Unavailable, match="deep"):
        AttentionMIL().fit(*make_witness_bags())


def test_transformer_mil_learns_witnesses_in_any_patch_order():
    pytest.importorskip("torchmil")
    (bags, y), (test_bags, y_true) = (
        make_witness_bags(bag_count=90, class_count=3),
        make_witness_bags(class_count=3, seed=1),
    )
    model = TransformerMIL(epochs=6, n_hidden=16, learning_rate=0.005).fit(bags, y)
    assert model.score(test_bags, y_true) > 0.85
    reversed_scores = model.class_scores([bag[::-1] for bag in test_bags])
    np.testing.assert_allclose(reversed_scores, model.class_scores(test_bags), atol=1e-4)
