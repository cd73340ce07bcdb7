import re
import string
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamfilter.tokens.disguises import remove_disguises
from spamfilter.tokens.words import extract_words
from tests.tokens.helpers import HTML, PLAIN, extract_tokens

CYRILLIC = str.maketrans("aceopxyisABCEHKMOPTX", "асеорхуіѕАВСЕНКМОРТХ")
GREEK = str.maketrans("aovABEHKMNOT", "αονΑΒΕΗΚΜΝΟΤ")
SMALL_CAPITALS = str.maketrans(string.ascii_lowercase, "ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ")
BOLD = {ord("a") + index: 0x1D41A + index for index in range(26)}
DISGUISES = {
    "cyrillic": (lambda text: text.translate(CYRILLIC), "script:mixed"),
    "greek": (lambda text: text.translate(GREEK), "script:mixed"),
    "small capitals": (lambda text: text.translate(SMALL_CAPITALS), "disguise:styled"),
    "bold": (lambda text: text.translate(BOLD), "disguise:styled"),
    "underline": (lambda text: re.sub("(.)", "\\1\u0332", text), "disguise:marks"),
    "acute": (lambda text: re.sub("([a-z])", "\\1\u0301", text), "disguise:marks"),
    "stacked": (lambda text: re.sub("([a-z])", "\\1\u0336\u0323\u0489", text), "disguise:marks"),
    "spaces": (" ".join, "disguise:spaced"),
    "thin spaces": (lambda text: re.sub(r"\B(?=\w)", "\u2009", text), "disguise:spaced"),
    "dots": (lambda text: re.sub(r"\B(?=\w)", ".", text), "disguise:spaced"),
    "override": (lambda text: f"\u202e{text[::-1]}\u202c", "disguise:reversed"),
    "spaced cyrillic": (lambda text: " ".join(text.translate(CYRILLIC)), "script:mixed"),
}
# Longer than the body prefix, with different words at each end.
LINES = [
    "Claim a copy of your FREE walrus ferry ticket, quickly! It costs $500 to access.",
    *(f"We offer {letter}ebra and {letter}ox, so go to it." for letter in string.ascii_lowercase),
    "Yesterday's pelican is an extra.",
] * 2


@pytest.mark.parametrize(("disguise", "token"), DISGUISES.values(), ids=DISGUISES)
def test_disguised_body_gives_the_plain_tokens_and_one_for_the_disguise(disguise, token):
    expected = extract_tokens(PLAIN + "\n".join(LINES).encode())
    tokens = extract_tokens(PLAIN + "\n".join(map(disguise, LINES)).encode())
    assert token in tokens - expected
    assert expected <= tokens
    assert all(re.match("disguise:|script:|written:[A-Z]$", extra) for extra in tokens - expected)


@pytest.mark.parametrize(("disguise", "token"), DISGUISES.values(), ids=DISGUISES)
def test_disguised_subject_is_read(disguise, token):
    tokens = extract_tokens(f"From: a@b.test\nSubject: {disguise('walrus ferry')}\n\n".encode())
    assert {"subject:walrus", "subject:ferry", token} <= tokens


@pytest.mark.parametrize(
    "text",
    [
        "Паром уходит в полдень, а сахар и роса — у причала.",
        "Установите Windows и откройте PDF-файл, SMSками не надо",
        "The Russian word is паром, and the Greek word is και.",
        "Το πλοίο φεύγει το μεσημέρι από τον Πειραιά.",
        "Chuyến phà khởi hành lúc mười hai giờ",
        unicodedata.normalize("NFD", "Chuyến phà khởi hành, café, Größe, й"),
        "नौका दोपहर में निकलती है। படகு மதியம் புறப்படும் เรือข้ามฟาก",
        "Ẹ ṣé, ọ̀rẹ́ mi",
        "Çıkış saati, Łódź, smørrebrød",
        "A gap of 5 μm, or Δt; plan A, B, C, D; the U.S.A. e.g. 1 2 3 4 5",
        "שלום עולם مَرْحَبًا 1️⃣ 🅿️",
    ],
)
def test_real_words_are_unchanged(text):
    result, tokens = remove_disguises(text)
    assert (extract_words(result), tokens) == (extract_words(text), [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your wаlrus on the fеrrу: паром, сахар", "Your walrus on the ferry: паром, сахар"),
        ("Бoльшая cкидкa на пaрoм", "Большая скидка на паром"),
        ("Verify at PаyPаl or pаy", "Verify at PayPal or pay"),
        ("Get your w a l r u s, or F-R-E-E tea", "Get your walrus, or FREE tea"),
        ("С К И Д К А   д н я", "СКИДКА   дня"),
        ("w\u0332alrus café नौका", "walrus café नौका"),
        ("ꜰʀᴇᴇ ᴡᴀʟʀᴜs", "Free walrus"),
        ("ꜰʀᴇᴇ Wᴀʟʀᴜs", "free Walrus"),
        ("🆆🅰🅻🆁🆄🆂 ⓕⓔⓡⓡⓨ", "WALRUS ferry"),
        ("a \u202eyrref \u202dwalrus\u202c eht\u202c b", "a the walrus ferry b"),
        ("\u202esurlaw\nferry", "walrus\nferry"),
        ("\u202eשלום\u202c", "שלום"),
    ],
)  # fmt: skip
def test_only_the_disguised_words_change(text, expected):
    assert remove_disguises(text)[0] == expected


@pytest.mark.parametrize(
    "markup",
    [
        '<bdo dir="rtl">yrref surlaw</bdo>',
        '<span style="unicode-bidi:bidi-override;direction:rtl">yrref <b>surlaw</b></span>',
        "w a l r u s &nbsp; f e r r y",
    ],
)
def test_disguise_in_html_is_read(markup):
    assert {"walrus", "ferry"} <= extract_tokens(HTML + markup.encode())


def test_spaced_capitals_remain_style_tokens():
    assert {"wxaylz", "written:W", "written:L"} <= extract_tokens(PLAIN + b"W x A y L z")


def test_disguised_display_name_is_read():
    assert "from:paypal" in extract_tokens("From: PаyPаl <a@b.test>\nSubject: a\n\nb".encode())


def test_turkish_capital_i_is_folded():
    assert extract_words("İNDİRİM I\u0307NDI\u0307RI\u0307M indirim") == ["indirim"] * 3


@given(st.text("aw .-\n\u202a\u202c\u202d\u202e\u0301\u0332\u200bаоᴀп发\u2009", max_size=30))
def test_subject_stays_on_the_first_line(text):
    subject = text.replace("\n", "")
    result, _ = remove_disguises(f"{subject}\n{text}")
    assert result.count("\n") == text.count("\n") + 1


def test_undisguised_text_does_not_import_the_confusables_library():
    program = (
        "import sys; from spamfilter.tokens.disguises import remove_disguises;"
        "remove_disguises('It’s a паром, café'); assert 'disarm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
