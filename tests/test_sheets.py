"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import io

import openpyxl
import pandas as pd
import pytest

from ddn_keras.io import cells, shards, sheets

CLEAN = 'size,town,sold\n1200.5,Ayr,2024-01-02\n0.25,"Ely, East",2024-03-04\n,Ayr,2024-05-06\n7,,2024-07-08\n'
KINDS = [cells.NUMBER, cells.CATEGORY, cells.Kind("date")]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",").replace("Ely;", "Ely,")


def read(path, content, decimal=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = sheets.read_table(path)
    names = sheets.find_columns(["size", "town", "sold"], table)
    parsed = cells.parse(table, dict(zip(names, KINDS, strict=True)), decimal or cells.decimal_mark(table))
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
        CLEAN.replace("\n,Ayr", "\nN/A, Ayr "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("1200.5", '"$1,200.50"').replace("0.25", "25%"),
        CLEAN.replace("2024-01-02", "02.01.2024").replace("2024-03-04", "04.03.2024"),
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
        (CLEAN.replace("2024-01-02", "01/02/2024"), "date written like"),
        (CLEAN.replace('"', ""), "under no column name"),
        (CLEAN.replace("sold", "size"), "more than one column named 'size'"),
        (CLEAN.replace("sold", "bought"), "no column 'sold'"),
        ("size;town;sold\n150.000;Ayr;2024-01-02\n", "--decimal"),
        ('size,sold,town\n1,2024-01-02,"big\n2,2024-01-02,ok\n3,2024-01-02,5"\n', "stray quote on line 2"),
        ("1,2,3\n4,5,6\n", "header"),
        ("size,town,sold\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "a.csv", content)


@pytest.mark.parametrize(
    ("last", "kept"), [("Total;;7,5", 2), ("Total;1;3,5", 3), ("Shell;1;7,5", 3), ("Total;3;7,5\nAverage;1,5;3,75", 2)]
)
def test_a_row_of_totals_is_left_out(tmp_path, last, kept):
    (tmp_path / "table.csv").write_text(f"firm;size;price\nBP;1;2,5\nEni;2;5\n{last}\n")
    assert len(sheets.without_summaries(sheets.read_table(tmp_path / "table.csv"), ["price"], ",")) == kept


def test_other_encodings_and_compression(tmp_path):
    text = CLEAN.replace("Ayr", "Köln")
    assert read(tmp_path / "a.csv", text.encode("cp1252")).town.iloc[0] == "Köln"
    assert read(tmp_path / "a.csv.gz", gzip.compress(text.encode())).town.iloc[0] == "Köln"
    (tmp_path / "b.csv").write_text(CLEAN.replace("Ayr", "Омск"), "cp1251")
    assert sheets.read_table(tmp_path / "b.csv", "cp1251").town.iloc[0] == "Омск"


def test_a_quoted_cell_may_span_lines_and_an_empty_row_keeps_its_place(tmp_path):
    (tmp_path / "a.csv").write_text('a,note\n1,"two\nlines"\n,\n3,ok\n,\n')
    (table,) = sheets.read_blocks(tmp_path / "a.csv", keep_empty_rows=True)
    assert table.note.fillna("").tolist() == ["two\nlines", "", "ok"]


def test_a_hidden_sheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for sheet, value in [(book.active, -1), (book.create_sheet(), 1)]:
        sheet.append(["a"])
        sheet.append([value])
    book.worksheets[0].sheet_state = "hidden"
    book.active = 1
    book.save(tmp_path / "a.xlsx")
    assert sheets.read_table(tmp_path / "a.xlsx").a.tolist() == ["1"]


def test_a_folder_gives_every_table_and_names_the_rest(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_csv(tmp_path / "1.csv", index=False)
    frame.to_csv(tmp_path / "2.csv.gz", index=False)
    frame.to_excel(tmp_path / "3.xlsx", index=False)
    (tmp_path / "4.json").touch()
    with pytest.warns(UserWarning, match="4.json"):
        assert sum(map(len, shards.Shards.find(tmp_path).blocks())) == 12


@pytest.mark.parametrize(
    ("column", "first"),
    [
        ([f"{10 + k / 10:.1f} kg" for k in range(30)], 10),
        ([f"{800 + k:04d}" for k in range(30)], 800),
        (["(123)", "5"], -123),
        (["2000-01", "2000-02"], pd.Timestamp("2000-01-01", tz="UTC")),
        (["25/03/2024", "01/04/2024"], pd.Timestamp("2024-03-25", tz="UTC")),
        (pd.period_range("2024-01-01", periods=2, freq="D"), pd.Timestamp("2024-01-01", tz="UTC")),
        (["None", "NA", "x"], "None"),
    ],
)
def test_a_column_is_read_as_it_was_meant(column, first):
    table = pd.DataFrame({"c": column})
    assert cells.parse(table, {"c": cells.kind_of(table.c)}).c[0] == first
