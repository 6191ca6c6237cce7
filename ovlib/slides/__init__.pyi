from ._tissue_map import map_tissue as map_tissue
from .geometry import Geometry as Geometry
from .pyramid import (
    Layout as Layout,
    get_level_names as get_level_names,
    get_true_magnifications as get_true_magnifications,
    plan as plan,
    read_root as read_root,
)
from .qupath import geojson as geojson
from .reader import Slide as Slide, open_slide as open_slide
