"""Agreement between raters, comparison of ROC curves, and confidence intervals of cross-validated metrics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
