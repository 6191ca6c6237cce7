"""The commands of docs/public-cohorts.md, on generated stand-ins with the cohorts' names and tables."""

import json
import re
import shlex
from pathlib import Path

import cv2
import pandas as pd

from tests.cohort_files import SMOKE, draw_tissue, run_ovlib, write_region, write_spotted_slide

PAGE = Path(__file__).parents[2] / "docs/public-cohorts.md"
SMALL_SLIDES = ("--levels", 2, "--root-microns", 100, "--patch-px", 32)


def write_stand_ins(directory):
    (directory / "ubc/train_images").mkdir(parents=True)
    numbers = range(100, 110)
    names = [f"{n}_{'test_' * (n > 105)}VOA{n}" for n in numbers]
    for n, name in zip(numbers, names, strict=True):
        cv2.imwrite(directory / f"ubc/train_images/{n}.png", draw_tissue(400, 400, n, n % 2))
        write_spotted_slide(directory / f"transcanadian/{name}.tif", n, n % 2, mpp=0.25)
        write_spotted_slide(directory / f"BRACS_WSI/BRACS_{n}.tif", 2 * n, n % 2, mpp=0.25)
        write_region(directory / f"bracs/2_UDH/BRACS_{n}_UDH_1.png", n, False)
        if n % 2:
            write_region(directory / f"bracs/5_DCIS/BRACS_{n}_DCIS_1.png", 2 * n, True)
    tables = {
        "ubc/train.csv": {"image_id": numbers, "label": ["EC", "HGSC"] * 5, "is_tma": False},
        "transcanadian/labels.csv": {
            "case_id": names,
            "slide_id": names,
            "label": ["endometrioid", "high_grade"] * 5,
        },
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(directory / name, index=False)
    columns = {"WSI Filename": [f"BRACS_{n}" for n in numbers], "Patient Id": [n // 2 for n in numbers]}
    pd.DataFrame(columns | {"WSI label": ["UDH", "DCIS"] * 5, "Set": "Training"}).to_excel(
        directory / "BRACS.xlsx", index=False
    )


def test_documented_commands_succeed(tmp_path, monkeypatch):
    write_stand_ins(tmp_path)
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^ovlib (?!reproduce)(.*)", PAGE.read_text(encoding="utf-8"), re.MULTILINE):
        arguments = shlex.split(line)
        if arguments[0] in ("evaluate", "train"):
            arguments += [*SMOKE, *(() if "haralick" in line else SMALL_SLIDES)]
        assert run_ovlib(*arguments) == 0, line
    assert json.loads(Path("validation-transcanadian/metrics.json").read_text())["patients"] == 10
    assert pd.read_csv("results-ubc/classes.csv")["class"].tolist() == ["HGSC", "EN"]
    assert pd.read_csv("results-bracs/classes.csv")["patients"].tolist() == [5, 5]
