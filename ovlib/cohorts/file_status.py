"""The `files` table: whether each file is usable, and what the scan measured in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ovlib.cohorts.cohort import Entry
from ovlib.errors import InputError
from ovlib.slides import Layout

COLUMNS = ["patient", "path", "kind", "status", "mpp", "tissue_share", "coverage", "patches", "ink_share"]
FILE_COLUMNS = [*COLUMNS[:-1], "little_tissue", COLUMNS[-1]]


@dataclass(frozen=True)
class FileStatus:
    """The scan of one file: its content digest, an image's layout, and the error if it is unusable."""

    entry: Entry
    digest: str = ""
    layout: Layout | None = None
    error: InputError | None = None

    def to_row(self) -> list[Any]:
        """Return the values of `COLUMNS`. Only a usable image has measurements."""
        entry, layout = self.entry, self.layout
        row = [entry.patient, str(entry.path), entry.kind, format_failure(self.error) if self.error else "ok"]
        if layout is None:
            return row + [np.nan] * (len(COLUMNS) - len(row))
        mpp, patch_count = layout.mpp or np.nan, len(layout.level)
        return [*row, mpp, layout.tissue_share, layout.coverage, patch_count, layout.ink_share]


def format_failure(reason: InputError | str) -> str:
    """Return the `status` of a failed file."""
    return f"failed: {reason}"


def make_status_table(statuses: Iterable[FileStatus]) -> pd.DataFrame:
    """Return one row per file, with `FILE_COLUMNS`."""
    files = pd.DataFrame([status.to_row() for status in statuses], columns=COLUMNS)
    # A slide with under a quarter of the median tissue may be pale, and have lost tissue to the mask.
    share = files["tissue_share"].where(files["kind"] == "slide")
    threshold = share.median() / 4 if share.notna().any() else 0
    return files.assign(little_tissue=share < threshold)[FILE_COLUMNS]
