"""The result of parsing a label sheet or a directory: its entries, notes and problems."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ovlib._utils.text import format_count, format_truncated_list
from ovlib.cohorts.cohort import Entry

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
ENTRY_FIELDS = ("path", "patient", "label", "kind", "mpp", "split", "site", "roi_label")
MAX_PROBLEM_GROUPS = 30
MAX_EXAMPLES = 3  # problems printed from each group
# The parts of a message that vary by row: quoted values, patient IDs, and words with a digit, slash or dot.
VARIABLE_TEXT = re.compile(r"'[^']*'|patient \S+|(?<!\S)\S*(?:[\d/\\]|\.\w)\S*")


@dataclass(eq=False)
class DraftEntry:
    """The mutable builder of an `Entry`, which may be incomplete or invalid. It is hashed by identity."""

    row: int | None  # in the label sheet, if there is one
    path: Path | None
    patient: str = ""
    label: str = ""
    kind: str | None = None
    mpp: float | None = None
    split: str | None = None
    site: str | None = None
    roi_label: str | None = None
    bag: str | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def location(self) -> str:
        return str(self.path) if self.row is None else f"row {self.row}"

    def get_fields(self) -> dict[str, Any]:
        """Return the keyword arguments of `Entry`."""
        return {name: getattr(self, name) for name in ENTRY_FIELDS}

    def build_entry(self) -> Entry:
        return Entry(**self.get_fields(), bag=self.bag)


@dataclass
class ManifestReport:
    """The result of `check_manifest`. `str(report)` is a summary, followed by the problems.

    Attributes
    ----------
    source : Path
        The label sheet or directory.
    notes : list of str
        The decisions made in parsing it.
    problems : list of str
        Every error message, prefixed with its row or path.
    rows : list of dict
        Each file's row number, `Entry` fields and problems, serializable as JSON.
    """

    source: Path
    entries: list[DraftEntry] = field(default_factory=list)
    general_problems: list[str] = field(default_factory=list)  # those that are not specific to a row
    notes: list[str] = field(default_factory=list)
    class_order: tuple[str, ...] = ()
    positive: str | None = None
    excluded_entries: list[DraftEntry] = field(default_factory=list)  # files of patients with no label
    base_directory: Path = Path()  # paths are relative to this directory
    patient_column: str = ""
    has_label_column: bool = False
    has_patient_ids: bool = True
    bags_are_files: bool = False
    has_one_file_per_patient: bool = False  # implied by the sheet's format

    @property
    def paths(self) -> dict[DraftEntry, Path]:
        """The path of each entry that has one."""
        return {entry: entry.path for entry in self.entries if entry.path}

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [
            {"row": e.row, **e.get_fields(), "problems": e.problems} | {"path": str(e.path or "")}
            for e in sorted(self.entries + self.excluded_entries, key=lambda entry: entry.row or 0)
        ]

    @property
    def problems(self) -> list[str]:
        return self.general_problems + [f"{e.location}: {text}" for e in self.entries for text in e.problems]

    def __str__(self) -> str:
        patients = {entry.patient: entry for entry in reversed(self.entries) if entry.patient}.values()
        counters: dict[str, Counter[str | None]] = {
            "Files by kind": Counter(entry.kind for entry in self.entries),
            f"{'Files' if self.bags_are_files else 'Patients'} by label": Counter(
                entry.label for entry in (self.entries if self.bags_are_files else patients)
            ),
            "Patients by split": Counter(entry.split for entry in patients),
            "Patients by site": Counter(entry.site for entry in patients),
        }
        totals = f"{format_count(len(self.entries), 'file')}, {format_count(len(patients), 'patient')}"
        lines = [f"{self.source}: {totals}"]
        for title, counter in counters.items():
            if parts := sorted(f"{name} ({count})" for name, count in counter.items() if name):
                lines.append(f"{title}: {format_truncated_list(parts, 20)}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes), self.format_problems()])

    def format_problems(self) -> str:
        """Format the problems, reducing a repeated problem to a few examples and a count.

        Returns
        -------
        str
            One line per example, or "No problems."
        """
        problems = [("", "", problem) for problem in self.general_problems]
        problems += [(e.location, str(e.path), problem) for e in self.entries for problem in e.problems]
        groups = defaultdict(list)
        for location, path, problem in problems:
            groups[VARIABLE_TEXT.sub("", problem.replace(path, ""))].append((location, problem))
        lines = [f"{format_count(len(problems), 'problem')}:"]
        for group in list(groups.values())[:MAX_PROBLEM_GROUPS]:
            lines += [": ".join(filter(None, example)) for example in group[:MAX_EXAMPLES]]
            if remaining := [location for location, _ in group[MAX_EXAMPLES:]]:
                rows = format_truncated_list((row for row in remaining if row.startswith("row ")), 10)
                lines.append(f"  and {len(remaining):,} more of this kind{rows and f': {rows}'}")
        if len(groups) > MAX_PROBLEM_GROUPS:
            lines.append(f"and {len(groups) - MAX_PROBLEM_GROUPS:,} more kinds; `check --json` lists all")
        return "\n  ".join(lines) if problems else "No problems."
