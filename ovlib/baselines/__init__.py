"""The feature extractors and classifiers that the papers are compared with.

They are scikit-learn estimators. `dataclass` generates each constructor from the annotated parameters.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
