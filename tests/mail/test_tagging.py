import base64
import codecs
import email
import re
import subprocess

import dkim
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.mail.tagging import compute_points, tag, untag
from spamfilter.verdict import Cutoffs, ReasonCode, Verdict
from tests.conftest import require_program

CUTOFFS = Cutoffs(0.5, 0.99)
SPAM = Verdict("spam", 0.998, 6.2)
HAM = Verdict("ham", 0.002, -6.2)
UNTRAINED = Verdict("unsure", 0.5, 0.0, reason_code=ReasonCode.UNTRAINED)
BLOCK = (
    b"X-Spam-Flag: YES\n"
    b"X-Spam-Status: Yes, score=6.6 required=5.0\n"
    b"X-Spamfilter: spam; probability=0.998\n"
)
MESSAGE = b"From: a@example.org\nSubject: one\n two\n\nX-Spam-Flag: NO\n"
ENVELOPE = b"From a@example.org Mon Jan  5 10:00:00 2026\n"
PIECES = [
    *(b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b":", b"\0", b"text", b"To: b", b"From "),
    *(b"X-Spam", b"x-spam-flag:", b"X-Spam-Status :", b"X-Spamfilter", b"-Prev", b"-Flag:"),
    *(codecs.BOM_UTF8, codecs.BOM_UTF16_LE, ENVELOPE),
]
untagged = st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=20).map(b"".join)
forged = st.lists(st.sampled_from([*PIECES, BLOCK, *BLOCK.splitlines(True)])).map(b"".join)


verdicts = st.sampled_from([SPAM, HAM, UNTRAINED])


@given(untagged, verdicts, st.booleans())
def test_untagging_gives_back_the_input(raw, verdict, shadow):
    assert untag(tag(raw, verdict, CUTOFFS, shadow=shadow)) == raw


@given(forged, verdicts, st.booleans())
def test_the_same_tag_again_changes_nothing(raw, verdict, shadow):
    tagged = tag(raw, verdict, CUTOFFS, shadow=shadow)
    assert tag(tagged, verdict, CUTOFFS, shadow=shadow) == tagged


def test_ham_that_the_first_release_tagged_untags_exactly():
    stored = (
        b"X-Spam-Flag: NO\nX-Spam-Status: No, score=-5.8 required=5.0\n"
        b"X-Spamfilter: ham; probability=0.002\nX-Spam-Prev-Flag: YES\n" + MESSAGE
    )
    assert untag(stored) == b"X-Spam-Flag: YES\n" + MESSAGE
    assert tag(stored, HAM, CUTOFFS) == stored.removeprefix(b"X-Spam-Flag: NO\n")


def test_a_later_filters_flag_is_not_taken_for_ours():
    flag = b"X-Spam-Flag: YES\n"
    assert untag(flag + tag(MESSAGE, HAM, CUTOFFS)) == flag + MESSAGE


@given(forged, verdicts)
def test_shadow_mode_leaves_what_rules_act_on(rest, verdict):
    raw = b"To: b\n" + rest
    tagged = tag(raw, verdict, CUTOFFS, shadow=True)
    assert tagged.startswith(b"X-Spamfilter: " + verdict.label.encode())
    acted_on = re.compile(rb"(?im)^x-spam-(?:flag|status).*")
    assert acted_on.findall(tagged) == acted_on.findall(raw)


@pytest.mark.parametrize(
    "marks", [b"X-Spam-Flag: YES\n", b"x-spam-flag:yes\n", b"X-Spam-Status: Yes, score=9\n"]
)
def test_a_spam_flag_stands_only_while_untrained(marks):
    line = b"X-Spamfilter: unsure; probability=0.500\n"
    assert tag(marks + MESSAGE, UNTRAINED, CUTOFFS) == line + marks + MESSAGE
    assert marks not in tag(
        marks + MESSAGE, UNTRAINED._replace(reason_code=ReasonCode.SCORE), CUTOFFS
    )


def test_the_flag_of_a_trained_filter_upstream_stands_too():
    assert b"\nX-Spam-Flag: YES\n" in tag(BLOCK + MESSAGE, UNTRAINED, CUTOFFS)


@given(forged)
def test_tagging_twice_equals_tagging_once(raw):
    assert tag(tag(raw, HAM, CUTOFFS), SPAM, CUTOFFS) == tag(raw, SPAM, CUTOFFS)


@given(untagged)
def test_a_start_that_holds_the_header_is_enough(rest):
    assert tag(MESSAGE, SPAM, CUTOFFS) + rest == tag(MESSAGE + rest, SPAM, CUTOFFS)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", MESSAGE),
        (ENVELOPE, MESSAGE),
        (b"From \n", MESSAGE),
        (codecs.BOM_UTF8, MESSAGE),
        (codecs.BOM_UTF8 + ENVELOPE, MESSAGE),
        (b"\n\n", MESSAGE),
        (b" indented\n", MESSAGE),
        (b"", b"From : a@example.org\n\nold syntax\n"),
        (b"", b"\nan empty header\n"),
        (b"", b"no header\n"),
    ],
)
def test_the_block_opens_the_header_with_its_line_ends(before, after, newline):
    raw, expected = before + after, before + BLOCK + after
    assert tag(raw.replace(b"\n", newline), SPAM, CUTOFFS) == expected.replace(b"\n", newline)


def test_line_ends_follow_the_message_and_not_its_envelope():
    raw = MESSAGE.replace(b"\n", b"\r\n")
    assert tag(ENVELOPE + raw, SPAM, CUTOFFS) == ENVELOPE + BLOCK.replace(b"\n", b"\r\n") + raw


def test_utf16_is_left_alone():
    raw = MESSAGE.decode().encode("utf-16")
    assert tag(raw, SPAM, CUTOFFS) == raw


def test_unsure_is_no_for_spamassassin_rules():
    assert tag(b"", Verdict("unsure", 0.9, 2.2), CUTOFFS) == (
        b"X-Spam-Status: No, score=2.6 required=5.0\nX-Spamfilter: unsure; probability=0.900\n"
    )


def test_another_filters_verdict_is_kept_under_another_name():
    raw = b"To: b\nX-Spam-Flag: NO\nX-Spam-Status: No,\n\ttests=A\nX-Spam-Level: *\n\n"
    assert tag(raw, SPAM, CUTOFFS) == BLOCK + (
        b"To: b\nX-Spam-Prev-Flag: NO\nX-Spam-Prev-Status: No,\n\ttests=A\nX-Spam-Level: *\n\n"
    )


def test_an_earlier_block_is_replaced_below_a_later_hop():
    hop = b"Received: by mx.example.org\n"
    assert tag(hop + tag(MESSAGE, HAM, CUTOFFS), SPAM, CUTOFFS) == BLOCK + hop + MESSAGE


FORGERIES = [b"x-spam-FLAG: YES\n", b"X-Spam-Status\t: Yes\n", b"X-FilterEngine: spam\n", BLOCK]


@given(st.lists(st.sampled_from([*FORGERIES, b"To: b\n", b" folded\n", b"not a field\n"])))
def test_only_our_verdict_is_left_for_a_rule_to_match(lines):
    tagged = tag(b"From: a\n" + b"".join(lines) + b"\nbody\n", HAM, CUTOFFS)
    found = re.findall(rb"(?im)^x-spam(?:-flag|-status|filter)\s*: (\w+)", tagged)
    assert found == [b"No", b"ham"]
    assert email.message_from_bytes(tagged)["X-Spamfilter"] == "ham; probability=0.002"


@pytest.mark.parametrize("line", [b"a", b" a\n", b"\n", b"\r", b"X-Spam-Flag: YES\n", b"-Prev"])
@pytest.mark.parametrize("first", [b"", b"X-Spam"])
def test_a_huge_header_comes_through(first, line):
    raw = first + line * (1_000_000 // len(line))
    assert untag(tag(raw, SPAM, CUTOFFS)) == raw


@given(
    st.sampled_from(["ham", "unsure", "spam"]),
    st.floats(allow_nan=False) | st.floats(4.4, 4.8),
    st.sampled_from(ReasonCode),
    st.just(0.99) | st.floats(0.01, 0.999999),
)
def test_five_points_or_more_means_spam(label, score, reason, cutoff):
    verdict = Verdict(label, 0.5, score, reason_code=reason)
    shown = str(compute_points(verdict, Cutoffs(0.01, cutoff)))
    assert re.fullmatch(r"-?\d{1,2}\.\d", shown)
    assert (float(shown) >= 5) == (label == "spam")


def test_a_dkim_signature_still_verifies():
    openssl = require_program("openssl")
    key = subprocess.check_output([openssl, "genrsa", "-traditional", "2048"])
    public = subprocess.check_output([openssl, "pkey", "-pubout", "-outform", "DER"], input=key)
    record = b"v=DKIM1; p=" + base64.b64encode(public)
    raw = (b"X-Spam-Flag: NO\n" + MESSAGE).replace(b"\n", b"\r\n")
    signature = dkim.sign(raw, b"mail", b"example.org", key, canonicalize=(b"simple", b"simple"))
    tagged = tag(signature + raw, SPAM, CUTOFFS)
    assert dkim.verify(tagged, dnsfunc=lambda *_, **__: record)
    assert not dkim.verify(tagged.replace(b" two", b" 2"), dnsfunc=lambda *_, **__: record)
