"""The allow and block lists, and their commands."""

import pytest

from spamfilter.config import load_config
from spamfilter.errors import InputError
from spamfilter.policy.lists import validate_pattern
from tests.conftest import run_command
from tests.policy.helpers import LIST, SHOP, build_mail, classify, train

ALLOWED, BLOCKED = ("ham", "allow-list"), ("spam", "block-list")


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("Ann@Example.net", "ann@example.net", "joann@example.net"),
        ("example.net", "a@example.net", "a@mail.example.net"),
        ("*@example.net", "a@example.net", "a@notexample.net"),
        ("*.example.net", "a@x.mail.example.net", "a@notexample.net"),
        (".example.net", "a@example.net", "a@example.net.test"),
        ("news-*@example.net", "news-7@example.net", "news@example.net"),
        ("news@*.example.net", "news@mail.example.net", "a@mail.example.net"),
        ("bücher.example", "a@xn--bcher-kva.example", "a@bucher.example"),
        ("xn--bcher-kva.example", "a@bücher.example", "a@bucher.example"),
    ],
)
def test_patterns(open_engine, pattern, matching, other):
    validate_pattern(pattern)
    engine = open_engine(block=(pattern,))
    assert classify(engine, matching) == BLOCKED
    assert classify(engine, other) != BLOCKED


@pytest.mark.parametrize(
    "pattern",
    ["", "*", "ann", "ann.lee@", "a@b@c.test", "a..test", "https://a.test/",
     "a b.test", "a.test,b.test"],
)  # fmt: skip
def test_a_pattern_that_cannot_match_is_rejected(pattern):
    with pytest.raises(InputError, match="invalid pattern"):
        validate_pattern(pattern)


@pytest.mark.parametrize("pattern", ["<plots.lists.example>", "plots.lists.example"])
def test_list_identifiers(open_engine, pattern):
    engine, post = open_engine(allow=(pattern,)), {"relay": "lists.example", "fields": LIST}
    assert classify(open_engine(block=(pattern,)), **post) == BLOCKED
    assert classify(engine, SHOP, "spam", **post) == ALLOWED
    train(engine, "ham", 1, "ann@example.net", **post)
    assert classify(engine, SHOP, "spam", **post) == ALLOWED
    assert classify(engine, SHOP, "spam", fields=LIST)[0] == "spam"


def test_a_forged_list_id_does_not_meet_an_allowed_domain(open_engine):
    engine = open_engine(allow=("bank.example", "*.bank.example"))
    for list_id in ("bank.example", "news.bank.example"):
        assert classify(engine, SHOP, "spam", fields=f"List-Id: <{list_id}>\n")[0] == "spam"


def test_an_allowed_sender_must_authenticate_if_it_usually_does(open_engine):
    engine, forged = open_engine(allow=("pinebooks.example",)), {"relay": "vps.example"}
    assert classify(engine, result=None, **forged) == ALLOWED
    train(engine, "ham", 3)
    assert classify(engine, SHOP, "spam") == ALLOWED
    claim = "Authentication-Results: mx.example.org; dmarc=pass\n"
    for sender in (SHOP, "security@pinebooks.example"):
        for options in ({"result": "none"}, {"result": None}, {"result": None, "below": claim}):
            assert classify(engine, sender, **forged, **options) != ALLOWED


def test_a_failure_from_opendmarc_defeats_the_allow_list(open_engine):
    below = (
        "Authentication-Results: OpenDMARC; dmarc=fail\n"
        "Authentication-Results: mx.example.org; dkim=none\n"
    )
    engine = open_engine(allow=("pinebooks.example",))
    assert classify(engine, SHOP, "spam", result=None, below=below)[0] == "spam"


def test_commands_edit_the_config_file(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_text('# Mine\nblock = ["a..b", "@example.net"]\n\n[cutoffs]\nham = 0.4\n')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(path))
    run_command("allow", "*@example.net", "bücher.example")
    run_command("allow", "xn--bcher-kva.example")
    before = path.read_text()
    assert b"invalid pattern" in run_command("allow", "x.test", "a@b@c.test", status=1).stderr
    assert b"is not under" in run_command("block", "--remove", "x.test", status=1).stderr
    assert path.read_text() == before and before.startswith("# Mine\n")
    assert run_command("allow").stdout.decode().split() == ["*@example.net", "bücher.example"]
    run_command("block", "--remove", "a..b")
    assert run_command("block").stdout == b""


def test_a_command_creates_the_config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(tmp_path / "config.toml"))
    run_command("block", "example.net")
    assert (tmp_path / "config.toml").read_text() == 'block = ["example.net"]\n'


def test_a_users_own_list_outranks_the_config_file(open_engine, tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_text('model = "model.db"\nuser_models = "users"\n')
    monkeypatch.setenv("SPAMFILTER_CONFIG", str(path))
    run_command("allow", "--user", "ann", "pinebooks.example")
    assert run_command("allow", "--user", "ann").stdout == b"pinebooks.example\n"
    server = open_engine(user_models=str(tmp_path / "users"), block=("orders@pinebooks.example",))
    assert server.for_user("ann").classify(build_mail()).reason_code == "allow-list"
    assert classify(server.for_user("bob")) == BLOCKED


def test_patterns_are_utf_8_in_an_ascii_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    run_command("block", "bücher.example")
    assert b"invalid pattern" in run_command("block", "b\udcfccher.example", status=1).stderr
    assert load_config().block == ("bücher.example",)
