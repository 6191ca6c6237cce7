import json

import numpy as np
import pandas as pd

from ovlib.slides.pyramid import Geometry, plan
from ovlib.slides.qupath import geojson
from ovlib.slides.reader import open_slide
from tests.slide_files import draw_texture, write_leica

COLUMNS = ["x", "y", "width", "height", "level", "score", "selected"]


def test_geojson_matches_qupath_schema():
    rows = [(10, 20, 8, 8, 0, 1.0, True), (10, 20, 4, 4, 1, 2.0, True), (10, 20, 4, 4, 1, 2.0, False)]
    patches = pd.DataFrame([*rows, (14, 20, 4, 4, 1, np.nan, False)], columns=COLUMNS)
    document = json.loads(
        json.dumps(geojson(patches, "HGSC", np.array([200, 0, 0]), (10, 5)), allow_nan=False)
    )
    assert document["type"] == "FeatureCollection"
    properties = [feature["properties"] for feature in document["features"]]
    assert [expected["objectType"] for expected in properties] == ["tile", "tile", "annotation", "annotation"]
    assert [expected["measurements"].get("score") for expected in properties] == [2, None, 1, 2]
    assert properties[2]["classification"] == {"name": "HGSC", "color": [200, 0, 0]}
    ring = [[0, 15], [8, 15], [8, 23], [0, 23], [0, 15]]
    assert document["features"][2]["geometry"] == {"type": "Polygon", "coordinates": [ring]}
    assert geojson(patches[:0], "HGSC", (0, 0, 0))["features"] == []


def test_geojson_subtracts_scan_offset(tmp_path):
    with open_slide(write_leica(tmp_path / "a.scn", draw_texture(256, 256), (512, 384))) as slide:
        layout = plan(slide, "slide", Geometry(128, 32))
    patches = pd.DataFrame(layout.box, columns=COLUMNS[:4]).assign(
        level=layout.level, score=0, selected=False
    )
    features = geojson(patches, "EN", (0, 0, 0), layout.offset)["features"]
    points = np.array([feature["geometry"]["coordinates"] for feature in features]).reshape(-1, 2)
    assert (points.min(0).tolist(), points.max(0).tolist()) == ([0, 0], [256, 256])
