"""Figures, overlays and formatted tables, made from arrays, tables, entries and layouts.

A single-panel function takes ``ax=None`` and returns the axes. A multi-panel function returns its figure.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
