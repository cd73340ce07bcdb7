import base64
import csv
import io
import os
import re
import signal
import stat
import subprocess
import sys
import time
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn import metrics as reference

from spamfilter.cli.evaluate import LEARNERS
from spamfilter.config import load_config
from spamfilter.evaluate import charts, trials
from spamfilter.learners import registry
from spamfilter.model.vocabulary import Word
from tests.conftest import PROGRAM, ROOT, require_program, run_command
from tests.evaluate.helpers import SAMPLE, build_mail, build_text, write_texts
from tests.model.helpers import generate_separable_examples, generate_separable_texts
from tests.tables.helpers import invoke, invoke_failing, invoke_jsonl

HOSTILE = '<script>alert(1)</script><img src="x"> \x1b[2J $x$'


@pytest.fixture
def texts(tmp_path):
    return write_texts(tmp_path / "texts.csv", 110)


@pytest.fixture
def mislabelled(tmp_path):
    """A folder of mail in which one spam, with a hostile name and subject, is among the ham."""
    for label in ("ham", "spam"):
        (folder := tmp_path / "mail" / label).mkdir(parents=True)
        for number in range(70):
            (folder / f"{number}.eml").write_bytes(build_mail(label, number))
    stray = (
        build_mail("spam", 99, subject=HOSTILE) + b"winner lottery pills casino bitcoin prize loan"
    )
    (tmp_path / "mail" / "ham" / "<b>stray.eml").write_bytes(stray)
    return tmp_path / "mail"


@pytest.mark.parametrize("choices", [[], ["--textbook", "--stop-list", "frequent:3"]])
def test_figures_are_those_of_train_and_classify(tmp_path, choices):
    parts = [tmp_path / "part1.csv", tmp_path / "part2.csv"]
    labels = ["ham", "spam"] * 70
    for start, part in zip((0, 500), parts, strict=True):
        # Some are mislabelled, so that there are mistakes to count.
        rows = [
            f"{label},{build_text(labels[n - (n % 9 == 0)], start + n)}"
            for n, label in enumerate(labels)
        ]
        part.write_text("\n".join(["label,text", *rows]))
    verdicts = []
    for train, test in (parts, parts[::-1]):
        invoke("train", train, "--model", f"{train}.db", *choices)
        verdicts += invoke_jsonl("classify", test, "--model", f"{train}.db")
    is_spam = [label == "spam" for label in labels * 2]
    scores = [verdict["score"] for verdict in verdicts]
    marked = [verdict["verdict"] == "spam" for verdict in verdicts]
    (measured,) = invoke_jsonl("evaluate", *parts, "--folds", "parts", *choices)
    assert measured["roc_error"] == pytest.approx(1 - reference.roc_auc_score(is_spam, scores))
    assert measured["mcc"] == pytest.approx(
        reference.matthews_corrcoef(is_spam, [score > 0 for score in scores])
    )
    assert measured["recall"] == pytest.approx(reference.recall_score(is_spam, marked))
    assert (measured["precision"] or 0) == pytest.approx(
        reference.precision_score(is_spam, marked, zero_division=0)
    )
    unsure = sum(verdict["verdict"] == "unsure" for verdict in verdicts)
    assert measured["ham_as_unsure"] + measured["spam_as_unsure"] == unsure
    assert {mistake["score"] for mistake in measured["mistakes"]} <= set(scores)


def test_it_leaves_no_trace(model, empty_home, tmp_path):
    before = model.read_bytes()
    (scratch := tmp_path / "scratch").mkdir()
    done = run_command("evaluate", SAMPLE, env=os.environ | {"TMPDIR": str(scratch)})
    lines = done.stdout.decode().splitlines()
    assert (lines[0], lines[1].startswith("  On your mail: ")) == ("Summary", True)
    assert "by 10-fold cross-validation." in " ".join(map(str.strip, lines))
    assert all(len(line) <= 80 for line in lines if str(SAMPLE) not in line)
    assert model.read_bytes() == before
    assert not [*scratch.iterdir(), *empty_home.iterdir()]


def get_max_cpu_seconds(session):
    """The most processor time that a command, or any of its workers, has used."""
    listed = subprocess.run(
        [require_program("ps"), "-o", "times=", "-s", str(session)], capture_output=True
    )
    return max(map(int, listed.stdout.split()), default=0)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_stopping_it_leaves_no_trace(tmp_path, stop, status):
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [PROGRAM, "evaluate", write_texts(tmp_path / "texts.csv", 2000), "--folds", "100"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and get_max_cpu_seconds(process.pid) < 2:
            time.sleep(0.05)
        os.killpg(process.pid, stop)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == status
    assert not list(scratch.iterdir())


def test_workers_give_the_same_figures(texts, monkeypatch, request):
    # joblib keeps its threads for reuse, and later tests fork.
    request.addfinalizer(lambda: get_reusable_executor().shutdown())
    alone = invoke_jsonl("evaluate", texts, "--replay")
    monkeypatch.setattr(trials, "MIN_PARALLEL_MESSAGES", 0)
    assert invoke_jsonl("evaluate", texts, "--replay") == alone


def test_the_worst_mistake_is_the_mislabelled_message(mislabelled):
    (measured,) = invoke_jsonl("evaluate", mislabelled, "--mistakes", "1")
    worst = [*measured["misfiled"], *measured["mistakes"]][0]
    assert worst["sender"] == "a@example.org"
    assert (worst["source"], worst["subject"]) == (str(mislabelled / "ham/<b>stray.eml"), HOSTILE)
    shown = invoke("evaluate", mislabelled).stdout
    assert worst["source"] in shown
    assert "[2J" in shown
    assert "\x1b" not in shown


def test_summary_counts_false_positives_that_look_mislabelled(tmp_path):
    rows = [f'{label},"{text}"' for text, label in generate_separable_examples(200, 200)]
    rows += [f'ham,"{text}"' for text in generate_separable_texts("spam", 3, seed=1)]
    (path := tmp_path / "texts.csv").write_text("\n".join(["label,text", *rows]))
    count = invoke_jsonl("evaluate", path, "--folds", "4")[0]["ham_as_spam"]
    summary = " ".join(invoke("evaluate", path, "--folds", "4").stdout.split())
    assert count and f"Of the {count} sent to Junk, {count} may really be spam" in summary


def test_the_allow_list_applies_as_in_classify(mislabelled, tmp_path, monkeypatch):
    (config := tmp_path / "config.toml").write_text('allow = ["example.org"]')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(config))
    (measured,) = invoke_jsonl("evaluate", mislabelled, "--folds", "4")
    assert (measured["ham_as_ham"], measured["spam_as_ham"]) == (71, 70)


@pytest.mark.parametrize(
    ("compare", "choices", "name"),
    [
        ("textbook", ["--textbook"], "textbook"),
        ("words", ["--no-lemmas"], "stop-list only"),
        ("words", ["--stop-list", "none"], "lemmas only"),
    ],
)
def test_a_compared_setting_scores_as_it_does_alone(compare, choices, name):
    compared = invoke_jsonl("evaluate", SAMPLE, "--folds", "5", "--compare", compare)
    assert (
        len({str(row["reliability"]) for row in compared}) == {"textbook": 2, "words": 4}[compare]
    )
    (alone,) = invoke_jsonl("evaluate", SAMPLE, "--folds", "5", *choices)
    assert {row["name"]: row for row in compared}[name]["reliability"] == alone["reliability"]


def test_every_learner_beside_the_multinomial(texts):
    assert tuple(registry.LEARNERS) == LEARNERS
    args = ("evaluate", texts, "--folds", "2", "--learner", "all", "--attributes", "6")
    rows = list(csv.DictReader(io.StringIO(invoke(*args, "--format", "csv").stdout)))
    assert [row["name"] for row in rows] == ["multinomial (default)", *LEARNERS]
    assert all(float(row["roc_error"]) < 0.25 for row in rows)
    shown = invoke(*args).stdout
    assert "no answer from" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_nothing_is_learned_from_the_tested_side(tmp_path):
    """Each text has words of its own and comes twice, so only a leak could beat chance."""
    words = ("".join(chr(97 + int(digit)) for digit in f"{n:03}") for n in range(240))
    rows = [f"{('ham', 'spam')[n % 2]},hello zq{word}x\n" for n, word in enumerate(words)]
    (path := tmp_path / "noise.csv").write_text("label,text\n" + "".join(rows * 2))
    for row in invoke_jsonl(
        "evaluate", path, "--folds", "2", "--textbook", "--learner", "naive-bayes"
    ):
        assert row["copies"] == 240
        assert row["roc_error"] == pytest.approx(0.5)


def test_cutoffs_are_saved_only_if_the_mail_supports_them(texts, tmp_path, empty_home):
    args = ("evaluate", texts, "--folds", "2", "--save-cutoffs")
    assert "no thresholds were saved: it takes 2,995" in invoke(*args, status=1).stderr
    invoke(*args, "--ham-loss", "5", "--ham", tmp_path / "absent.mbox", status=1)
    assert not list(empty_home.iterdir())
    (measured,) = invoke_jsonl(*args, "--ham-loss", "5,0 %")
    assert load_config().cutoffs._asdict() == measured["advice"]["cutoffs"]
    (again,) = invoke_jsonl("evaluate", texts, "--folds", "2")
    assert again["ham_as_spam"] == measured["advice"]["ham_lost"]


def test_the_report_is_private_self_contained_and_escaped(mislabelled, tmp_path):
    (path := tmp_path / "report.html").touch(0o644)
    invoke("evaluate", mislabelled, "--folds", "4", "--report", path, "--learner", "knn")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    tags, shown, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = shown.append
    parser.feed(path.read_text("utf-8"))
    assert "\x1b" not in path.read_text("utf-8")
    assert not {"script", "link", "a", "b"} & {tag for tag, _ in tags}
    assert any("<script>alert(1)</script>" in item for item in shown)
    sources = [attributes["src"].split(",") for _, attributes in tags if "src" in attributes]
    assert [kind for kind, _ in sources] == ["data:image/svg+xml;base64"] * 4
    pictures = [set(ElementTree.fromstring(base64.b64decode(s)).itertext()) for _, s in sources]
    labels = ({"knn"}, {"unsure"}, {"1-ROCA"}, set(build_text("spam", 0).split()))
    assert all(map(set.intersection, pictures, labels))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_word_in_a_chart_stays_text():
    tokens = ["</text><script>", r"$\bad{$", "广告", "สวัสดี", "नमस्ते"]
    words = [Word(token, 1, 1, 0.1, 0.1, 1.0) for token in [*tokens, "a\x00\ud800"]]
    picture = charts.render_svg(lambda axes: charts.draw_words(words, axes))
    assert set(tokens) <= set(ElementTree.fromstring(picture).itertext())


def test_a_report_is_refused_before_any_work(texts, tmp_path, monkeypatch):
    absent = tmp_path / "absent"
    assert "needs the name of an .html file" in invoke_failing(
        "evaluate", absent, "--report", texts
    )
    assert "cannot write in" in invoke_failing("evaluate", absent, "--report", absent / "a.html")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`report` extra" in invoke_failing("evaluate", absent, "--report", tmp_path / "a.html")


def test_too_little_mail(tmp_path):
    assert "found 0 ham and 66 spam" in invoke_failing("evaluate", "--spam", SAMPLE / "spam")
    assert "too little mail: found 0 ham and 0 spam" in invoke_failing(
        "evaluate", "--ham", tmp_path
    )


@pytest.mark.parametrize(
    "args",
    [
        "--folds 1",
        "--folds many",
        "--folds 3 --replay",
        "--ham-loss 0",
        "--ham-loss nan",
        "--textbook --save-cutoffs",
    ],
)
def test_bad_options(args):
    assert args.split()[0] in invoke("evaluate", SAMPLE, *args.split(), status=2).stderr


def test_help_imports_nothing_heavy():
    code = "import sys, spamfilter.cli.evaluate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "joblib", "matplotlib", "rich"} & set(modules)


def test_every_option_and_field_is_documented(texts):
    page = (ROOT / "docs" / "evaluate.md").read_text("utf-8")
    options = set(re.findall(r"--[a-z-]+", invoke("evaluate", "--help").stdout)) - {"--help"}
    (row,) = invoke_jsonl("evaluate", texts, "--folds", "2")
    fields = {f"`{re.sub('_low$|_high$', '', name)}`" for name in row}
    assert not [name for name in options | fields if name not in page]
