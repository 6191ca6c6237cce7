"""Experiments on a cohort: splits, features, cross-validation, model files and prediction."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
