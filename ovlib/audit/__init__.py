"""The confirmatory audit of the papers' claims: its protocol, its run and its verdicts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
