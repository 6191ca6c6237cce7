"""Reading slides, detecting their tissue and tiling it into trees of patches."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
