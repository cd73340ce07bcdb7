import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from spamfilter.tables.multinomial import Multinomial
from tests.tables.helpers import TABLES, invoke_failing, invoke_jsonl, write_file

LEARNER = ("--learner", "multinomial")
TICKETS = TABLES / "tickets.csv"


@pytest.mark.parametrize("smoothing", [1, 0.1])
def test_it_matches_scikit_learn(smoothing):
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in range(300)]
    topics, classes = rng.dirichlet(np.full(300, 0.2), 5), rng.integers(5, size=200)
    texts = [" ".join(rng.choice(words, rng.integers(30), p=topics[c])) for c in classes]
    train, labels = texts[:100] + texts[:20], [f"c{c}" for c in [*classes[:100], *classes[:20]]]
    counter = CountVectorizer().fit(train)
    oracle = MultinomialNB(alpha=smoothing).fit(counter.transform(train), labels)
    # A second fit must discard the first vocabulary.
    learner = Multinomial(smoothing).fit([["other words"], [texts[-1]]], ["x", "y"])
    learner.fit([[text] for text in train], labels)
    answers = learner.predict([[text] for text in texts])
    actual = np.array(
        [[item.probabilities[label] for label in oracle.classes_] for item in answers]
    )
    assert actual == pytest.approx(oracle.predict_proba(counter.transform(texts)), abs=1e-12)
    for step in learner.get_top_words(1)[1:]:
        logs = oracle.feature_log_prob_[list(oracle.classes_).index(step["class"])]
        assert step["probabilities"][step["class"]] == pytest.approx(np.exp(logs.max()))


def test_the_textbook_example(tmp_path):
    """Manning, Raghavan and Schütze, Introduction to Information Retrieval, example 13.1."""
    rows = "Chinese Beijing Chinese,c\nChinese Chinese Shanghai,c\nChinese Macao,c\n"
    train = write_file(tmp_path, "t.csv", f"text,class\n{rows}Tokyo Japan Chinese,j\n")
    query = "text\nChinese Chinese Chinese Tokyo Japan\n"
    (record,) = invoke_jsonl("table", "classify", train, "-", *LEARNER, "--explain", stdin=query)
    steps = {step["factor"]: [*step["probabilities"].values()] for step in record["explanation"]}
    assert record["class"] == "c"
    assert steps['"chinese" × 3'] == pytest.approx([3 / 7, 2 / 9])
    assert steps["joint score"] == pytest.approx([0.75 * (3 / 7) ** 3 / 14**2, (2 / 9) ** 5 / 4])


@pytest.mark.parametrize(
    "text",
    [
        "id,label,message,day\n1,a,red apples,mon\n2,b,green pears,mon\n3,b,count,mon\n",
        "v1,v2,,\na,red, apples,\nb,green pears,,\nb,count,,\n",
        "b\tgreen pears\na\tred apples\nb\tcount\n",
    ],
)
def test_the_text_and_the_class_are_found(tmp_path, text):
    prior, *words = invoke_jsonl(
        "table", "show", write_file(tmp_path, "t", text), *LEARNER, "--top", 2
    )
    assert prior["probabilities"] == pytest.approx({"a": 1 / 3, "b": 2 / 3})
    assert {step["word"] for step in words if step["class"] == "a"} == {"red", "apple"}


def test_a_query_of_texts_needs_no_quotes_around_commas(tmp_path):
    texts = "parcel, zebra\npassword, zebra\n"
    bare = write_file(tmp_path, "t", "a\tthe parcel\nb\tthe password\na\ta box\nb\tlog in\n")
    for train, query, expected in (TICKETS, f"Text\n{texts}", "delivery"), (bare, texts, "a"):
        first, _ = invoke_jsonl("table", "classify", train, "-", *LEARNER, stdin=query)
        assert first["class"] == expected


def test_long_and_out_of_vocabulary_texts():
    query = f"text\n{'parcel ' * 2000}\nzebra\n"
    long, unseen = invoke_jsonl(
        "table", "classify", TICKETS, "-", *LEARNER, "--explain", stdin=query
    )
    assert long["class"] == "delivery"
    assert -9000 < long["explanation"][-1]["probabilities"]["delivery"] < -1000
    assert (unseen["class"], unseen["note"]) == ("billing", "no known word, so the prior decides")


def test_tokenisation_options(tmp_path):
    def vocabulary(*options):
        steps = invoke_jsonl("table", "show", TICKETS, *LEARNER, "--top", 0, *options)
        return {step["word"] for step in steps[1:]}

    assert {"the", "charged"} <= vocabulary("--no-lemmas", "--stop-list", "none") - vocabulary()
    assert vocabulary("--stop-list", "none") - vocabulary("--stop-list", "frequent:1") == {"the"}
    train = write_file(tmp_path, "t.csv", "text,class\nthe,a\nof,b\n")
    assert "no words to learn" in invoke_failing("table", "show", train, *LEARNER)
