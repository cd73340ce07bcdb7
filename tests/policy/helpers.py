"""Model-written mail as mx.example.org delivers it, with a text that scores as ham or as spam."""

import itertools

from tests.model.helpers import generate_separable_texts

SHOP = "Pine Books <orders@pinebooks.example>"
BULK = "List-Unsubscribe: <https://pinebooks.example/u>\n"
LIST = "List-Id: Plots <plots.lists.example>\nList-Post: <mailto:plots@lists.example>\n"
_serials = itertools.count(1000)


def build_mail(sender=SHOP, text="ham", *, result="pass", relay="", link="", fields="", below=""):
    """`result` is that of DMARC, or None on a server that writes no results."""
    domain, serial = sender.rstrip(">").rpartition("@")[2], next(_serials)
    relay = relay or f"out.{domain}"
    results = f"Authentication-Results: mx.example.org; dmarc={result} header.from={domain}\n"
    if text in ("ham", "spam"):
        (text,) = generate_separable_texts(text, 1, seed=serial)
    return (
        f"{results if result else ''}Received: from {relay} ({relay} [192.0.2.7])\n"
        f" by mx.example.org with ESMTPS id {serial}; Tue, 5 Jan 2027 10:00:00 +0000\n{below}"
        f"From: {sender}\nTo: kim@example.org\nMessage-ID: <{serial}@{domain}>\n{fields}"
        f"Subject: Note\n\n{f'https://{link}/a ' if link else ''}{text}\n"
    ).encode()


def train(engine, label, count, sender=SHOP, text=None, *, correction=False, **options):
    raws = [build_mail(sender, text or label, **options) for _ in range(count)]
    engine.learn_many([(raw, label) for raw in raws], correction=correction)
    return raws


def report(engine, count, sender=SHOP, text="ham", **options):
    return train(engine, "spam", count, sender, text, correction=True, **options)


def classify(engine, *arguments, **options):
    """Return the label and the reason code."""
    verdict = engine.classify(build_mail(*arguments, **options))
    return verdict.label, verdict.reason_code.value
