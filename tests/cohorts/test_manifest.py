import json
import shutil
import zlib
from dataclasses import replace

import cv2
import h5py
import numpy as np
import openpyxl
import pytest
import tifffile

from ovlib._utils.files import get_resource_directory
from ovlib.cohorts import checks
from ovlib.cohorts.manifest import check_manifest, read_manifest, write_manifest
from ovlib.errors import InputError


@pytest.fixture
def write_files(tmp_path):
    """A function that writes slides (.svs at mpp 0.5), images and feature files, seeded by name."""

    def write_files(*names):
        for name in names:
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 255, (32, 32, 3), np.uint8)
            if path.suffix == ".h5":
                with h5py.File(path, "w") as file:
                    file["features"] = pixels[0]
            elif path.suffix in (".svs", ".tif"):
                scale = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
                tifffile.imwrite(path, pixels, tile=(16, 16), **(scale if path.suffix == ".svs" else {}))
            else:
                cv2.imwrite(str(path), pixels)

    return write_files


@pytest.fixture
def write_sheet(tmp_path):
    def write_sheet(text, name="study.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_sheet


def get_fields(cohort, *names):
    values = [tuple(getattr(entry, name) for name in names) for entry in cohort.entries]
    return values if len(names) > 1 else [value for (value,) in values]


def test_read_manifest_keeps_values_as_text_and_merges_label_case(write_files, write_sheet, tmp_path):
    write_files("a.png", "b.png", "c.svs", "d.png")
    text = "Path;LABEL;Patient ID;mpp\na.png;Serous;007;\nb.png;serous ;007;NA\n"
    text += "c.svs;NA;1e3;0,25\nd.png;Serous;7\n"
    cohort = read_manifest(write_sheet(text), keep_labels=["na"])
    assert (cohort.name, cohort.classes, cohort.positive) == ("study", ("NA", "Serous"), None)
    assert cohort.labels.to_dict() == {"007": "Serous", "1e3": "NA", "7": "Serous"}
    assert get_fields(cohort, "path", "kind", "mpp")[1:3] == [
        (tmp_path / "b.png", "roi", None),
        (tmp_path / "c.svs", "slide", 0.25),
    ]


def test_read_manifest_reads_example_manifest():
    cohort = read_manifest(get_resource_directory("data") / "example_manifest.csv")
    assert cohort.labels.to_dict() == {"007": "HGSC", "012": "CC", "031": "HGSC", "044": "CC"}


@pytest.mark.parametrize(
    ("labels", "classes", "positive"),
    [
        ("1 0 1.0", ("0", "1"), "1"),
        ("TRUE False true", ("False", "TRUE"), "TRUE"),
        ("UDH DCIS UDH", ("DCIS", "UDH"), None),
        ("2 1 1", ("1", "2"), None),
        ("10 0 2", ("0", "2", "10"), None),
    ],
)
def test_read_manifest_infers_positive_class_only_from_boolean_labels(write_sheet, labels, classes, positive):
    cohort = read_manifest(
        write_sheet("path,label\n" + "".join(f"{i}.svs,{x}\n" for i, x in enumerate(labels.split())))
    )
    assert (cohort.classes, cohort.positive) == (classes, positive)


def test_read_manifest_reports_all_errors_with_row_numbers(write_files, write_sheet, tmp_path):
    write_files(*(f"{name}.png" for name in "abcefghijk"), "x.h5")
    shutil.copy(tmp_path / "a.png", tmp_path / "copy.png")
    rows = {
        "a.png,x,P1,train,": "",
        "b.png,y,p1,train,": "'x' in row 3",
        "c.png,x,P1,test,": "'train' in row 3",
        "copy.png,x,P2,test,": "identical to the file of row 3",
        "./a.png,x,P1,train,": "same file as in row 3",
        "x.h5,x,P3,train,": "either images or feature files",
        "e.png,,P1,train,": "no label, but patient P1 has",
        "f.png,x,,train,": "no patient",
        "g.png,x,P5,tset,": "'tset'",
        "h.png,x,P6,,": "no split",
        "i.png,x,P7,train,40x": "'40x'",
        "j.png,x,P8,train,1,5": "beyond the last column",
        "k.png,#REF!,P9,train,": "spreadsheet error",
        ",x,P10,train,": "no path",
    }
    path = write_sheet("\n".join(["My study", "path,label,patient,split,mpp", *rows]))
    with pytest.raises(InputError) as error_info:
        read_manifest(path)
    lines = str(error_info.value).splitlines()[1:]
    assert [line.strip() for line in lines] == check_manifest(path).problems
    for line, (row_number, expected) in zip(lines, enumerate(list(rows.values())[1:], 4), strict=True):
        assert f"row {row_number}: " in line and expected in line


def test_check_duplicates_hashes_only_files_of_equal_size(write_sheet, tmp_path, monkeypatch):
    for name, content in {"a.svs": "one", "b.svs": "two", "c.svs": "three", "d.svs": "", "e.svs": ""}.items():
        (tmp_path / name).write_text(content)
    hashed = []
    monkeypatch.setattr(
        checks, "compute_file_digest", lambda path: hashed.append(path.name) or path.read_text()
    )
    read_manifest(write_sheet("path,label\na.svs,0\nb.svs,1\nc.svs,0\nd.svs,0\ne.svs,1\n"))
    assert sorted(hashed) == ["a.svs", "b.svs"]


def test_check_manifest_reports_invalid_files_that_read_manifest_accepts(write_files, write_sheet, tmp_path):
    write_files("good.svs", "unscaled.tif")
    (tmp_path / "bad.tif").write_bytes(b"II*\0 not really")
    path = write_sheet("path,label\ngood.svs,0\nunscaled.tif,1\nbad.tif,0\nabsent.svs,1\n")
    assert get_fields(read_manifest(path), "kind") == ["slide"] * 4

    report = check_manifest(path)
    rows = json.loads(json.dumps(report.rows))
    assert rows[0] == {
        **{"row": 2, "path": str(tmp_path / "good.svs"), "patient": "good", "label": "0", "kind": "slide"},
        **{"mpp": 0.5, "split": None, "site": None, "roi_label": None, "problems": []},
    }
    assert [len(row["problems"]) for row in rows] == [0, 1, 1, 1]
    assert "`mpp` column" in rows[1]["problems"][0] and "missing" in rows[3]["problems"][0]
    assert all(problem in str(report) for problem in report.problems)
    assert check_manifest(path, mpp=0.25).rows[1]["problems"] == []
    assert "does not exist" in check_manifest(tmp_path / "none.csv").problems[0]


def test_read_manifest_resolves_windows_paths(write_files, write_sheet, tmp_path):
    write_files("scans/a.png", "scans/b.png", "b.png", "scans/c.png")
    cohort = read_manifest(
        write_sheet("path,label\nscans\\a.png,0\nD:\\Work\\scans\\b.png,1\nScans\\C.PNG,1\n")
    )
    assert all(
        e.path.samefile(tmp_path / "scans" / f"{n}.png") for e, n in zip(cohort.entries, "abc", strict=True)
    )


def test_read_manifest_does_not_search_subdirectories_for_paths(write_files, write_sheet, tmp_path):
    write_files("other/a.png")
    assert get_fields(read_manifest(write_sheet("path,label\na.png,0\n")), "path") == [tmp_path / "a.png"]


def test_read_manifest_resolves_clam_slide_ids(write_files, write_sheet, tmp_path):
    write_files("out/h5_files/T-1.A2.h5", "out/h5_files/007.h5", "out/patches/007.h5", "out/masks/lost.jpg")
    path = write_sheet("case_id,slide_id,label\np1,T-1.A2,tumor\np1,007,tumor\np2,lost,normal\n")
    for directory in (tmp_path / "out", tmp_path / "out/h5_files"):
        cohort = read_manifest(path, slides=directory)
        assert [entry.path.name for entry in cohort.entries] == ["T-1.A2.h5", "007.h5", "lost"]
        assert cohort.entries[1].path.parent.name == "h5_files"
        assert get_fields(cohort, "patient", "kind") == [("p1", "features")] * 2 + [("p2", "features")]
    write_files("out/other/007.h5")
    with pytest.raises(InputError, match="row 3: '007' matches"):
        read_manifest(path, slides=tmp_path / "out")


def test_read_manifest_joins_stamp_clinical_table(write_files, write_sheet, tmp_path):
    write_files("f/a.h5", "f/b.h5", "f/c.h5")
    slides = write_sheet("PATIENT,FILENAME\n01,a.h5\n01,b\n02,c.h5\n")
    clinical = write_sheet("PATIENT,AGE,isMSIH\n02,60,MSS\n01,50,MSIH\n03,70,\n", "clini.csv")
    cohort = read_manifest(slides, tmp_path / "f", clinical, "isMSIH")
    assert cohort.labels.to_dict() == {"01": "MSIH", "02": "MSS"}
    assert all(entry.path.exists() for entry in cohort.entries)
    with pytest.raises(InputError, match="AGE, isMSIH"):
        read_manifest(slides, clinical=clinical)
    with pytest.raises(InputError, match="clini.csv, row 3: patient 01 has label 'b', but 'a'"):
        read_manifest(slides, clinical=write_sheet("PATIENT,MSI\n01,a\n01,b\n", "clini.csv"))


def test_read_manifest_infers_transcanadian_split(write_files, write_sheet, tmp_path):
    (tmp_path / "3_test_B features").mkdir()
    write_files("4_A_MC_1.svs", "4_A_MC_1.jpg", "more/3_test_B features.svs")
    write_sheet("case_id,slide_id,label\n1,4_A_MC_1,mucinous\n2,3_test_B features,high_grade\n")
    cohort = read_manifest(tmp_path)
    assert cohort.name == tmp_path.name and not check_manifest(tmp_path).problems
    assert [(entry.path.suffix, entry.split) for entry in cohort.entries] == [
        (".svs", "train"),
        (".svs", "test"),
    ]
    assert get_fields(read_manifest(write_sheet("path,label\nher2_test_1.svs,0\nb.svs,1\n")), "split") == [
        None,
        None,
    ]


def test_read_manifest_infers_ubc_ocean_scale(write_files, write_sheet):
    write_files("train_images/4.png", "train_images/91.png", "masks/4.png")
    cohort = read_manifest(write_sheet("image_id,label,image_width,is_tma\n4,HGSC,32,False\n91,EC,32,True\n"))
    assert get_fields(cohort, "patient", "kind", "mpp") == [("4", "slide", 0.5), ("91", "slide", 0.25)]
    assert {entry.path.parent.name for entry in cohort.entries} == {"train_images"}
    assert "is_tma" in " ".join(cohort.notes)


def test_read_manifest_reads_public_label_tables(mirror):
    cohort = read_manifest(mirror / "ovarian/transcanadian_labels.csv")
    assert sorted(get_fields(cohort, "split")) == ["test"] * 40 + ["train"] * 40
    assert len(cohort.files) == 80 and len(cohort.classes) == 5
    cohort = read_manifest(mirror / "ovarian/ubc_ocean")
    assert len(cohort.files) == 538 and get_fields(cohort, "mpp").count(0.25) == 25


def test_read_manifest_counts_dicom_series_as_one_slide(mirror, write_sheet, tmp_path):
    shutil.copytree(mirror / "slides/dicom_cmu1", tmp_path / "skin/one")
    assert len(read_manifest(tmp_path).entries) == 1
    files = sorted((tmp_path / "skin/one").iterdir())
    with pytest.raises(InputError, match="identical"):
        read_manifest(write_sheet(f"path,label,patient\nskin/one,x,1\n{files[1]},y,2\n"))


def test_read_manifest_labels_bracs_slides_by_most_severe_region(write_files, tmp_path):
    names = ["train/2_UDH/BRACS_1_UDH_1", "train/5_DCIS/BRACS_1_DCIS_1", "val/2_UDH/BRACS_2_UDH_1"]
    write_files(*(f"roi/{name}.png" for name in names), "roi/test/0_N/BRACS_3_N_1.png")
    cohort = read_manifest(tmp_path)
    assert cohort.classes == ("N", "UDH", "DCIS")
    assert get_fields(cohort, "patient", "label", "roi_label", "split") == [
        ("BRACS_3", "N", "N", "test"),
        ("BRACS_1", "DCIS", "UDH", "train"),
        ("BRACS_1", "DCIS", "DCIS", "train"),
        ("BRACS_2", "UDH", "UDH", "train"),
    ]


def test_read_manifest_prefers_user_labels_to_bracs_names(write_files, tmp_path):
    write_files("benign/BRACS_1_UDH_1.png", "benign/BRACS_1_N_1.png", "malignant/BRACS_2_IC_1.png")
    assert read_manifest(tmp_path).labels.to_dict() == {"BRACS_1": "benign", "BRACS_2": "malignant"}


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("a/1 a/2 b/1 b/._1 .old/3", {"a/1.png": "a", "2": "a", "b/1.png": "b"}),
        ("a/p/1 a/p/2 b/q/1", {"p": "a", "q": "b"}),
        ("a/images/1 b/images/2", {"1": "a", "2": "b"}),
    ],
)
def test_read_manifest_reads_labels_from_subdirectories(write_files, tmp_path, names, labels):
    write_files(*(f"{name}.png" for name in names.split()))
    assert read_manifest(tmp_path).labels.to_dict() == labels


def test_read_manifest_groups_magnifications_under_one_patient(write_files, write_sheet):
    write_files("10x/a.h5", "20x/a.h5", "10x/b.h5", "20x/b.h5")
    cohort = read_manifest(write_sheet("path,label\n10x/a.h5,0\n20x/a.h5,0\n10x/b.h5,1\n20x/b.h5,1\n"))
    assert get_fields(cohort, "patient") == ["a", "a", "b", "b"]


def test_check_manifest_reports_missing_magnification(write_sheet, tmp_path):
    names = ["512/a.h5", "256/a.h5", "256/b.h5"]
    for value, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with h5py.File(tmp_path / name, "w") as file:
            file.update(features=[[value]], coords=[[0, 0]])
            file["coords"].attrs["patch_size_level0"] = int(name[:3])
    (problem,) = check_manifest(
        write_sheet("path,label\n" + "".join(f"{name},x\n" for name in names))
    ).problems
    assert problem.startswith("row 4") and "1 magnification," in problem


def test_read_manifest_accepts_unlabeled_files_for_prediction(write_files, write_sheet, tmp_path):
    write_files("a.png", "2024/batch1/b.png", "2024/batch1/c.png")
    assert list(read_manifest(tmp_path, need_labels=False).files) == ["a", "b", "c"]
    path = write_sheet("path\na.png\n")
    cohort = read_manifest(path, need_labels=False)
    assert (get_fields(cohort, "label"), cohort.classes) == ([""], ())
    with pytest.raises(InputError, match="no `label` column"):
        read_manifest(path)


def test_read_manifest_rejects_directory_with_several_sheets(write_sheet, tmp_path):
    write_sheet("path,label\na.svs,0\n")
    write_sheet("stain,cost\nHE,3\n", "costs.csv")
    assert len(read_manifest(tmp_path).entries) == 1
    write_sheet("path,label\na.svs,1\n", "old.csv")
    with pytest.raises(InputError, match="several tables"):
        read_manifest(tmp_path)


def test_check_manifest_does_not_raise_on_corrupt_sheets(write_files, tmp_path):
    write_files("a.png", "b.png")
    rng = np.random.default_rng(0)
    original = b'path,label,patient,mpp,split,kind\na.png,"x",1,0.5,train,roi\nb.png,y,2,0.25,test,roi\n'
    for _ in range(150):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(len(content), size=3)] = rng.choice(list(b'\0\n\r",;\\/.~:\xff '), 3)
        (tmp_path / "a.csv").write_bytes(content.tobytes())
        report = check_manifest(tmp_path / "a.csv")
        assert report.problems or all(row["label"] and row["patient"] for row in report.rows)


def write_rows(write_sheet, header, rows, name="study.csv"):
    return write_sheet("\n".join([header, *rows]) + "\n", name)


@pytest.mark.parametrize(
    "column",
    ["Patient No", "Patient #", "Pt ID", "Pt #", "MRN", "participant", "PID", "Subj. No.", "patient_number"],
)
def test_patient_column_takes_precedence_over_case_id_and_tumor_stage(write_sheet, column):
    rows = ["a.svs,x,T1,c1,7", "b.svs,x,T2,c2,7", "c.svs,y,T1,c3,8"]
    cohort = read_manifest(write_rows(write_sheet, f"path,label,pT,case_id,{column}", rows))
    assert get_fields(cohort, "patient") == ["7", "7", "8"] and cohort.has_patient_ids


def test_require_patient_ids_raises_without_ids_or_declaration(write_sheet):
    path = write_sheet("path,label,pT,patient age\na.svs,x,T1,50\nb.svs,y,T1,50\n")
    with pytest.raises(InputError, match="--one-file-per-patient"):
        read_manifest(path).require_patient_ids()
    assert "accuracy cannot be estimated" in str(check_manifest(path))
    assert read_manifest(path, one_file_per_patient=True).has_patient_ids


@pytest.mark.parametrize(
    ("names", "patients"),
    [
        ("a/40X/1 a/100X/2 b/200X/3", None),
        ("a/images/1 b/tiles/2", None),
        ("a/batch_1/1 b/batch_2/2", None),
        ("a/north/1 a/south/2 b/north/3 b/south/4", None),
        ("a/p1/1 a/p1/2 b/3", None),
        ("a/train/1 a/test/2 b/train/3", None),
        ("a/40X/p1/1 a/100X/p1/2 b/40X/p2/3", ["p1", "p1", "p2"]),
        ("a/test/p1/1 a/train/p2/2 b/train/p3/3", ["p1", "p2", "p3"]),
        ("a/p1/biopsy/block/level/40x/1 b/p2/2", ["p1", "p2"]),
    ],
)
def test_read_manifest_ignores_non_patient_directories(write_files, tmp_path, names, patients):
    write_files(*(f"{name}.png" for name in names.split()))
    cohort = read_manifest(tmp_path)
    assert cohort.classes == ("a", "b") and len(cohort.entries) == len(names.split())
    assert (get_fields(cohort, "patient") if cohort.has_patient_ids else None) == patients


def test_read_manifest_skips_symbolic_link_cycle(write_files, tmp_path):
    write_files("a/1.png", "b/2.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert len(read_manifest(tmp_path).entries) == 2


@pytest.mark.parametrize("pattern", [r"/(p\d)_", r"p\d"])
def test_patient_pattern_uses_first_group_or_whole_match(write_files, tmp_path, pattern):
    write_files("p9/a/x/p1_1.png", "p9/a/y/p1_2.png", "p9/b/z/p2_1.png")
    cohort = read_manifest(tmp_path / "p9", patient_pattern=pattern)
    assert get_fields(cohort, "patient") == ["p1", "p1", "p2"] and cohort.has_patient_ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient_pattern": "("}, "not a valid regex"),
        ({"patient_pattern": "a"}, "row 3: .*no patient ID in 'b.svs'"),
        ({"patient_pattern": "(z)?"}, "row 2: .*no patient ID"),
        ({"patient_pattern": "."}, "separates the files of patient 1"),
        ({"patient_pattern": "s", "one_file_per_patient": True}, "mutually exclusive"),
    ],
)
def test_read_manifest_rejects_invalid_patient_pattern(write_sheet, options, message):
    with pytest.raises(InputError, match=message):
        read_manifest(write_sheet("path,label,patient\na.svs,x,1\nb.svs,x,1\n"), **options)


@pytest.mark.parametrize(
    ("names", "patient"),
    [
        ("SOB_B_F-14-21998CD-400-001 SOB_B_PT-14-21998AB-40-057", "14-21998"),
        ("TCGA-A1-A0SB-01Z-00-DX1.B34C267B TCGA-A1-A0SB-01Z-00-DX2.77AA", "TCGA-A1-A0SB"),
        ("patient_004_node_0 patient_004_node_4", "PATIENT_004"),
    ],
)
def test_naming_scheme_overrides_directories(write_files, tmp_path, names, patient):
    write_files(*(f"benign/{index}/{name}.png" for index, name in enumerate(names.split())))
    cohort = read_manifest(tmp_path)
    assert get_fields(cohort, "patient") == [patient] * 2 and cohort.has_patient_ids
    write_files("benign/other.png")
    assert not read_manifest(tmp_path).has_patient_ids


def test_check_manifest_reports_leaked_patients_as_one_problem(write_files, tmp_path):
    write_files(
        *(f"{s}/benign/SOB_B_A-14-{i}A-400-{len(s)}.png" for i in range(9) for s in ("train", "test"))
    )
    (problem,) = check_manifest(tmp_path).problems
    assert "share 9 patients" in problem
    assert len(read_manifest(tmp_path, need_labels=False).files) == 18


@pytest.mark.parametrize(
    "marker", ["", "NA", "n/a", "#N/A", "NaN", "[Not Available]", "'--", "-", "Unknown", "not reported"]
)
@pytest.mark.parametrize("is_clinical", [False, True])
def test_read_manifest_excludes_and_lists_unlabeled_patients(write_sheet, marker, is_clinical):
    rows = ["a.svs,P1,x", f"b.svs,P2,{marker}", "c.svs,P3,y"]
    path = write_rows(write_sheet, "path,patient,label", rows)
    options = (
        {"clinical": write_rows(write_sheet, "path,patient,label", rows, "c.csv")} if is_clinical else {}
    )
    cohort = read_manifest(path, **options)
    assert cohort.labels.to_dict() == {"P1": "x", "P3": "y"}
    for text in (" ".join(cohort.notes), str(check_manifest(path, **options))):
        assert "Left out 1 patient with no label: P2." in text
    assert len(read_manifest(path, need_labels=False, **options).files) == 3
    assert not marker or read_manifest(path, keep_labels=[marker], **options).labels["P2"] == marker


def test_read_manifest_handles_labels_that_resemble_missing_values(write_sheet):
    assert set(read_manifest(write_sheet("path,label\na.svs,-\nb.svs,+\n")).classes) == {"-", "+"}
    path = write_sheet("path,label\na.svs,None\nb.svs,mild\n")
    with pytest.raises(InputError, match="--keep-label None"):
        read_manifest(path)
    assert read_manifest(path, keep_labels=["None"]).classes == ("mild", "None")
    with pytest.raises(InputError, match="no patient has a label"):
        read_manifest(write_sheet("path,label\na.svs,NA\nb.svs,\n"))


def test_read_manifest_keeps_numerically_equal_labels_distinct(write_sheet):
    cohort = read_manifest(write_sheet("path,label\na.svs,1.1\nb.svs,1.10\nc.svs,1.1\n"))
    assert cohort.classes == ("1.1", "1.10")
    assert "'1.1' and '1.10' are separate" in " ".join(cohort.notes)
    assert "only one patient cannot be both trained on and tested: 1.10." in " ".join(cohort.notes)


def test_read_manifest_joins_gdc_table_by_barcode(write_sheet):
    path = write_rows(write_sheet, "path", [f"TCGA-00-000{i}-01Z.svs" for i in (1, 2, 3)])
    rows = ["u1,TCGA-00-0001,'--", "u1,TCGA-00-0001,x", "u2,TCGA-00-0002,y", "u2,TCGA-00-0002,'--"]
    clinical = write_rows(write_sheet, "case_id,case_submitter_id,label", rows, "clinical.csv")
    expected = {"TCGA-00-0001": "x", "TCGA-00-0002": "y"}
    assert read_manifest(path, clinical=clinical).labels.to_dict() == expected
    with pytest.raises(InputError, match="no patient of the sheet .* is in column case_id"):
        read_manifest(path, clinical=write_sheet("case_id,label\nu1,x\n", "clinical.csv"))


def test_read_manifest_reads_bracs_workbook(write_files, tmp_path):
    write_files("wsi/train/Group_BT/Type_UDH/BRACS_1.svs", "wsi/test/Group_MT/Type_DCIS/BRACS_2.svs")
    workbook = openpyxl.Workbook()
    workbook.active.append(["WSI Filename", "Patient Id", "RoI", "WSI label", "Set"])
    workbook.active.append(["BRACS_1", 7, 4, "UDH", "Validation"])
    workbook.active.append(["BRACS_2", 8, 0, "DCIS", "Testing"])
    workbook.save(tmp_path / "BRACS.xlsx")
    cohort = read_manifest(tmp_path / "BRACS.xlsx", tmp_path / "wsi")
    assert get_fields(cohort, "patient", "label", "split") == [("7", "UDH", "train"), ("8", "DCIS", "test")]
    assert all(path.exists() for path in get_fields(cohort, "path"))


@pytest.mark.parametrize("column", ["slide_id", "wsi"])
def test_read_manifest_resolves_slide_name_to_feature_file(write_files, write_sheet, tmp_path, column):
    write_files("out/h5_files/a.h5", "out/patches/a.h5", "out/thumbnails/a.jpg")
    (tmp_path / "out/a.pt").touch()
    cohort = read_manifest(write_sheet(f"{column},label\na.svs,x\n"), tmp_path / "out")
    assert get_fields(cohort, "path") == [tmp_path / "out/h5_files/a.h5"]


def test_check_manifest_rejects_pickled_features(write_sheet, tmp_path):
    (tmp_path / "pt_files").mkdir()
    (tmp_path / "pt_files/a.pt").touch()
    for path in (write_sheet("slide_id,label\na,x\n"), tmp_path / "pt_files"):
        (problem,) = check_manifest(path).problems
        assert ".pt" in problem and ".h5" in problem


def test_read_manifest_skips_thumbnails_and_masks(write_files, tmp_path):
    write_files("new/a.h5", "new/a.jpg", "images/x/image/1.png", "images/x/masks/1.png")
    assert get_fields(read_manifest(tmp_path / "new", need_labels=False), "path") == [tmp_path / "new/a.h5"]
    assert get_fields(read_manifest(tmp_path / "images"), "path") == [tmp_path / "images/x/image/1.png"]


def test_mpp_precedence_is_sheet_then_file_then_option(write_files, write_sheet):
    write_files("a.svs", "b.tif", "c.svs", "d.svs")
    path = write_sheet("path,label,mpp\na.svs,x,\nb.tif,x,\nc.svs,y,1\nd.svs,y,0.5\n")
    assert [row["mpp"] for row in check_manifest(path, mpp=0.25).rows] == [0.5, 0.25, 1, 0.5]
    assert "recorded in 1 file: c.svs (records 0.5, given 1)." in " ".join(read_manifest(path).notes)


def test_check_manifest_groups_repeated_problems(write_sheet):
    rows = [f"slide {chr(97 + i % 26)} {i}.svs,x,{'train' if i else 'tset'}" for i in range(500)]
    report = check_manifest(write_rows(write_sheet, "path,label,split", rows))
    assert len(report.problems) == 501 and len(report.format_problems().splitlines()) == 6
    assert (
        "497 more of this kind: row 5, row 6" in report.format_problems()
        and "'tset'" in report.format_problems()
    )


def test_check_manifest_reports_nan_features(write_sheet, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features"] = [[1.0, np.nan]]
    (problem,) = check_manifest(write_sheet("path,label\na.h5,x\n")).problems
    assert "a.h5" in problem and "infinite" in problem


@pytest.mark.parametrize("has_patient_ids", [False, True])
def test_write_manifest_round_trip(write_files, write_sheet, tmp_path, has_patient_ids):
    write_files("NA.svs", "b.tif", "=c.svs", "d.svs", "e.svs")
    rows = ["NA.svs,NA,north", "b.tif,=1+1,", "=c.svs,'x,-", "d.svs,None,@south", "e.svs,,north"]
    options = {"mpp": 0.3, "keep_labels": ["NA", "None"], "one_file_per_patient": has_patient_ids}
    cohort = read_manifest(write_rows(write_sheet, "path,label,site", rows), **options)
    cohort = replace(cohort, classes=("None", "=1+1", "NA", "'x"), positive="NA")
    path = tmp_path / "copy/study.csv"
    write_manifest(cohort, path)
    assert read_manifest(path) == cohort and cohort.has_patient_ids == has_patient_ids
    assert ",=" not in path.read_text()
