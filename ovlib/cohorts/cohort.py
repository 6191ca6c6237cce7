"""A cohort: files, the patients that they belong to, and the patients' labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from ovlib.errors import InputError

REST = "rest"


@dataclass(frozen=True)
class Entry:
    """One file of one patient.

    Parameters
    ----------
    path : Path
        An image, a DICOM directory or a feature file.
    patient : str
        The patient ID. A patient's files form one bag, unless `bag` is set.
    label : str
        The class of the file's bag, or "" if it is unknown.
    kind : {"slide", "roi", "features"}
        A whole slide, a region image or a feature file.
    mpp : float, optional
        Microns per pixel. It overrides the scale that the file records.
    split : {"train", "test"}, optional
        The patient's side of a predefined split.
    site : str, optional
        The patient's site, for leave-one-site-out evaluation.
    roi_label : str, optional
        The class of this region, for evaluation only.
    mask_path : Path, optional
        A phantom's mask of salient tissue, for evaluation only.
    bag : str, optional
        The unique name of this file's own bag, under `bag_by="file"`.
    """

    path: Path
    patient: str
    label: str
    kind: str
    mpp: float | None = None
    split: str | None = None
    site: str | None = None
    roi_label: str | None = None
    mask_path: Path | None = None
    bag: str | None = None

    @property
    def bag_name(self) -> str:
        """The name of this file's bag: `bag` if it is set, and otherwise the patient ID."""
        return self.bag or self.patient


@dataclass(frozen=True)
class Cohort:
    """A set of files with their patients and labels.

    Parameters
    ----------
    name : str
        The name in tables and figures.
    entries : tuple of Entry
        The files.
    classes : tuple of str
        The labels, in the order of tables and figures.
    positive : str, optional
        The positive class of a binary cohort.
    synthetic : bool, default=False
        Whether the data is generated, in which case `title` says so.
    credit : str, default=""
        The source and license of the data.
    notes : tuple of str, default=()
        Messages for the user about how the cohort was read.
    has_patient_ids : bool, default=True
        False if the patients are unknown, so that each file is its own patient.
    uses_phantom_geometry : bool, default=False
        Whether the profile's `phantom_geometry` is the default geometry.
    """

    name: str
    entries: tuple[Entry, ...]
    classes: tuple[str, ...]
    positive: str | None = None
    synthetic: bool = False
    credit: str = ""
    notes: tuple[str, ...] = ()
    has_patient_ids: bool = True
    uses_phantom_geometry: bool = False

    def __repr__(self) -> str:
        return f"Cohort({self.title}: {self.patient_count} patients, {len(self.entries)} files)"

    @property
    def patient_count(self) -> int:
        """The number of patients."""
        return len({entry.patient for entry in self.entries})

    @property
    def title(self) -> str:
        """The name, followed by "(synthetic)" if the cohort is."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @cached_property
    def files(self) -> dict[str, list[Entry]]:
        """Each bag's entries, in the cohort's order. The keys are `Entry.bag_name`."""
        files: dict[str, list[Entry]] = {}
        for entry in self.entries:
            files.setdefault(entry.bag_name, []).append(entry)
        return files

    @cached_property
    def labels(self) -> pd.Series:
        """Each bag's label, indexed by the keys of `files`."""
        labels = {patient: files[0].label for patient, files in self.files.items()}
        return pd.Series(labels, name="label", dtype=object).rename_axis("patient")

    @cached_property
    def groups(self) -> pd.Series | None:
        """Each bag's patient, with the index of `labels`, or None if bags are patients."""
        if not any(entry.bag for entry in self.entries):
            return None
        return pd.Series([files[0].patient for files in self.files.values()], self.labels.index, object)

    def require_patient_ids(self) -> None:
        """Raise `InputError` if accuracy cannot be estimated because patient identity is unknown."""
        if not self.has_patient_ids:
            raise InputError(
                f"{self.name} does not identify its patients, so one patient's files could be in both "
                "the training and the test set. Add a `patient` column, use class/patient/file directories, "
                "give --patient-pattern REGEX, or give --one-file-per-patient if that is true"
            )

    def binarize_labels(self, positive: str) -> Cohort:
        """Return the one-versus-rest binary cohort.

        Parameters
        ----------
        positive : str
            The positive class, in any letter case.

        Returns
        -------
        Cohort
            Its negative class is `rest`, unless there is only one other class.
        """
        matches = [name for name in self.classes if name.casefold() == positive.strip().casefold()]
        if not matches:
            raise InputError(f"{self.name} has no class {positive!r}; it has {', '.join(self.classes)}")
        positive = matches[0]
        negatives = [name for name in self.classes if name != positive]
        negative = negatives[0] if len(negatives) == 1 else REST if positive != REST else f"not {REST}"
        entries = tuple(e if e.label == positive else replace(e, label=negative) for e in self.entries)
        return replace(self, entries=entries, classes=(negative, positive), positive=positive)
