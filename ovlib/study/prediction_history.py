"""The predictions already in an output directory, and how a new run is merged with them."""

from importlib import metadata
from pathlib import Path

import pandas as pd

from ovlib._utils.outputs import (
    check_replaceable,
    is_unmodified_output,
    list_outputs,
    read_json,
    write_csv,
    write_json,
)
from ovlib._utils.staging import commit_outputs, is_reproduced, make_archive_path
from ovlib.cohorts.file_status import FILE_COLUMNS
from ovlib.errors import InputError
from ovlib.plots import map_files
from ovlib.plots.gallery import write_gallery
from ovlib.plots.metric_files import METRIC_FILES
from ovlib.study.estimators import compute_cache_key
from ovlib.study.model_file import Model
from ovlib.study.validation import write_validation

INDEX_FILE = ".ovlib-predictions.json"  # the model's digest and all rows, without CSV escaping
TABLE_FILES = ("predictions.csv", "files.csv", "index.html", INDEX_FILE)


def select_prediction_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `predictions.csv`: all but the stem and the measurements of `files.csv`."""
    return table.drop(columns={"stem", *FILE_COLUMNS} - {"patient", "path", "status"}, errors="ignore")


class PredictionHistory:
    """The earlier results in the locked `directory`.

    A row has the columns of both tables, and the `stem` of its file's maps. `rows` holds the earlier rows
    of `model`. Any other results are `other_outputs`, which `commit` archives.
    """

    def __init__(self, directory: Path, model: Model) -> None:
        self.directory, self.model = directory, model
        self.model_digest = compute_cache_key((model, metadata.version("ovlib")))
        self.tables = [directory / name for name in TABLE_FILES]
        if (directory / "run.json").exists() and is_unmodified_output(directory / "index.html"):
            raise InputError(f"{directory} has the report of `ovlib reproduce`; choose another --out")
        index = read_json(directory / INDEX_FILE)
        is_same_model = index.get("model") == self.model_digest and self.tables[0].exists()
        rows = index["rows"] if is_same_model else []
        # A mistyped path is reported by its own run, and is not carried into later ones.
        self.rows = [row for row in rows if row["predicted"] is not None or Path(row["path"]).exists()]
        patterns = [*TABLE_FILES, *METRIC_FILES, *(f"*{suffix}" for suffix in map_files.SUFFIXES)]
        self.other_outputs = [] if is_same_model else list_outputs(directory, patterns)

    @property
    def stems(self) -> dict[Path, str]:
        """The stem of the maps of each file that has a prediction."""
        return {Path(row["path"]): row["stem"] for row in self.rows if row["predicted"] is not None}

    def check_replaceable(self, stems: dict[Path, str], has_labels: bool) -> None:
        """Raise `InputError` if predicting the files in `stems` would overwrite a user's file or edit."""
        metric_files = [self.directory / name for name in METRIC_FILES if has_labels]
        check_replaceable([*self.tables, *metric_files, *self.other_outputs, *self._list_maps(stems)])

    def commit(self, table: pd.DataFrame, staging: Path) -> None:
        """Commit the rows of `table` and the maps in `staging`, keeping the earlier rows of other files.

        A file that does not exist supersedes nothing. Superseded results are archived unless the new ones
        are identical.
        """
        earlier_stems = self.stems
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        rows = [row for row in rows if Path(row["path"]).exists() or Path(row["path"]) not in earlier_stems]
        stems = {Path(row["path"]): row["stem"] for row in rows}
        new_rows, used_stems = {row["path"]: row for row in rows}, set(stems.values())
        superseded = {
            row["path"]: row
            for row in self.rows
            if row["path"] in new_rows or earlier_stems.get(Path(row["path"])) in used_stems
        }
        merged = pd.DataFrame([row for row in self.rows if row["path"] not in superseded] + rows)
        write_csv(select_prediction_columns(merged), staging / "predictions.csv")
        write_csv(merged[FILE_COLUMNS], staging / "files.csv")
        write_validation(merged, self.model, staging)
        write_gallery(merged, self.model.trained_on, self.directory, staging, used_stems)
        write_json({"model": self.model_digest, "rows": merged.to_dict("records")}, staging / INDEX_FILE)

        old_maps = self._list_maps(stems)
        is_lossless = is_reproduced(self.directory, staging, [*self.other_outputs, *old_maps]) and all(
            row["predicted"] is None or _drop_missing(row) == _drop_missing(new_rows.get(path, {}))
            for path, row in superseded.items()
        )
        archive = None if is_lossless else make_archive_path(self.directory, "predict")
        summaries = [*self.tables, *list_outputs(self.directory, METRIC_FILES)]
        commit_outputs(self.directory, staging, [*summaries, *self.other_outputs, *old_maps], archive)

    def _list_maps(self, stems: dict[Path, str]) -> list[Path]:
        return [
            self.directory / f"{stem}{suffix}" for stem in stems.values() for suffix in map_files.SUFFIXES
        ]


def _drop_missing(row: dict) -> dict:
    """Return `row` without its empty cells, since other rows determine which columns exist."""
    return {column: value for column, value in row.items() if value is not None}
