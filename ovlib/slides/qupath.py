"""Export of patch scores as GeoJSON that QuPath imports."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd


def geojson(
    patches: pd.DataFrame,
    class_name: str,
    color: Sequence[int],
    offset: Sequence[int] = (0, 0),
    size: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Convert patch scores to a GeoJSON feature collection.

    Parameters
    ----------
    patches : DataFrame
        Columns x, y, width, height (level-0 pixels), level, score, selected and optionally path_score
        and heat.
    class_name : str
        QuPath classification of the selected patches.
    color : sequence of 3 int in [0, 255]
        RGB color of that classification; QuPath raises an exception if there is none.
    offset : sequence of 2 int, default=(0, 0)
        `Slide.offset`. Shapes are clipped at it and it is subtracted, since QuPath crops to the scanned area.
    size : sequence of 2 int or None, default=None
        Uncropped width and height, at which shapes are clipped.

    Returns
    -------
    dict
        A tile for each patch of the finest level, and an annotation for each selected patch of any level.
    """
    score_columns = [name for name in ("score", "path_score", "heat") if name in patches]

    def iterate_features(rows: pd.DataFrame, **properties: Any) -> Iterator[dict[str, Any]]:
        """Yield one polygon per distinct box, with the highest values of the nodes that share it."""
        scores = rows.groupby(["level", "x", "y", "width", "height"], sort=False)[score_columns].max()
        for (level, x, y, width, height), *values in scores.itertuples():
            corners = np.array([[x, y], [int(x) + width, int(y) + height]], int).clip(offset, size) - offset
            (left, top), (right, bottom) = corners.tolist()
            if left >= right or top >= bottom:
                continue
            ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
            named_values = zip(score_columns, values, strict=True)
            measurements = {name: float(value) for name, value in named_values if math.isfinite(value)}
            yield {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": properties | {"measurements": {"level": int(level)} | measurements},
            }

    classification = {"name": str(class_name), "color": [int(value) for value in color]}
    tiles = iterate_features(patches[patches["level"] == patches["level"].max()], objectType="tile")
    selected = patches[patches["selected"].astype(bool)]
    annotations = iterate_features(selected, objectType="annotation", classification=classification)
    return {"type": "FeatureCollection", "features": [*tiles, *annotations]}
