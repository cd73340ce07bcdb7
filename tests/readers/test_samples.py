"""Files that other people's programs wrote."""

import csv
import tarfile
from collections import Counter

import pytest
from selectolax.lexbor import LexborHTMLParser

from spamfilter.mail.parse import parse_message
from tests.readers.support import read


@pytest.fixture
def samples(shared, tmp_path):
    with tarfile.open(shared / "data/mail-samples.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "mail-samples"


def test_cases_hold_the_expected_number_of_messages(shared):
    with (shared / "cases/expected.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    found = {row["file"]: len(read(shared / "cases" / row["file"])[0]) for row in rows}
    assert found == {row["file"]: int(row["messages"]) for row in rows}


def test_samples_count_the_same_packed_and_unpacked(shared, samples):
    for path in (samples, shared / "data/mail-samples.tar.xz"):
        items, skipped = read(path)
        assert not any(skip.failed for skip in skipped)
        assert Counter(item.source.split("/mail-samples/")[1].split("/")[0] for item in items) == {
            "apple-emlx": 12,
            "apple-mbox-export": 9,
            "gmail-takeout": 6,
            "mime": 84,
            "outlook-msg": 6,
            "thunderbird": 26,
        }


def expected_texts(message):
    for body in (part["body"] for part in message["parts"]):
        if "Text" in body:
            yield body["Text"]
        elif "Html" in body:
            page = LexborHTMLParser(body["Html"])
            page.strip_tags(["style", "script", "title"])
            yield page.text(separator=" ")
        elif "Message" in body:
            yield from expected_texts(body["Message"])


def test_an_emlx_is_the_message_that_it_wraps(samples):
    (item,), _ = read(samples / "apple-emlx/input/Messages/114862.emlx")
    assert item.raw == (samples / "apple-emlx/expected_results/114862.eml").read_bytes()


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("chinese message", "经过汇总"),
        ("issue-16-rtf-sample-email", "Genoa and Lucca"),
        ("simple sent", "approved list"),
    ],
)
def test_outlook_text(samples, name, phrase):
    (item,), _ = read(samples / f"outlook-msg/{name}.msg")
    assert phrase in " ".join(parse_message(item.raw).texts)


def test_outlook_text_that_is_only_in_rtf(samples):
    path = samples / "outlook-msg/chinese message.msg"
    # Renumber the plain body's entry in the table of properties, which hides it.
    plain_body = b"\x1f\x00\x00\x10"
    assert plain_body in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(plain_body, b"\x1f\x00\x01\x10"))
    (item,), _ = read(path)
    assert "\xa0 经过汇总".encode() in item.raw


def test_outlook_file_with_a_false_size(samples):
    path = samples / "outlook-msg/simple sent.msg"
    data = bytearray(path.read_bytes())
    size = data.index("__substg1.0_".encode("utf-16-le")) + 120
    data[size : size + 4] = b"\xff\xff\xff\x7f"
    path.write_bytes(data)
    items, (skip,) = read(path)
    assert not items and skip.failed and "claims" in skip.reason


def test_both_sms_files(shared):
    items, _ = read(shared / "data/sms.tar.xz", labelled=True)
    assert Counter((item.source.rpartition("/")[2], item.label) for item in items) == {
        ("SMSSpamCollection", "ham"): 4827,
        ("SMSSpamCollection", "spam"): 747,
        # The copy's own quoting joins three lines into one row.
        ("spam.csv", "ham"): 4825,
        ("spam.csv", "spam"): 747,
    }
