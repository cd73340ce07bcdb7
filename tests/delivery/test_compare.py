import json

import pytest

from spamfilter.mail.tagging import tag
from spamfilter.verdict import Cutoffs, Verdict
from tests.conftest import run_command
from tests.delivery.test_filter import HAM

SPAM_FIELDS = [
    b"X-Spam-Flag: YES\n",
    b"X-Spam: Yes\n",
    b"X-Spam-Status: Yes, score=7\n",
    b"X-Spamd-Result: default: True [16.00 / 15.00];\n",
    b"X-Rspamd-Action: add header\n",
    b"X-Bogosity: Spam, tests=bogofilter\n",
]
HAM_FIELDS = [b"", b"X-Spam-Flag: NO\n", b"X-Spam-Status: No, tests=YES\n", b"X-Bogosity: Unsure\n"]


@pytest.mark.parametrize("shadow", [True, False])
def test_compare_lists_what_only_one_filter_classified_as_spam(tmp_path, shadow):
    (tmp_path / "before.eml").write_bytes(HAM)
    for number, fields in enumerate(SPAM_FIELDS + HAM_FIELDS):
        for label in "spam", "unsure":
            tagged = tag(fields + HAM, Verdict(label, 0.75, 1), Cutoffs(), shadow=shadow)
            (tmp_path / f"{label}{number}.eml").write_bytes(tagged)
    result = run_command("compare", "--format", "jsonl", tmp_path)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert sorted((row["old_filter"], row["verdict"], row["probability"]) for row in rows) == [
        *[("ham", "spam", 0.75)] * len(HAM_FIELDS),
        *[("spam", "unsure", 0.75)] * len(SPAM_FIELDS),
    ]
    assert b"agree on 10 of 20 messages" in result.stderr and b"Skipped 1" in result.stderr


def test_mail_that_was_never_tagged_is_an_error():
    assert b"shadow mode first" in run_command("compare", "-", stdin=HAM, status=1).stderr
