import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.mbox import boundaries
from spamfilter.readers.sources import read_batches
from tests.readers.support import ENVELOPE, build_mbox, build_message, read

LINES = [
    *(b"\n", b"\r\n", b"text\n", b"From \n", b"From here on\n", b">From a quote\n", ENVELOPE),
    *(b"Subject: s\n", b"From: a@example.org\n", b"Content-Length: 5\n", b"Content-Length: 57\n"),
]
bodies = st.lists(st.sampled_from(LINES) | st.binary(max_size=8), max_size=25).map(b"".join)
messages = st.lists(bodies.map(lambda body: build_message("walrus") + body + b"end\n"), max_size=6)


def split_messages(data):
    return [boundaries.extract_message(data, span) for span in boundaries.find_spans(data)]


def find_spans_in_stream(data, step):
    source = io.BytesIO(data)
    return [
        (offset + span.envelope, boundaries.extract_message(buffer, span))
        for offset, buffer, spans in boundaries.read_windows(
            lambda size: source.read(min(size, step))
        )
        for span in spans
    ]


def find_spans_in_buffer(data):
    return [
        (span.envelope, boundaries.extract_message(data, span))
        for span in boundaries.find_spans(data)
    ]


@given(messages)
def test_mboxrd_round_trips_any_messages(originals):
    quoted = [re.sub(rb"(?m)^(>*From )", rb">\1", message) for message in originals]
    assert split_messages(build_mbox(*quoted)) == originals


@given(st.lists(bodies, max_size=6))
def test_content_length_covers_any_unquoted_body(contents):
    stored = [b"Content-Length: %d\n\n%b\n" % (len(body) + 1, body) for body in contents]
    data = build_mbox(*stored)
    assert [data[span.start : span.end - 1] for span in boundaries.find_spans(data)] == stored


@given(bodies)
def test_spans_cover_the_file_without_gap_or_overlap(rest):
    data = ENVELOPE + rest
    found = list(boundaries.find_spans(data))
    assert b"".join(data[span.envelope : span.end] for span in found) == data
    assert all(span.envelope < span.start <= span.end for span in found)
    assert list(boundaries.find_spans(data, found[-1].envelope)) == found[-1:]


@given(st.lists(bodies, min_size=1, max_size=8), st.integers(20_000, 200_000))
def test_a_stream_is_split_like_a_whole_file(parts, step):
    data = ENVELOPE + (b"x" * 40_000 + b"\n").join(parts)
    assert find_spans_in_stream(data, step) == find_spans_in_buffer(data)


@pytest.mark.parametrize(
    "envelope",
    [
        "From ",
        "From -",
        "From ada@example.org",
        "From - Sun 24 Jan 2016 21:57:32",
        "From 1277085061787347926@xxx Tue Aug 05 08:00:23 +0000 2008",
        'From "ada l"@example.org  Mon Jan  5 10:00 MET DST 2026 remote from host',
        "From zoë@example.org lun. janv. 5 10:00:00 2026",
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_envelopes_of_other_writers(envelope, newline):
    data = build_mbox(
        build_message("a"), build_message("b"), envelope=envelope.encode() + b"\n"
    ).replace(b"\n", newline)
    assert boundaries.is_mbox(data)
    assert split_messages(data) == [build_message(word).replace(b"\n", newline) for word in "ab"]


@pytest.mark.parametrize(
    "prose",
    [
        "\nFrom here on the ferry is late.\n",
        "\nFrom \nthe top\n",
        "\nFrom 10:00 to 12:00\nDate: Monday\n",
        "\nFrom the archive:\nFrom: bo@example.net\nSubject: old\n",
    ],
)
def test_prose_starts_no_message(prose):
    assert split_messages(build_mbox(build_message("a", body=prose), build_message("b"))) == [
        build_message("a", body=prose),
        build_message("b"),
    ]


@pytest.mark.parametrize("length", [0, 3, 40, 10**9])
def test_a_false_content_length_is_ignored(length):
    first = build_message("a", f"Content-Length: {length}\n")
    assert split_messages(build_mbox(first, build_message("b"))) == [first, build_message("b")]


def test_content_length_survives_a_change_to_crlf():
    body = b"As archived:\n\n" + build_mbox(build_message("old"))
    data = build_mbox(b"Content-Length: %d\n\n%b" % (len(body), body), build_message("b"))
    assert len(split_messages(data)) == len(split_messages(data.replace(b"\n", b"\r\n"))) == 2


def test_only_a_status_in_the_header_deletes():
    assert boundaries.is_deleted(build_message("a", "X-Mozilla-Status: 100B\r\n"))
    assert not boundaries.is_deleted(
        build_message("a", "X-Mozilla-Status: 0001\nX-Mozilla-Status: 0008\n")
    )
    assert not boundaries.is_deleted(
        build_message("a", "Received: by example.org\nX-Mozilla-Status: 0008\n")
    )
    assert not boundaries.is_deleted(build_message("a", body="X-Mozilla-Status: 0008\n"))


def test_a_huge_message_is_never_buffered_whole():
    data = build_mbox(
        build_message("a"),
        build_message("huge") + b"filler line\n" * 5_000_000,
        build_message("b"),
        build_message("c"),
    )
    assert find_spans_in_stream(data, len(data)) == find_spans_in_buffer(data)
    assert len(split_messages(data)[1]) == SCORED_BYTES
    assert (
        max(len(each.buffer) for each in boundaries.read_windows(io.BytesIO(data).read))
        < len(data) * 0.6
    )


def test_a_large_file_is_split_as_ranges(tmp_path):
    originals = [build_message(f"n{number}", body="filler\n" * 300) for number in range(2500)]
    (tmp_path / "box").write_bytes(build_mbox(*originals))
    for path in (tmp_path / "box", tmp_path):
        assert len(list(read_batches(str(path)))) >= 5
        assert [(item.position, item.raw) for item in read(path)[0]] == [*enumerate(originals, 1)]


def test_a_file_that_is_rewritten_meanwhile_is_reported(tmp_path):
    path = tmp_path / "box"
    path.write_bytes(build_mbox(build_message("a"), build_message("b")))
    (batch,) = read_batches(str(path))
    path.write_bytes(build_mbox(build_message("b")))
    last = list(batch.read())[-1]
    assert last.failed and "changed" in last.reason
