from . import haralick as haralick
from .base import PatchFeatures as PatchFeatures, PatchSample as PatchSample
from .clustering import fit_kmeans as fit_kmeans
from .dictionaries import (
    KMeansFeatures as KMeansFeatures,
    MergedKMeansFeatures as MergedKMeansFeatures,
    merge_quadrants as merge_quadrants,
)
from .haralick import FEATURE_NAMES as FEATURE_NAMES, HaralickFeatures as HaralickFeatures
from .kmeans import (
    KMeansEncoder as KMeansEncoder,
    compute_zca_matrix as compute_zca_matrix,
    normalize_descriptors as normalize_descriptors,
    sample_descriptors as sample_descriptors,
)
