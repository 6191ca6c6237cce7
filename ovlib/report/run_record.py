"""An output directory and its `run.json`. All its current results share one version, profile and seed."""

import platform
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from ovlib._utils.outputs import read_json, write_json
from ovlib._utils.serialization import compute_digest
from ovlib._utils.staging import ARCHIVE_DIRECTORY, commit_outputs, is_reproduced, make_staging_path
from ovlib.cohorts.cohort import Cohort
from ovlib.cohorts.scan import compute_content_digest
from ovlib.errors import InputError
from ovlib.report.execution import Notebook


class RunRecord:
    """The state of the output `directory`, as `run.json` stores it.

    Attributes
    ----------
    cohorts : dict
        Each cohort's description and notebook entries, by cohort key: the name of its subdirectory.
    previous_cohorts : dict
        The same, as the previous run saved it.
    skipped : dict
        The error message of each unavailable cohort, by name.
    """

    def __init__(self, directory: Path, profile: str, seed: int, skipped: dict[str, str]) -> None:
        self.directory, self.profile, self.seed, self.skipped = directory, profile, seed, skipped
        self.started, self.start_time = _get_timestamp(), time.perf_counter()
        self.versions = _get_installed_versions()
        self.previous = read_json(directory / "run.json")
        self.previous_cohorts: dict[str, dict] = self.previous.get("cohorts", {})
        self.cohorts: dict[str, dict] = {}

    def archive_stale_results(self, fingerprints: dict[str, str]) -> None:
        """Keep the previous results of the same settings and cohort fingerprint, and archive the others."""
        previous, settings = self.previous, (self.profile, self.seed, self.versions["ovlib"])
        if not previous:
            return
        is_compatible = (previous["profile"], previous["seed"], previous["versions"]["ovlib"]) == settings
        stale = [] if is_compatible else [self.directory / "index.html", self.directory / "run.json"]
        for key, cohort in self.previous_cohorts.items():
            if is_compatible and (key not in fingerprints or fingerprints[key] == cohort["fingerprint"]):
                self.cohorts[key] = cohort
            else:
                stale += [path for name in cohort["notebooks"] for path in self.list_files(key, name)]
        if stale:
            commit_outputs(self.directory, make_staging_path(self.directory), stale, self._get_archive_path())

    def add_cohort(
        self, key: str, source: str, cohort: Cohort, fingerprint: str, notebooks: list[Notebook]
    ) -> None:
        """Add a cohort. Its `notebooks` are unfinished, or keep their results until `commit_notebook`."""
        entries = {
            notebook.name: {"title": notebook.title, "status": "unfinished", "error": None}
            for notebook in notebooks
        }
        entries |= self.cohorts.get(key, {}).get("notebooks", {})
        self.cohorts[key] = {
            "title": cohort.title,
            "source": source,
            "fingerprint": fingerprint,
            "synthetic": cohort.synthetic,
            "patients": len(cohort.files),
            "credit": cohort.credit,
            "notes": cohort.notes,
            "notebooks": dict(sorted(entries.items())),
        }

    def commit_notebook(
        self, key: str, name: str, staging: Path, parameters: dict, seconds: float, error: str | None
    ) -> None:
        """Replace the files of notebook `name` by those in `staging`, and update its entry.

        The previous files are archived unless the notebook succeeded with the same parameters and tables.
        """
        entry, old_paths = self.cohorts[key]["notebooks"][name], self.list_files(key, name)
        is_unchanged = (
            not error
            and entry.get("parameters") == parameters
            and is_reproduced(self.directory, staging, [path for path in old_paths if path.suffix == ".csv"])
        )
        commit_outputs(self.directory, staging, old_paths, None if is_unchanged else self._get_archive_path())
        entry.update(status="failed" if error else "done", error=error)
        entry.update(seconds=seconds, finished=_get_timestamp(), parameters=parameters)
        self.save()

    def read_items(self, key: str, name: str) -> list[dict[str, Any]]:
        """Return the tables, figures and sentences that notebook `name` recorded for cohort `key`."""
        return read_json(self.directory / key / "items" / f"{name}.json").get("items", [])

    def list_files(self, key: str, name: str) -> list[Path]:
        """Return the paths that the last execution of notebook `name` wrote for cohort `key`."""
        files = [file for item in self.read_items(key, name) for file in item["files"]]
        files += [f"notebooks/{name}.ipynb", f"notebooks/{name}.html", f"items/{name}.json"]
        return [self.directory / key / file for file in files]

    def get_links(self, key: str) -> dict[str, str]:
        """Return each notebook's URL relative to the pages of cohort `key`, preferring that cohort's page."""
        return {
            f"{name}.ipynb": f"{name}.html" if other == key else f"../../{other}/notebooks/{name}.html"
            for other in [*reversed(self.cohorts), key]
            for name in self.cohorts[other]["notebooks"]
        }

    def iterate_omissions(self) -> Iterator[dict[str, str | None]]:
        """Yield the skipped cohorts, the failed or unfinished notebooks, and the skipped results."""
        for cohort_name, reason in self.skipped.items():
            yield {"cohort": cohort_name, "notebook": None, "name": None, "reason": reason}
        for key, cohort in self.cohorts.items():
            for name, entry in cohort["notebooks"].items():
                location = {"cohort": cohort["title"], "notebook": name}
                if entry["status"] != "done":
                    reason = f"Failed with {entry['error']}" if entry["error"] else "Did not finish"
                    yield location | {"name": None, "reason": reason}
                for item in self.read_items(key, name):
                    if item["kind"] == "not_run":
                        yield location | {"name": item["name"], "reason": item["text"]}

    def save(self) -> None:
        """Write `run.json`."""
        run = {"profile": self.profile, "seed": self.seed, "started": self.started}
        run |= {"seconds": round(time.perf_counter() - self.start_time, 1), "versions": self.versions}
        run |= {"cohorts": self.cohorts, "not_run": list(self.iterate_omissions())}
        write_json(run, self.directory / "run.json")

    def _get_archive_path(self) -> Path:
        """Return the directory for superseded results, named after the previous run if `run.json` has it."""
        run = self.previous or {"started": self.started, "profile": self.profile, "seed": self.seed}
        timestamp = re.sub(r"\W", "", run["started"][:23])
        return self.directory / ARCHIVE_DIRECTORY / f"{timestamp}-{run['profile']}-seed{run['seed']}"


def compute_fingerprint(cohort: Cohort) -> str:
    """Return a digest of each file's content, patient, label, kind, scale and split, but not of its path."""
    rows = []
    for entry in cohort.entries:
        with suppress(InputError):
            digest = compute_content_digest(entry)
            rows.append((digest, entry.patient, entry.label, entry.kind, entry.mpp, entry.split))
    return compute_digest(rows)


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _get_installed_versions() -> dict[str, str]:
    """Return the versions of Python, ovlib and its installed requirements."""
    versions = {"python": platform.python_version()}
    for name in ["ovlib", *(re.split(r"[^\w.-]", line)[0] for line in metadata.requires("ovlib") or [])]:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions
