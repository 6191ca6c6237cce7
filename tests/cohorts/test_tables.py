import csv
import io

import numpy as np
import openpyxl
import pytest

from ovlib.cohorts import tables
from ovlib.cohorts.label_sheet import read_sheet
from ovlib.errors import InputError

HEADER = ["path", "label", "patient", "mpp"]
ROWS = [["Müller 1.svs", "séreux, high", "007", "0,25"], ["b;c.svs", "NA", "1e3", ""]]


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_sheet_supports_delimiters_encodings_and_line_endings(tmp_path, encoding, delimiter, newline):
    text = format_csv([HEADER, *ROWS], delimiter=delimiter, lineterminator=newline)
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_sheet(tmp_path / "a.csv") == tables.Table(HEADER, {2: ROWS[0], 3: ROWS[1]})


def test_read_sheet_round_trips_arbitrary_text(tmp_path):
    rng = np.random.default_rng(0)
    tokens = [*"ab01,;|\"'=#", "é", "ß", "µ", "漿液", "се", "x y", "x\ny", "x\ty"]
    for _ in range(100):
        rows = [["".join(rng.choice(tokens, 3)) for _ in HEADER] for _ in range(rng.integers(1, 9))]
        text = format_csv([HEADER, *rows], delimiter=str(rng.choice(list(",;\t"))))
        (tmp_path / "a.csv").write_bytes(text.encode())
        assert list(read_sheet(tmp_path / "a.csv").rows.values()) == rows


def test_read_sheet_preserves_row_numbers_when_skipping_rows(tmp_path):
    text = "sep=;\nSlide\nOvary, 2024, final\n\n PATH ;Label;;\n a.svs\xa0; x\n;;\n\nPATH;Label\nb.svs\n"
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert read_sheet(tmp_path / "a.csv") == tables.Table(
        ["PATH", "Label"], {6: ["a.svs", "x"], 10: ["b.svs", ""]}
    )


def test_read_sheet_applies_workbook_number_formats(tmp_path):
    rows = [["Study"], [], HEADER, ["a.svs", True, 7, 0.25], [], ["b.svs", 3.0, "1e3"]]
    workbook = write_workbook(tmp_path / "a.xlsx", about=[["Read me"]], labels=rows)
    workbook["labels"]["C4"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx").rows == {
        4: ["a.svs", "True", "007", "0.25"],
        6: ["b.svs", "3", "1e3", ""],
    }


def test_read_sheet_rejects_two_label_worksheets(tmp_path):
    write_workbook(tmp_path / "a.xlsx", train=[HEADER, ROWS[0]], test=[HEADER, ROWS[1]])
    with pytest.raises(InputError, match="train, test"):
        read_sheet(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"path,label\n", "no rows"),
        ("a.csv", b"a.svs,x\nb.svs,y\n", "no header"),
        ("a.csv", b'path,label,note\na.svs,x,"open\nb.svs,y,\n', "row 2: a quotation mark"),
        ("a.csv", bytes(range(256)), "encoding"),
        ("a.xlsx", b"path,label\na.svs,x\n", "not an XLSX"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save the table as"),
    ],
)
def test_read_sheet_rejects_invalid_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_sheet(tmp_path / name)


def test_read_sheet_enforces_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    (tmp_path / "a.csv").write_text("path\n" + "a\n" * 3)
    assert len(read_sheet(tmp_path / "a.csv").rows) == 3
    (tmp_path / "a.csv").write_text("path\n" + "a\n" * 4)
    with pytest.raises(InputError, match="more than 3 rows"):
        read_sheet(tmp_path / "a.csv")

    write_workbook(tmp_path / "a.xlsx", labels=[HEADER, ["a" * 30_000]])
    monkeypatch.setattr(tables, "MAX_BYTES", 20_000)
    assert (tmp_path / "a.xlsx").stat().st_size < 20_000
    with pytest.raises(InputError, match="bytes"):
        read_sheet(tmp_path / "a.xlsx")
