"""The methods of BenTaieb et al. 2017 and Dundar et al. 2010, for weakly supervised pathology."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
