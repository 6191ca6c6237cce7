import csv

import pandas as pd
import pytest

from ovlib._utils.outputs import check_replaceable, write_csv, write_output, write_text
from ovlib.errors import InputError


def test_write_csv_escapes_formulas(tmp_path):
    frame = pd.DataFrame(
        {"=h": ["=1+1", "-1", "a\r=2"], "n": [-1.5, 2, 3]}, pd.Index(["@x", "007", " +y"], name="-i")
    )
    write_csv(frame, tmp_path / "t.csv", index=True)
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [
        ["'-i", "'=h", "n"],
        ["'@x", "'=1+1", "-1.5"],
        ["007", "-1", "2.0"],
        ["' +y", "a\r=2", "3.0"],
    ]
    assert frame.iloc[0, 0] == "=1+1"


def test_write_csv_exempts_only_exact_intervals_from_escaping(tmp_path):
    intervals = ["+0.07 (-0.02 to +0.15)", "-4.2 (-10 to 3)"]
    unsafe = ["+1 (A1 to 2)", "+1 (1 to 2)+SUM(A1)", "-1 (1 to 2)\n=A1", "=1 (1 to 2)", "+1 (2)"]
    write_csv(pd.DataFrame({"effect": intervals + unsafe}), tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["effect"].tolist() == intervals + [f"'{text}" for text in unsafe]


def test_write_output_replaces_only_unmodified_outputs(tmp_path):
    output_path, foreign_path = tmp_path / "output.txt", tmp_path / "foreign.txt"
    write_text("first", output_path)
    with pytest.raises(KeyboardInterrupt), write_output(output_path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert output_path.read_text() == "first"
    write_text("second", output_path)
    foreign_path.write_text("second")
    output_path.write_text("edited")
    for path in (output_path, foreign_path, foreign_path / "inside.txt", tmp_path):
        with pytest.raises(InputError):
            check_replaceable([path])
    with pytest.raises(InputError, match="output.txt"):
        write_text("third", output_path)
    assert output_path.read_text() == "edited"
