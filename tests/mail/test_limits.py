"""Messages that exceed a limit. An unbounded parser would take minutes or crash on most of them."""

import base64
import email
import email.policy
import random

import pytest
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from spamfilter.mail import mime
from spamfilter.mail.attached import iter_attached_messages
from spamfilter.mail.html import page
from spamfilter.mail.identity import compute_identity
from spamfilter.mail.limits import MAX_HTML_ATTRIBUTES, MAX_HTML_TAGS, MAX_PARTS
from spamfilter.mail.parse import parse_message, parse_unstructured
from spamfilter.support import charsets

HEADER = b"From: a@example.org\nSubject: Note\n"
# In base64, so that reading the raw bytes does not find the word.
PAYLOAD = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"Buy a walrus")
ATTACHED = b"Content-Type: message/rfc822\n\n"


def repeat_numbered(template, count):
    return b"".join(template.replace(b"#", b"%x" % index) for index in range(count))


def build_html(source):
    return b"Content-Type: text/html; charset=utf-8\n\n" + source + b" walrus"


def build_multipart(parts, boundary=b"B"):
    body = b"".join(b"--%b\n%b\n" % (boundary, part) for part in parts)
    return b"Content-Type: multipart/mixed; boundary=%b\n\n%b--%b--\n" % (boundary, body, boundary)


PARAMETERS = repeat_numbered(b";a#*0*=x", 10_000)
ENCODED_WORDS = b"X-Words: " + b" =?" * 10_000 + b"?=x" * 10_000 + b"\n"
ATTRIBUTES = repeat_numbered(b" a#", 50_000)
# Each entity, with the limit that it exceeds.
COSTLY = {
    "deep multipart": (
        repeat_numbered(b"Content-Type: multipart/mixed; boundary=#x\n\n--#x\n", 12_000) + PAYLOAD,
        "mime-parts",
    ),
    "deep messages": (ATTACHED * 20_000 + PAYLOAD, "mime-parts"),
    "empty parts": (build_multipart([b""] * 50_000 + [PAYLOAD]), "mime-parts"),
    "images": (build_multipart([b"Content-Type: image/png\n\nx"] * 5000 + [PAYLOAD]), "mime-parts"),
    "part parameters": (
        build_multipart([b"Content-Type: text/plain" + PARAMETERS + b"\n" + PAYLOAD]), "part-header"
    ),
    "part encoded words": (build_multipart([ENCODED_WORDS + PAYLOAD]), "part-header"),
    "attached encoded words": (ATTACHED + ENCODED_WORDS + PAYLOAD, "header"),
    "root encoded words": (ENCODED_WORDS + PAYLOAD, "header"),
    "root parameters": (b"Content-Type: text/plain" + PARAMETERS + b"\n" + PAYLOAD, "header"),
    "long header": (b"X-A: b\n" * 20_000 + build_multipart([PAYLOAD]), "header"),
    "blank padding": (b"Content-Type: text/plain\n\n" + b" \n" * 300_000 + b"walrus", ""),
    "invalid bytes": (
        b"Content-Type: text/plain; charset=cp1252\n\nwalrus " + b"\x81" * 600_000, "text-size"
    ),
    "attributes": (build_html(b"<div%b>" % ATTRIBUTES), "html-attributes"),
    "end tag attributes": (build_html(b"<p></p%b>" % ATTRIBUTES), "html-attributes"),
    "attributes with >": (
        build_html(b"<div%b>" % repeat_numbered(b" a#='>'", 9000)), "html-attributes"
    ),
    "attributes after a quote": (
        build_html(b"<!-- <a b=' --><div%b>'>" % ATTRIBUTES), "html-attributes"
    ),
    "attribute names": (
        build_html(repeat_numbered(b"<br%b>" % b"".join(b" #x%d" % n for n in range(30)), 3000)),
        "html-attributes",
    ),
    "cloned style": (
        build_html(b"<p><b style='%b'>" % (b"top:1;" * 40_000) + b"<p> " * 190), "css"
    ),
    "cloned elements": (build_html(b"<p>" + repeat_numbered(b"<b a#>", 1500) + b"<p> " * 1500), ""),
    "deep elements": (build_html(b"<div>" * 100_000), "html-size"),
    "tags in a hidden element": (build_html(b"<p hidden>" + b"<br>" * 5000 + b"</p>"), "html-size"),
    "long comment": (build_html(b"<!--" + b"heron " * 200_000 + b"-->"), "html-size"),
    "many pages": (
        build_multipart([b"Content-Type: text/html\n\n<p></p>"] * 50 + [build_html(b"<p>")]),
        "html-size",
    ),
    "backtracking selector": (
        build_html(b"<style>:is(x%b),x%b{top:1}</style>" % ((b"\tdiv" * 20,) * 2) + b"<div>" * 100),
        "",
    ),
    "positional selectors": (
        build_html(b"<style>%b</style>" % (b":nth-last-of-type(n){top:1}" * 900) + b"<br>" * 3900),
        "",
    ),
    "many selectors": (
        build_html(
            b"<style>%bb{top:1}</style>" % repeat_numbered(b"* .a#,", 5000)
            + repeat_numbered(b"<p class=a#>", 3000)
        ),
        "css",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", COSTLY)
def test_exceeded_limit_adds_a_token_and_hides_no_text(name):
    entity, limit = COSTLY[name]
    content = parse_message(HEADER + entity).body_prefix
    assert "walrus" in " ".join(content.texts).split()[:10]
    assert [trait for trait in content.traits if trait.startswith("limit:")] == (
        [f"limit:{limit}"] if limit else []
    )
    assert len(compute_identity(HEADER + entity)) == 16
    assert len(list(iter_attached_messages(HEADER + entity))) == entity.startswith(ATTACHED)


@pytest.mark.parametrize("name", COSTLY)
def test_unstructured_parse_uses_no_native_parser(name, monkeypatch):
    monkeypatch.delattr(mime, "parse_email_tree")
    monkeypatch.delattr(page, "LexborHTMLParser")
    monkeypatch.delattr(charsets, "detect_encoding")
    message = parse_unstructured(HEADER + COSTLY[name][0])
    assert message.subject == "Note"
    assert "mime:parse-failed" in message.body_prefix.traits
    if name != "long header":
        assert "walrus" in " ".join(message.body_prefix.texts)


@pytest.mark.parametrize("raw", [b"", "", b"\xff\xfe\0", b"Subject: =?utf-8?q?=c3=a9?=\n\n\xe9"])
def test_unstructured_parse_accepts_any_input(raw):
    message = parse_unstructured(raw)
    assert message.subject == ("é" if len(raw) > 3 else "")
    assert message.body_prefix.traits == ["mime:parse-failed"]


def generate_tree(rng, words, depth, width):
    """Return an entity of at most `depth` levels, and append the word of each leaf to `words`."""
    if depth == 0:
        words.append(f"word{len(words)}")
        return b"Content-Transfer-Encoding: base64\n\n" + base64.b64encode(words[-1].encode())
    if rng.random() < 0.15:
        return ATTACHED + b"To: b@example.org\n" + generate_tree(rng, words, depth - 1, width)
    depths = [depth - 1] + [0] * rng.randrange(width)
    rng.shuffle(depths)
    parts = [generate_tree(rng, words, child_depth, width) for child_depth in depths]
    return build_multipart(parts, b"%xx" % rng.getrandbits(60))


@pytest.mark.parametrize("seed", range(40))
def test_every_leaf_of_a_deep_or_wide_tree_is_read(seed):
    rng, words = random.Random(seed), []
    depth, width = rng.choice([(3, 5), (14, 3), (60, 3), (150, 2), (1, MAX_PARTS + 150)])
    raw = HEADER + generate_tree(rng, words, depth, width)
    raw = raw.replace(b"\n", rng.choice([b"\n", b"\r\n"]))
    assert set(words) <= set(" ".join(parse_message(raw).texts).split())


@pytest.mark.parametrize("seed", range(20))
def test_parts_equal_those_of_the_standard_library(seed):
    rng = random.Random(seed)
    header = b"Content-Type: multipart/mixed; boundary=B\n"
    pieces = [b"\n", b"a", b"--", b"-B", b" --B", b"\nb: c"]
    parts = [b"\n" + b"".join(rng.choices(pieces, k=rng.randrange(6))) + b"." for _ in range(5)]
    parts = [part.replace(b"\n--", b"\n") for part in parts]
    body = build_multipart(parts).removeprefix(header).replace(b"\n", rng.choice([b"\n", b"\r\n"]))
    root = mime.MimeSplitter().split_body(mime.parse_part_header(header), body)
    expected = email.message_from_bytes(header + body, policy=email.policy.compat32).get_payload()
    assert [bytes(part.body) for part in root.children] == [
        part.get_payload(decode=True) for part in expected
    ]


def test_split_fields_equals_the_native_parser():
    rng = random.Random(0)
    pieces = [b"\n ", b"\n\t", b" ", b"\t", b"a", b":", b"?", b"\nTo:", b"\nto: ", b"\nFrom:"]
    for _ in range(2000):
        header = b"From:" + b"".join(rng.choices(pieces, k=rng.randrange(12))) + b"\n"
        assert mime.split_fields(header) == mime.parse_email_tree(header + b"\n").headers


MARKUP = [
    b"<div", b"<b", b"<a", b"</p", b"<body", b"<svg><style>", b"<!--", b"-->", b"<script>", b"<p>x",
    b"</script>", b"<table><td>", b">", b"/", b"=", b"'", b'"', b" ", b"\f", b" a='", b' a="', b"<",
    repeat_numbered(b" a#", 60), repeat_numbered(b'b#=">"', 60), repeat_numbered(b"/c#='<b'", 60),
    repeat_numbered(b"<i d#>", 30),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(60))
def test_parsed_tree_of_generated_markup_is_bounded(seed):
    rng = random.Random(seed)
    source = b"".join(rng.choices(MARKUP, k=rng.choice([30, 300, 3000]))) + b" " * 50_000
    source, _, tag_count = page.truncate_markup(source, MAX_HTML_TAGS)
    source, _ = page.limit_attributes(source, tag_count, MAX_HTML_TAGS)
    tree = LexborHTMLParser(source, options=LexborDocumentOptions.WO_EVENTS)
    nodes = list(tree.root.traverse())
    assert len(nodes) < 10 * MAX_HTML_TAGS
    unmerged = [node for node in nodes if node.tag != "body"]
    assert max(len(node.attributes) for node in unmerged) <= MAX_HTML_ATTRIBUTES


def select_elements(tree, steps):
    """Apply one combinator at a time, as lexbor misses some matches of a long selector."""
    nodes = tree.css(steps[0][1])
    for combinator, compound in steps[1:]:
        related = []
        for node in nodes:
            if combinator in "+~":
                siblings = list(node.parent.iter())
                start = [sibling.mem_id for sibling in siblings].index(node.mem_id) + 1
                related += siblings[start : start + 1 if combinator == "+" else None]
            else:
                related += node.iter() if combinator == ">" else list(node.traverse())[1:]
        related_ids = {node.mem_id for node in related}
        nodes = [node for node in tree.css(compound) if node.mem_id in related_ids]
    return nodes


@pytest.mark.parametrize("seed", range(60))
def test_selectors_match_as_the_specification_defines(seed):
    rng = random.Random(seed)
    compounds = ["*", "div", "span", ".a", ".b", "div.a", ".a.b", "[lang]", "[lang=c]", ":not(.a)"]
    steps = [("", rng.choice(compounds[1:-1]))]
    steps += [(rng.choice(" \t>+~"), rng.choice(compounds)) for _ in range(rng.randrange(4))]
    selector = "".join(combinator + compound for combinator, compound in steps)
    attributes = ["", "class=a", "class=b", "class='b a'", "lang=c", "lang=d"]
    markup = [f"<{tag} {attribute}>" for tag in ("div", "span") for attribute in attributes]
    markup += ["</div>", "</span>"] * rng.choice([1, 6, 20])
    body = "".join(f"{rng.choice(markup)} w{index} " for index in range(150))
    source = f"<style>{selector}{{display:none}}</style>{body}"
    tree = LexborHTMLParser(source)
    for node in select_elements(tree, steps):
        node.decompose(recursive=False)
    assert page.Page(source.encode(), 1000).text.split() == tree.body.text().split(), selector
