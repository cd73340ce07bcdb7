import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.errors import InputError
from spamfilter.readers.items import InputOptions, Notice
from tests.readers.support import read

EXPECTED = [("ham", "See you, Zoë"), ("spam", "Win £100 now")]


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(content, name="texts.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(content.encode(encoding))
        items, skipped = read(tmp_path / name, **options)
        skipped = [skip for skip in skipped if not isinstance(skip, Notice)]
        return [(item.label, item.raw) for item in items], skipped

    return read_rows


@pytest.mark.parametrize(
    "content",
    [
        'label,text\nham,"See you, Zoë"\nspam,Win £100 now\n',
        "ham,See you, Zoë\nspam,Win £100 now\n",
        "v1,v2,,\nham,See you, Zoë,\nspam,Win £100 now,,\n",
        "ham\tSee you, Zoë\nspam\tWin £100 now",
        "See you, Zoë|Not_Spam\nWin £100 now|SPAM\n",
        "text;spam\nSee you, Zoë;0\nWin £100 now;1\n",
        "Is_Ham;Message\nTRUE;See you, Zoë\nFALSE;Win £100 now\n",
        "0;See you, Zoë\n1;Win £100 now\n",
        ";label;text;label_num\n0;ham;See you, Zoë;0\n1;spam;Win £100 now;1\n",
        "My texts;\n;\nKlasse ; Inhalt\r\n Ham ; See you, Zoë\r\n\r\nSpam ; Win £100 now\r\n;\r\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_layouts(read_rows, content, encoding):
    assert read_rows(content, encoding=encoding, labelled=True) == (EXPECTED, [])
    assert read_rows(content, encoding=encoding) == ([(None, text) for _, text in EXPECTED], [])


@pytest.mark.parametrize("name", ["Collection", "texts.txt"])
def test_labelled_rows_need_no_suffix(read_rows, name):
    assert read_rows("ham\tSee you, Zoë\nspam\tWin £100 now\n", name, labelled=True) == (
        EXPECTED,
        [],
    )


def test_a_subject_column_starts_the_text(read_rows):
    found, _ = read_rows('Subject,Body,Class\n"Two\nlines",Hi,ham\n', labelled=True)
    assert found == [("ham", "Two\nlines\n\nHi")]


@pytest.mark.parametrize(
    "content",
    ["text\nSee you, Zoë\nWin £100 now\n", '"See you, Zoë"\nWin £100 now\n'],
)
def test_texts_without_labels(read_rows, content):
    assert read_rows(content, label="ham")[0] == [("ham", text) for _, text in EXPECTED]
    with pytest.raises(InputError, match="--ham or --spam"):
        read_rows(content, labelled=True)


def test_an_unknown_label_names_its_line_and_the_rest_is_read(read_rows):
    found, (skip,) = read_rows("label,text\n1,a\n-1,b\n0,c\n", labelled=True)
    assert found == [("spam", "a"), ("ham", "c")]
    assert skip.failed and skip.reason.startswith("line 3: '-1'")


def test_an_explicit_label_never_overrules_a_row(read_rows):
    found, (skip,) = read_rows("ham,a\nspam,b\n", label="ham")
    assert found == [("ham", "a")] and not skip.failed


def test_two_possible_label_columns_are_rejected(read_rows):
    found, (skip,) = read_rows("0,1,a\n1,1,b\n1,0,c\n", labelled=True)
    assert not found and skip.failed and "columns 1 and 2" in skip.reason


@pytest.mark.parametrize("name", ["texts.jsonl", "texts"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines(read_rows, name, encoding):
    content = (
        '{"text": "See you, Zo\\u00eb", "spam": false, "id": "longer than any of the texts"}\r\n\n'
        '{"spam": true, "tags": [], "text": "Win £100 now"}\n'
    )
    assert read_rows(content, name, encoding, labelled=True) == (EXPECTED, [])


def test_a_bad_json_line_is_named_and_the_rest_is_read(read_rows):
    found, (skip,) = read_rows('{"text": "a"}\n{"text": \n"b"\n', "texts.jsonl")
    assert found == [(None, "a"), (None, "b")]
    assert skip.failed and "line 2" in skip.reason


def test_a_json_list_is_not_taken_for_one_text(read_rows):
    found, (skip,) = read_rows('[\n  {\n    "text": "a"\n  }\n]\n', "texts.json")
    assert not found and skip.failed and "one object a line" in skip.reason


def test_one_text_a_line(read_rows):
    options, content = InputOptions(lines=True), 'From: a, "b\r\n\r\nham\tc\n'
    expected = [("spam", 'From: a, "b'), ("spam", "ham\tc")]
    assert read_rows(content, "spam", labelled=True, options=options) == (expected, [])


def test_a_guessed_encoding_is_named_and_can_be_given(tmp_path):
    text = "Морж плывёт за паромом, и все пассажиры смотрят на него"
    (path := tmp_path / "texts.csv").write_text(f'text\n"{text}"\n', "cp1251")
    (item,), (notice,) = read(path)
    assert item.raw == text and "1251" in notice.reason and not notice.failed
    path.write_text(f'text\n"{text}"\n', "koi8-r")
    (item,), notices = read(path, options=InputOptions(encoding="koi8-r"))
    assert (item.raw, notices) == (text, [])


_VALUES = st.recursive(st.none() | st.booleans() | st.floats() | st.text(), st.lists, max_leaves=3)
_FIELDS = st.sampled_from(["", " ", "id", "label", "text", "subject", "-", "0"])


@given(records=st.lists(st.dictionaries(_FIELDS, _VALUES) | _VALUES, max_size=4))
def test_any_json_lines_are_read_or_accounted_for(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    items, skipped = read(path)
    assert len(items) + len(skipped) == len(records) or skipped[-1].failed
