"""Bags, the bag classifiers of the two papers, and their scaling, tuning and ensembles."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
