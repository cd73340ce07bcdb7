import io
import random
from email.utils import formatdate

from spamfilter.config import TokenChoices
from spamfilter.evaluate import sample
from spamfilter.readers.items import Item, MemoryBatch
from spamfilter.tokens.settings import resolve_settings
from spamfilter.tokens.tokenizer import Tokenizer
from tests.conftest import CORPORA

SAMPLE = CORPORA / "sample"
_WORDS = {
    "ham": "agenda minutes garden lunch thesis patch review holiday",
    "spam": "winner lottery pills casino bitcoin prize loan jackpot",
}


def build_text(label, number):
    """Made-up words that lean towards the label."""
    words = f"{_WORDS[label]} {_WORDS[label]} {_WORDS[label]} {' '.join(_WORDS.values())}".split()
    return f"{' '.join(random.Random(f'{label}{number}').choices(words, k=12))} {label[0]}{number}"


def build_mail(label, number, time=None, subject="note"):
    date = "" if time is None else f"Date: {formatdate(1e9 + time)}\n"
    return (
        f"From: a@example.org\nSubject: {subject}\n{date}\n{build_text(label, number)}\n".encode()
    )


def build_items(label, count, time=lambda number: None, folder=None):
    return [
        Item(f"{label}/{n}.eml", 1, build_mail(label, n, time(n)), label, folder or label)
        for n in range(count)
    ]


def create_sample(entries):
    tokenizers = [Tokenizer(resolve_settings(TokenChoices()))]
    examples = sample.read_examples(tokenizers, [MemoryBatch(entries, 0)], io.BytesIO())
    return sample.create_sample(examples, "")


def write_texts(path, item):
    rows = [f"{label},{build_text(label, n)}\n" for n in range(item) for label in ("ham", "spam")]
    path.write_text("label,text\n" + "".join(rows))
    return path
