from . import phantom as phantom, public as public
from .cohort import Cohort as Cohort, Entry as Entry
from .feature_files import describe_features as describe_features, read_features as read_features
from .manifest import (
    check_manifest as check_manifest,
    read_manifest as read_manifest,
    write_manifest as write_manifest,
)
from .ratings import read_ratings as read_ratings
