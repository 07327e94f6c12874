"""Files as people save them give the clean file's table, or a message that names the cause."""

import io

import pandas as pd
import pytest

from ddn_keras.io import cells, sheets

CLEAN = 'size,town,sold\n1200.5,Ayr,2024-01-02\n0.25,"Ely, East",2024-03-04\n,Ayr,2024-05-06\n7,,2024-07-08\n'
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",").replace("Ely;", "Ely,")


def read(path, content, decimal=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = sheets.read_table(path)
    names = sheets.find_columns(["size", "town", "sold"], table)
    parsed = cells.parse(table, dict.fromkeys(names), decimal or cells.decimal_mark(table))
    return parsed.set_axis(["size", "town", "sold"], axis=1)


def test_the_clean_file(tmp_path):
    table = read(tmp_path / "a.csv", CLEAN)
    assert table["size"].fillna(-1).tolist() == [1200.5, 0.25, -1, 7]
    assert table.town.tolist()[:2] == ["Ayr", "Ely, East"] and table.sold.dt.month.tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize(
    "content",
    [
        EUROPEAN,
        "House sales, 2024\n\n" + EUROPEAN,
        EUROPEAN.replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace(",", "\t").replace("Ely\t", "Ely,"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n") + ",,\n",
        "House sales\n\n" + CLEAN,
        "House sales,,\n,,\n" + CLEAN,
        CLEAN.replace("size,town", " SIZE , Town"),
        CLEAN.replace("\n,Ayr", "\nN/A, Ayr ").replace("7,,", "7,NULL,"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("2024-01-02", "2 Jan 2024").replace("2024-03-04", '"March 4, 2024"'),
    ],
)
def test_other_ways_to_save_it(content, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path / "b [1].csv", content), read(tmp_path / "a.csv", CLEAN))


def test_xlsx_and_parquet(tmp_path):
    clean, frame = read(tmp_path / "a.csv", CLEAN), pd.read_csv(io.StringIO(CLEAN), parse_dates=["sold"])
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read(tmp_path / "a.xlsx", None), clean)
    frame.set_axis([7, 3, 9, 1]).to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_series_equal(read(tmp_path / "a.parquet", None)["size"], clean["size"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.25", "about 3"), "'size' holds 'about 3' in data row 2"),
        (CLEAN.replace("1200.5", '"1,200"').replace("0.25", "3"), "--decimal"),
        (CLEAN.replace("0.25", "$3"), r"'\$3'"),
        (CLEAN.replace("2024-01-02", "01/02/2024"), "date written like"),
        (CLEAN.replace('"', ""), "under no column name"),
        (CLEAN.replace("sold", "size"), "more than one column named 'size'"),
        (CLEAN.replace("sold", "bought"), "no column 'sold'"),
        (CLEAN.replace("Ayr", "Évry").encode("cp1252"), "UTF-8"),
        ("1,2,3\n4,5,6\n", "header"),
        ("size,town,sold\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.csv", content)


@pytest.mark.parametrize(("last", "kept"), [("Total;;7,5", 2), ("Total;1;3,5", 3), ("Shell;1;7,5", 3)])
def test_a_row_of_totals_is_left_out(tmp_path, last, kept):
    (tmp_path / "table.csv").write_text(f"firm;size;price\nBP;1;2,5\nEni;2;5\n{last}\n")
    assert len(sheets.without_total(sheets.read_table(tmp_path / "table.csv"), ["price"], ",")) == kept
