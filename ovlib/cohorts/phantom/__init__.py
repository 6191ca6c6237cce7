"""Synthetic H&E cohorts with known salient regions. Results on them are no evidence about cancer."""

from ovlib.cohorts.phantom.cohorts import TABLE_2_COUNTS, duct_phantom, ovarian_phantom, salient_share
from ovlib.cohorts.phantom.tiff import write_slide

__all__ = ["TABLE_2_COUNTS", "duct_phantom", "ovarian_phantom", "salient_share", "write_slide"]
