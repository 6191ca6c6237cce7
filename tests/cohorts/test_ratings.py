import numpy as np
import pandas as pd
import pytest

from ovlib.cohorts.ratings import read_ratings
from ovlib.errors import InputError
from ovlib.stats import agreement


@pytest.fixture
def read_csv_text(tmp_path):
    def read_csv_text(text):
        (tmp_path / "ratings.csv").write_text(text, encoding="utf-8")
        return read_ratings(tmp_path / "ratings.csv")

    return read_csv_text


def get_cells(ratings):
    return ratings.fillna("_").to_numpy().tolist()


def test_read_ratings_unifies_category_spellings(read_csv_text):
    ratings = read_csv_text(
        "Grades\n\nCase ID;Ann;Bo;Cy;Notes\n007;3;3,0;3.00;ok\n7;low;LOW;low.\n1e3;NA;;3\nfootnote\n"
    )
    assert ratings.index.tolist() == ["007", "7", "1e3"]
    assert ratings.columns.tolist() == ["Ann", "Bo", "Cy"]
    assert get_cells(ratings) == [["3"] * 3, ["low"] * 3, ["_", "_", "3"]]


def test_read_ratings_distinguishes_categories_from_missing_values(read_csv_text):
    assert get_cells(read_csv_text("id,A,B\n1,None,none\n2,mild,-\n3,mild,mild\n"))[:2] == [
        ["None", "None"],
        ["mild", "_"],
    ]
    assert get_cells(read_csv_text("id,A,B\n1,-,+\n2,+,-\n")) == [["-", "+"], ["+", "-"]]


@pytest.mark.parametrize("id_name", ["case", "Slide No.", "", "Unnamed: 0", "Biopsie", None])
def test_read_ratings_detects_id_column_at_any_index(read_csv_text, id_name):
    rng = np.random.default_rng(0)
    for _ in range(8):
        n_cases, n_raters = rng.integers(15, 60), rng.integers(2, 6)
        table = pd.DataFrame(rng.integers(1, 5, (n_cases, n_raters)), columns=list("VWXYZ")[:n_raters])
        table = table.mask(rng.random(table.shape) < 0.1).dropna(how="all")
        expected = table.astype("Int64").astype("string")
        if id_name is not None:
            table.insert(int(rng.integers(n_raters + 1)) if id_name else 0, id_name, table.index + 1)
        ratings = read_csv_text(table.to_csv(index=False))
        assert get_cells(ratings) == get_cells(expected)
        assert id_name is None or ratings.index.tolist() == [str(i + 1) for i in table.index]


def test_read_ratings_combines_several_id_columns(read_csv_text):
    assert read_csv_text("patient,slide,A,B\nP1,s1,x,x\nP1,s2,y,y\n").index.tolist() == ["s1", "s2"]
    assert read_csv_text("patient,slide,A,B\nP1,a,x,x\nP1,b,y,y\nP2,a,y,y\n").index.tolist() == [
        "P1/a",
        "P1/b",
        "P2/a",
    ]


def test_read_ratings_accepts_numeric_rater_names(read_csv_text):
    assert read_csv_text("case,1,2\n1,1,2\n2,2,1\n").columns.tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Fall,A,B\n1,1,1\n2,3,3\n3,3,2\n", "'Fall' could be a rater or the case IDs"),
        ("Fall,A,B\np,1,1\np,2,2\nq,2,2\n", "'Fall' has values that the raters do not share"),
        ("case,No,A,B\na,1,1,1\nb,1,2,2\nc,2,2,2\n", "'No' is named like an ID"),
        ("case,A,B,site\n1,x,x,North\n2,y,y,North\n", "'site' has values"),
        ("case,A,B,Average\n1,1,1,1\n2,2,2,2\n", "'Average' is a summary"),
        ("case,A,B\n1,1,1\n2,2,2\nTotal,3,3\n", "row 4: 'Total' is a summary"),
        ("case,A,B\n1,x,x\n1,y,y\n", "row 3: case '1' is also in row 2"),
        ("case,A,B\n1,x,x\n,y,y\n", "row 3: there are ratings but no case ID"),
        ("case,A,a\n1,x,x\n2,y,y\n", "two columns"),
        ("case,A,B\nID,Ann,Bo\n1,1,1\n2,2,1\n", "row 2 is probably a second header"),
        ("case" + "".join(f",r{i}" for i in range(1001)) + "\n1" + ",1" * 1001, "limit is 1,000"),
        ("case,A\n1,x\n2,y\n", "at least two"),
        ("case,who,grade\n1,A,x\n1,B,x\n2,A,y\n2,B,y\n", "'who' has values.*long format"),
        (",item,who,grade\n1,1,1,1\n2,1,2,1\n3,2,1,2\n4,2,2,2\n", "row 3: case '1' is also in row 2"),
        ("case,rater,grade\n1,A,x\n1,B,x\n1,A,y\n", "row 4: rater 'A' has already rated case '1'"),
        ("case,rater,x,y\n1,A,1,1\n1,B,1,2\n2,A,2,2\n2,B,1,1\n", "long format.*ambiguous"),
        ("case,low,mid,high\na,6,0,0\nb,1,4,1\nc,0,1,5\n", "table of counts"),
        ("case,A,B\n1,1,1\n2,#DIV/0!,2\n", "row 3: 'A' has the spreadsheet error"),
        (",low,high\nlow,22,4\nhigh,3,15\n", "contingency table"),
        ("rater,1,2,All\n1,22,4,26\n2,3,15,18\nAll,25,19,44\n", "contingency table"),
        (",C1,C2,C3,C4\nAnn,1,2,1,2\nBo,1,2,2,2\n", "raters seem to be in rows"),
        ("case,A,B\n1,1.1,1.10\n2,1.10,1.1\n", "'1.1' and '1.10'"),
        ("case,A,B\n1,x,x\n2,y,y\n3,y,x,y\n", "row 4: 'y' is beyond"),
        ("".join(f"s{i},{i % 2},{1 - i % 2}\n" for i in range(30)), "header row contains ratings"),
        ("case,A,\n" + "".join(f"s{i},{i % 2},{1 - i % 2}\n" for i in range(30)), "header is too short"),
    ],
)
def test_read_ratings_rejects_ambiguous_tables(read_csv_text, text, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(text)


LAYOUTS = {
    "long": lambda wide, long: long.to_csv(index=False),
    "long with index": lambda wide, long: long.to_csv(),
    "long with short header": lambda wide, long: long.to_csv(index_label=False),
    "long with record ID": lambda wide, long: long.assign(seconds=7).to_csv(index_label="id"),
    "long with other names": lambda wide, long: long.set_axis(["Fall", "Reader", "Score"], axis=1).to_csv(
        index=False
    ),
    "raters in rows": lambda wide, long: wide.T.to_csv(index_label="Observer"),
    "short header": lambda wide, long: wide.to_csv(sep="\t", index_label=False, na_rep="NA"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("raters", [["Ann", "Bo"], ["1", "2", "3"]])
def test_read_ratings_is_independent_of_layout(read_csv_text, layout, raters):
    values = np.random.default_rng(1).integers(1, 4, (20, len(raters)))
    wide = pd.DataFrame(values, [f"C{index:02}" for index in range(20)], raters).astype("string")
    wide.iloc[3, 1] = pd.NA
    long = wide.rename_axis("case").reset_index().melt("case", var_name="rater", value_name="rating").dropna()
    pd.testing.assert_frame_equal(read_csv_text(LAYOUTS[layout](wide, long)), wide, check_names=False)


def test_read_ratings_accepts_rater_named_pathologist_in_wide_format(read_csv_text):
    ratings = read_csv_text("patient,slide,pathologist,model\nP1,a,x,x\nP1,b,y,y\nP2,a,x,y\nP2,b,y,y\n")
    assert ratings.shape == (4, 2) and ratings.columns.tolist() == ["pathologist", "model"]


@pytest.mark.parametrize("name", ["reference", "Truth", "Gold standard", "ground_truth", "Final diagnosis"])
def test_read_ratings_excludes_reference_column(read_csv_text, name):
    ratings = read_csv_text(f"case,A,{name},B\n1,x,x,y\n2,y,y,y\n3,x,x,x\n")
    assert ratings.columns.tolist() == ["A", "B"]
    assert repr(name) in agreement(ratings).notes[0]
    assert read_csv_text(f"case,A,{name}\n1,x,x\n2,y,y\n").columns.tolist() == ["A", name]


def test_read_ratings_unifies_spellings_in_long_format(read_csv_text):
    ratings = read_csv_text("case,rater,rating\nc1,Ann,1\nC1,Bo,1E+00\nc2,ann.,2\nc2,Bo,2.0\n")
    assert ratings.to_dict() == {"Ann": {"c1": "1", "c2": "2"}, "Bo": {"c1": "1", "c2": "2"}}
