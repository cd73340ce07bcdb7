"""What is visible in a page. Chromium agrees with HIDDEN and SHOWN, but it runs scripts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamfilter.mail.html.page import Page
from spamfilter.mail.limits import MAX_HTML_TAGS
from spamfilter.mail.urls import Link


def build_styled(style, tag="div"):
    return f'<{tag} style="{style}">heron</{tag}>'


def build_with_sheet(css, body="<p class=a id=b>heron</p>"):
    return f"<style>{css}</style>{body}"


HIDDEN = [
    *map(build_styled, [
        "display:block;display:none", "display:none!important;display:block",
        "display:none;display:nonsense", "display:/* a */none", "DISPLAY : NONE",
        "visibility:collapse", "opacity:0", "opacity:1%", "font-size:0", "font-size:1pt",
        "font-size:0em", "font-size:0%", "font:0/0 a", "font:700 1px serif", "color:#fff",
        "color:#fefefd", "color:white", "color:rgb(255 255 255)", "color:hsl(0,0%,100%)",
        "color:transparent", "color:rgba(0,0,0,0)", "color:#00000000", "background:#000",
        "color:navy;background:navy none", "color:#123456;background-color:rgb(18,52,86)",
        "height:0;overflow:hidden", "max-height:0px;overflow-y:hidden", "width:0;overflow:hidden",
        "width:1px;height:1px;overflow:hidden", "position:absolute;left:-9999px",
        "position:fixed;top:-100em", "position:relative;right:5000px", "margin-left:-9999px",
        "margin:0 0 0 -9999px", "text-indent:-9999px", "position:absolute;clip:rect(0 0 0 0)",
        "clip-path:inset(100%)", "transform:scale(0)", "transform:translateX(-9999px)",
        "position:absolute;left:-999px", "position:absolute;left:20000px",
        "-webkit-text-fill-color:transparent",
    ]),
    build_styled("display:inline-block;width:0;overflow:hidden", "span"),
    "<template><p>heron</p></template>",
    "<dialog>heron</dialog>",
    "<details><summary>More</summary><p>heron</p></details>",
    "<iframe>heron</iframe>",
    "<svg><desc>heron</desc><text y=20 display=none>heron</text></svg>",
    "<table bgcolor=336699><tr><td><font color=#336699>heron</font></table>",
    "<div style='background:#222'><p><span style='color:#222'>heron</span></div>",
    "<div style='font-size:0'><h1 style='font-size:2em'>heron</h1></div>",
    "<div style='display:none'><p style='display:block'>heron</p></div>",
    *map(build_with_sheet, [
        "p{display:none}", "P.a{display:none}", "#b{opacity:0}", "i, .a{color:#fff}",
        "body p{display:none}", "body>.a{display:none}", "[id=b]{display:none}",
        ".a{display:block}.a{display:none}", "#b{display:none}.a{display:block}",
        "p:not(.c){display:none}", "@media screen{.a{display:none}}", "<!-- .a{display:none} -->",
        "@media (min-width:1px){.a{display:none}}", "@media print{i{color:red}}.a{display:none}",
        "@import url(x);@font-face{font-family:x}.a{display:none}", "/* } */.a{display:none",
        "@supports (display:grid){.a{display:none}}", ".a{color:#333}p{background:#333}",
    ]),
    build_with_sheet(".a{display:none!important}", "<p class=a style='display:block'>heron</p>"),
    build_with_sheet(".a.b{display:none}", "<p class='b a'>heron</p>"),
    build_with_sheet(".a + p{display:none}", "<p class=a>x</p> <p>heron</p>"),
    build_with_sheet(".a ~ p{display:none}", "<p class=a>x</p><hr><p>heron</p>"),
    "<p class=a>heron</p><style>.a{display:none}</style>",
]  # fmt: skip

SHOWN = [
    *map(build_styled, [
        "display:none;display:block", "display:block!important;display:none", "height:0",
        "max-height:0", "opacity:.5", "font-size:0;font:12px a", "font-size:0.8em", "mso-hide:all",
        "font-family:'a;display:none;'", "/*display:none*/", "x-display:none", "left:-9999px",
        "color:#fff;background:#06c", "color:#fff;background:linear-gradient(red,blue)",
        "color:#fff;background-color:rgba(0,0,0,.6)", "color:#999", "color:#fff;color:red",
        "color:transparent;background:red;background-clip:text", "height:0;min-height:20px;"
        "overflow:hidden", "height:0;padding-bottom:50%;overflow:hidden", "margin-left:-2px",
        "color:#fff;background-color:oklch(0.3 0.1 250)", "color:#fff;text-shadow:0 0 2px #000",
        "color:#fff;-webkit-text-fill-color:#000", "color:#fff;--c:#000;background:var(--c)",
        "color:#fff;--c:#000;background-color:var(--c)", "font-size:0;font-size:calc(8px + 8px)",
    ]),
    build_styled("height:0;overflow:hidden", "span"),
    "<span color=white>heron</span>",
    "<div bgcolor=black>heron</div>",
    "<p hidden style='display:block'>heron</p>",
    "<div style='visibility:hidden'><p style='visibility:visible'>heron</p></div>",
    "<div style='color:#fff'><a href=x>heron</a></div>",
    "<div style='font-size:0'><font size=3>heron</font></div>",
    "<div style='font-size:0'><p style='font-size:1rem'>heron</p></div>",
    "<div style='font-size:0'><table><tr><td>heron</table></div>",
    "<div style='font-size:0;color:#fff'><button>heron</button></div>",
    "<table><tr><td style='height:0;overflow:hidden'>heron</table>",
    "<table><tr><td bgcolor=black><font color=white>heron</font></table>",
    "<details open><p>heron</p></details>",
    "<noscript>heron</noscript>",
    "<x-font color=white><x-dialog>heron",
    *map(build_with_sheet, [
        ".dark .a{display:none}", "div>.a{display:none}", ".a.c{display:none}", "i.a{display:none}",
        ".a:hover{display:none}", ".a::before{display:none}", ".a{display:none}.a{display:block}",
        "p{display:none}.a{display:block}", "@media (max-width:480px){.a{display:none}}",
        "@media (prefers-color-scheme:dark){.a{color:#fff}}", "/* .a{display:none} */",
        ".a{display:none}@media (min-width:480px){.a{display:block}}", ".a{color:#fff}"
        "body{background:#000}", "@keyframes k{from{opacity:0}}",
    ]),
    build_with_sheet(".a{display:none}", "<p class=a style='display:block'>heron</p>"),
    build_with_sheet(".a{font-size:14px}", "<div style='font-size:0'><p class=a>heron</p></div>"),
    "<!doctype html>" + build_with_sheet(".A{display:none}", "<p class=a>heron</p>"),
    "<style media=print>p{display:none}</style><p>heron</p>",
    "<template><style>p{display:none}</style></template><p>heron</p>",
]  # fmt: skip


def read_page(source, max_words=1000):
    return Page(source.encode(), max_words)


@pytest.mark.parametrize("source", HIDDEN)
def test_hidden(source):
    text = read_page(source + "<h2>walrus</h2>").text
    assert "heron" not in text
    assert "walrus" in text


@pytest.mark.parametrize("source", SHOWN)
def test_shown(source):
    assert "heron" in read_page(source).text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<nav>a</nav><article>b</article>c<hr>d<br>e<figure>f</figure>", "a b c d e f"),
        ("w<del>a</del><label>l</label><x-y>r</x-y><wbr><data>u</data><!-- -->s", "walrus"),
        ("wal<p hidden>x</p><br style='display:none'><i style='font-size:0'>x</i>rus", "walrus"),
        ("<p><b>a</b> <i>b</i> <!-- --><u>c</u> <br hidden>d<b> </b>e", "a b c d e"),
        ("wal<div style='display:inline'>rus</div>", "walrus"),
        ("a<span style='display:block'>b</span>c<font color=white>x</font>d", "a b c d"),
        ("<div style='display:flex'><span>a</span><span>b</span></div>", "a b"),
        ("wal<img width=1 src=x>rus<img src=x>ferry", "walrus ferry"),
    ],
)  # fmt: skip
def test_word_boundaries(source, expected):
    assert read_page(source).text.split() == expected.split()


def test_only_visible_images_give_alt_text():
    source = "<img alt=a><img alt=b hidden><img alt=c width=1><input value=d><input type=hidden "
    source += "value=e><img alt=f style='width:1px;height:1px'><img alt=g style='font-size:0'>"
    assert read_page(source).alt_texts == ["a", "d", "g"]


@pytest.mark.parametrize(
    "source",
    [
        "<a href='http&#58;//Walrus.test/'>x</a>",
        "<a href=' ht&#9;tps://wal&#10;rus.test'>x</a>",
        "<a href='https:\\\\bank.test@walrus.test\\a'>x</a>",
        "<a href='https://wal%72us.test/?a@b.test'>x</a>",
        "<a href=//walrus.test>x</a><a href='mailto:a@heron.test'>y</a>",
        "<base href='https://walrus.test/'><a href=a>x</a>",
        "<form action='https://walrus.test/'></form>",
        "<svg><a xlink:href='https://walrus.test/'><text>x</text></a></svg>",
        "<img src='https://walrus.test/'><p hidden><a href='https://heron.test'>x</a>",
        "<script>'https://heron.test'</script><a title='http://heron.test' href=//walrus.test>",
    ],
)
def test_links(source):
    assert read_page(source).links == [Link("walrus.test")]


def test_link_after_long_text_has_its_displayed_host():
    page = read_page("<p>some words here</p>" * 100 + "<a href=//walrus.test>www.bank.test</a>", 30)
    assert page.links == [Link("walrus.test", "www.bank.test")]


def test_walk_stops_at_the_word_limit():
    assert 30 <= len(read_page("<p>some words here</p>" * 100, 30).text.split()) < 60


@pytest.mark.parametrize("padding", ["<b>w</b>", "w ", "&zwnj;&nbsp;<i>&#847; </i>", "<p> </p>"])
def test_neither_letters_nor_blanks_count_as_words(padding):
    assert "walrus" in read_page(padding * 400 + "<p>walrus", 30).text


@pytest.mark.parametrize(
    "source",
    [
        "<bdo dir=rtl>sur\n<b>law</b></bdo>",
        "<p dir=rtl><span style='unicode-bidi:bidi-override'>sur law</span>",
        "<style>i{direction:rtl;unicode-bidi:isolate-override}</style><i>sur law</i>",
    ],
)
def test_bidi_override_becomes_control_characters(source):
    assert read_page(source).text.strip() == "\u202esur law\u202c"
    assert read_page(source.replace("rtl", "ltr")).text.split() == ["sur", "law"]


def test_styles_apply_to_formatting_tags_of_a_page_with_many():
    source = "<font size=3></font>" * 900 + "<font color=white>heron</font><a href=//a.test>walrus"
    page = read_page(source)
    assert (page.text.split(), page.links) == (["walrus"], [Link("a.test")])


def test_bracket_in_an_attribute_of_a_large_page_changes_nothing():
    page = read_page("<p title='<b>' hidden>heron</p>walrus" + " " * 50_000)
    assert (page.text.split(), page.traits) == (["walrus"], [])


def test_text_after_too_many_tags_is_still_read():
    assert read_page("<i></i>" * MAX_HTML_TAGS + "<p>walrus</p>").text.split() == ["walrus"]


PIECES = st.sampled_from([
    "<style>", "</style>", "<p class=a style='", "'>", "{", "}", ";", ":", ",", "(", ")", "[", "]",
    "@media ", "color:", "background:", "font:", "margin:", "opacity:", "height:", "rgb(", "hsl(",
    "1e999", "-", "0", "%", "em", "nan", "!important", ".a", " ", ">", "+", "*", "\\", "\0", "é",
    "var(--a)", "--a:", "<details>", "<svg>", "<a href=", "//", "<table>", "<font color=", "x",
])  # fmt: skip


@settings(derandomize=True, max_examples=300)
@given(st.lists(PIECES, max_size=30).map("".join))
def test_any_styles_can_be_read(source):
    for page in (source, f"<p style='{source}'>x", f"<style>{source}</style><p class=a>x"):
        assert read_page("<h1 style='all:revert'>walrus</h1>" + page).text.encode()
