"""The audit's breast and lung cohorts. Each is downloaded on first use from a third party's copy."""

import re
from pathlib import PurePosixPath

import pandas as pd

from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.cohorts.download import checksums, fetch
from ovlib.cohorts.label_sheet import LUNGHIST_MPP
from ovlib.cohorts.patients import BREAKHIS_SCHEME, NAMING_SCHEMES

LUNG_CLASSES = {"aca": "adenocarcinoma", "scc": "squamous", "nor": "normal"}


def breakhis() -> Cohort:
    """Load BreakHis's breast tumors at 400x: 1,693 region images of 70 patients, benign or malignant.

    A patient is an accession number without its letter suffix. The copy's own split is ignored, because it
    has patients on both sides.
    """
    names = [name for name in checksums() if name.startswith("breakhis/")]
    entries = []
    for name, path in zip(names, fetch(names, "breakhis", as_archive=True), strict=True):
        (patient,) = re.findall(NAMING_SCHEMES[BREAKHIS_SCHEME], name)
        label = PurePosixPath(name).parent.name
        entries.append(Entry(path, patient, label, "roi", roi_label=label))
    return Cohort(
        "breakhis",
        tuple(sorted(entries, key=lambda entry: (entry.patient, entry.path.name))),
        ("benign", "malignant"),
        positive="malignant",
        credit="BreakHis, Spanhol et al. 2016, doi:10.1109/TBME.2015.2496264, CC BY 4.0",
        notes=("Patients are the accession numbers in BreakHis's file names, without their letter suffix.",),
    )


def lunghist() -> Cohort:
    """Load the 38 patients of LungHist700 who have either adenocarcinoma or squamous cell carcinoma.

    Their images of normal lung stay in their bags, with the `roi_label` "normal".
    """
    names = [name for name in checksums() if name.startswith("lunghist/")]
    paths = {path.name: path for path in fetch(names, "lunghist", as_archive=True)}
    table = pd.read_csv(paths["data.csv"], dtype=str)
    entries = []
    for patient, rows in table.groupby("patient_id", sort=False):
        if len(subtypes := set(rows["superclass"]) - {"nor"}) == 1:
            label = LUNG_CLASSES[subtypes.pop()]
            for row in rows.itertuples():
                parts = row.superclass, row.subclass, row.resolution, row.image_id
                path = paths["_".join(part for part in parts if pd.notna(part)) + ".jpg"]
                mpp, roi_label = LUNGHIST_MPP[row.resolution], LUNG_CLASSES[row.superclass]
                entries.append(Entry(path, patient, label, "roi", mpp, roi_label=roi_label))
    return Cohort(
        "lunghist",
        tuple(entries),
        ("adenocarcinoma", "squamous"),
        credit="LungHist700, Diosdado et al. 2024, doi:10.6084/m9.figshare.25459174, CC BY 4.0",
        notes=(
            "Patients with both subtypes or with neither are excluded.",
            "Scales are nominal: 0.5 microns per pixel at 20x, and 0.25 at 40x.",
        ),
    )
