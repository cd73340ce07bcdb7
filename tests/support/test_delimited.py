import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.errors import InputError
from spamfilter.support.delimited import MAX_ROW_CHARACTERS, read_sheet, read_table


def parse_table(text, encoding="utf-8"):
    table = read_table(io.BytesIO(text.encode(encoding)), "t.csv")
    return [table.columns, *(cells for _, cells in table.rows)]


@pytest.mark.parametrize(
    "text",
    [
        'drink,price,hot\ncafé,"1,5",yes\ntea,"2,5",\n',
        "drink;price;hot\r\ncafé;1,5;yes\r\ntea;2,5;",
        "drink\tprice\thot\rcafé\t1,5\tyes\rtea\t2,5\t\r",
        "sep=|\ndrink|price|hot\ncafé|1,5|yes\ntea|2,5|\n",
        ' drink , price, hot\n"café" , "1,5" , yes \ntea, "2,5", \n',
        "\ndrink;price;hot;;\n\ncafé;1,5;yes;;\ntea;2,5;;;\n;;;;\n",
        "Menu;;\n;;\ndrink;price;hot\ncafé;1,5;yes\ntea;2,5;\n",
        "Menu, winter\ndrink;price;hot\ncafé;1,5;yes\ntea;2,5;\n",
        'Menu, winter\n\ndrink,price,hot\ncafé,"1,5",yes\ntea,"2,5",\n',
        "# Exported: today\n# Source: till\ndrink;price;hot\ncafé;1,5;yes\ntea;2,5;\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_csv_format_variants(text, encoding):
    expected = [["drink", "price", "hot"], ["café", "1,5", "yes"], ["tea", "2,5", ""]]
    assert parse_table(text, encoding) == expected


@pytest.mark.parametrize(
    ("encoding", "guess", "words"),
    [
        ("cp1251", "Windows-1251", "Завтра морж придет на встречу"),
        ("cp1250", "Windows-1250", "Příliš žluťoučký kůň přijde zítra"),
        ("gbk", "GB18030", "明天九点海象来开会"),
        ("cp1252", "Windows-1252", "You’ve won £500, señor"),
        ("utf-8", None, "Завтра"),
        ("utf-16", None, "Завтра"),
    ],
)
@pytest.mark.parametrize("ascii_row_count", [0, 5000])
def test_a_code_page_is_detected_and_reported(encoding, guess, words, ascii_row_count):
    content = ("label;text\n" + "ham;see you\n" * ascii_row_count + f"spam;{words}\n").encode(
        encoding
    )
    for explicit_encoding, expected_guess in (None, guess), (encoding, None):
        sheet = read_sheet(io.BytesIO(content), "t.csv", encoding=explicit_encoding)
        assert (list(sheet.rows)[-1][1], sheet.guessed_encoding) == (
            ["spam", words],
            expected_guess,
        )


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("klingon", "'klingon' is not a known encoding"),
        ("hex", "is not a known encoding"),
        ("utf8", "not valid utf-8"),
    ],
)
def test_invalid_encoding_error(encoding, message):
    with pytest.raises(InputError, match=message):
        read_sheet(io.BytesIO(b"a,b\n\xe9,1\n"), "t.csv", encoding=encoding)


@pytest.mark.parametrize("cell", ["\x1b[31mred", "a\x1b$Bb", "größer\x1b.", "a\ab"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_escape_character_is_part_of_its_cell(cell, encoding):
    assert parse_table(f"a,b\n{cell},1\n", encoding) == [["a", "b"], [cell, "1"]]


def test_a_single_column():
    assert parse_table("wind\nstrong\nweak\n") == [["wind"], ["strong"], ["weak"]]


def test_rows_have_line_numbers():
    sheet = read_sheet(io.BytesIO(b'sep=;\nTitle\n\na;b\n"x\ny";1\n\nz;2\n'), "t.csv")
    assert sheet.separator == ";"
    assert [line for line, _ in sheet.rows] == [4, 5, 8]


def test_unpaired_quotes_in_tsv_are_literal():
    assert parse_table('a\tb\n1\t"open\n2\tshut"\n')[1:] == [["1", '"open'], ["2", 'shut"']]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv is empty"),
        ("a,b,c\n1,2,3\n1,2\n", "line 3: 2 values, but the header has 3"),
        ("a,b\n1,2\n1,2,3\n", "line 3: 3 values"),
        ("a,,c\n1,2,3\n", "line 1: column 2 has no name"),
        ('a,b\n1,"2\n3,4\n', "line 2: a quote is never closed"),
        ('a,b\n1,"2\n3,"4"\n', "line 2: a quote is never closed"),
        ("PK\3\4" + "\0\1\2" * 99, "not a text file"),
    ],
)
def test_errors_report_location(text, message):
    with pytest.raises(InputError, match=message):
        parse_table(text)


def test_oversized_row_is_rejected():
    with pytest.raises(InputError, match="row of over"):
        parse_table("a" * (MAX_ROW_CHARACTERS + 1))


cells = st.text('ab1é ,;|"\n', min_size=1, max_size=8).map(lambda text: f"x{text}x")


@given(st.lists(st.lists(cells, min_size=3, max_size=3), max_size=6), st.sampled_from(",;|\t"))
def test_csv_writer_round_trip(rows, separator):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([["a", "b", "c"], *rows])
    assert parse_table(written.getvalue()) == [["a", "b", "c"], *rows]
