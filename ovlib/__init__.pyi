from . import (
    audit as audit,
    baselines as baselines,
    cohorts as cohorts,
    errors as errors,
    features as features,
    models as models,
    notebook as notebook,
    plots as plots,
    slides as slides,
    stats as stats,
    study as study,
)
from .features import KMeansEncoder as KMeansEncoder
from .models import Bag as Bag, ContextLSVM as ContextLSVM, ConvexHullMILSVM as ConvexHullMILSVM
from .study import Study as Study
