"""The like-for-like comparison of notebook 14: equal features, levels and tuning budget for every model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ovlib.baselines import TransformerFeatures
from ovlib.baselines.network import OUTPUT_BLOCK
from ovlib.features import PatchFeatures
from ovlib.models import Bag, Tuned
from ovlib.study import Study
from ovlib.study.methods import MODELS

EPOCHS = [20, 5, 50]  # the default first


class Contender(NamedTuple):
    """An unfitted `model`, and `convert`, which maps a bag of all levels to that model's input."""

    model: Tuned
    convert: Callable[[Bag], Any]


def make_contenders(study: Study, features: PatchFeatures) -> dict[str, Contender]:
    """Make the models of the comparison, each with `profile.grid_size` values of one hyperparameter.

    Parameters
    ----------
    study : Study
        With two classes and no positive one, the convex-hull SVM is omitted. So are the neural models,
        without the `deep` extra.
    features : PatchFeatures
        A model that ignores the tree gets separate columns for each level if the levels have separate
        dictionaries, and otherwise all patches in one list.

    Returns
    -------
    dict of str to Contender
    """

    def make_tuned_model(name: str, **settings: Any) -> Tuned:
        parameter, values = next(iter((MODELS[name].grid or {"epochs": EPOCHS}).items()))
        return study.model(name, **{parameter: values[: study.profile.grid_size]}, **settings)

    def flatten_levels(bag: Bag) -> Bag:
        return bag if features.per_level else Bag(bag.features)

    contenders = {
        "Mean pooling": Contender(make_tuned_model("svm"), Bag.pool_levels),
        "Convex-hull SVM": Contender(make_tuned_model("milsvm"), flatten_levels),
        "Latent SVM": Contender(make_tuned_model("lsvm", n_salient=3), lambda bag: bag),
        "Attention MIL": Contender(make_tuned_model("attention"), flatten_levels),
        "Transformer MIL": Contender(make_tuned_model("transformer"), flatten_levels),
    }
    if len(study.classes) == 2 and not study.cohort.positive:
        del contenders["Convex-hull SVM"]
    if not find_spec("torchmil"):
        del contenders["Attention MIL"], contenders["Transformer MIL"]
    return contenders


def encode_with_last_layer(
    study: Study, features: TransformerFeatures, levels: Sequence[int]
) -> tuple[dict[str, Bag], dict[str, Bag]]:
    """Return each patient's bag under `features`, and under that encoder's last layer.

    Parameters
    ----------
    study : Study
    features : TransformerFeatures
        Without `max_root_px`, one forward pass gives both.
    levels : sequence of int

    Returns
    -------
    bags, last_layer_bags : dict of str to Bag
    """
    names, last_layer = list(study.patients), replace(features, blocks=(OUTPUT_BLOCK,), max_root_px=None)
    if OUTPUT_BLOCK in features.blocks or features.max_root_px:
        return study.bags(features, names, levels), study.bags(last_layer, names, levels)
    joint = study.bags(replace(last_layer, blocks=(*features.blocks, OUTPUT_BLOCK)), names, levels)
    width = last_layer.transform(np.zeros((1, 32, 32, 3), np.uint8), 0).shape[1]
    first = {name: bag.replace_features(bag.features[:, :-width]) for name, bag in joint.items()}
    return first, {name: bag.replace_features(bag.features[:, -width:]) for name, bag in joint.items()}
