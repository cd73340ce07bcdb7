import csv
import io
import json

import pytest

from tests.conftest import CORPORA, run_command

MAILBOX = CORPORA / "new/mixed.mbox"


@pytest.fixture
def corrected_path(model):
    path = min((CORPORA / "new").glob("ham-*.eml"))
    run_command("train", "--spam", path)
    return path


def test_json_and_csv_rows_add_up_to_the_score_and_to_the_log_odds(corrected_path):
    def explain_as(output_format):
        return run_command("explain", "--format", output_format, MAILBOX, corrected_path).stdout

    csv_rows = list(csv.DictReader(io.StringIO(explain_as("csv").decode())))
    results = list(map(json.loads, explain_as("jsonl").splitlines()))
    assert len(results) == 7
    for result in results:
        location = result["source"], str(result["position"])
        rows = [row for row in csv_rows if (row["source"], row["position"]) == location]
        for column, other_terms, total in (
            ("score_contribution", sum(result["steps"].values()), result["score"]),
            ("contribution", result["prior"], result["log_odds"]),
        ):
            assert other_terms + sum(e[column] for e in result["evidence"]) == pytest.approx(total)
            assert sum(float(row[column]) for row in rows) == pytest.approx(total)


def test_table_adds_up_to_the_score_of_a_remembered_correction(corrected_path):
    summary, table, _ = run_command("explain", corrected_path).stdout.decode().split("\n\n")
    *terms, total = (float(line.split()[0]) for line in table.splitlines()[1:])
    assert sum(terms) == pytest.approx(total, abs=0.02)
    assert "Verdict: spam (probability of spam 0.994, score 5.10)" in summary
    assert total == pytest.approx(5.1, abs=0.01)
    assert "Rule:    correction" in summary
    assert "(your correction of this message)" in table
