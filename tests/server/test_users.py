"""Personal models, on top of the shared model."""

import os
import shutil

import pytest

from spamfilter.engine import FilterEngine
from tests.conftest import CORPORA, run_command
from tests.delivery.test_filter import HAM, SPAM
from tests.dovecot import find_free_port
from tests.model.stores.redis_server import redis_server
from tests.server.conftest import build_request
from tests.server.test_server import IS_SPAM

TELL_HAM = ("Message-class: ham", "Set: local")


@pytest.fixture(params=["directory", "redis"])
def user_models(request, users):
    if request.param == "directory":
        yield users
    else:
        with redis_server() as port:
            yield f"redis://127.0.0.1:{port}"


def test_a_first_correction_counts_at_once_and_for_that_user_alone(serve, model, user_models):
    before = FilterEngine(model).info()
    server = serve("--user-models", user_models, "--allow-tell", "--workers", 2)
    assert server.run_spamc("-u", "ann@example.org", "-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
    assert b"successfully" in server.run_spamc("-u", "Ann@Example.org", "-L", "ham", stdin=SPAM)
    for user, verdict in ("ann@example.org", b"ham"), ("bob", b"spam"):
        served = server.run_spamc("-u", user, stdin=SPAM)
        assert b"X-Spamfilter: " + verdict in served
        filtered = run_command("filter", "--user", user, "--user-models", user_models, stdin=SPAM)
        assert filtered.stdout == served
    assert server.run_spamc("-u", "ann@example.org", "-y", stdin=HAM) == b"SPAMFILTER_HAM"
    assert b"successfully" in server.run_spamc("-u", "ann@example.org", "-L", "forget", stdin=SPAM)
    assert server.run_spamc("-u", "ann@example.org", "-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
    assert FilterEngine(model).info() == before


def test_only_the_admin_can_let_a_client_train_the_shared_model(serve, model, users):
    tell, check = build_request("TELL", SPAM, *TELL_HAM), build_request("CHECK", SPAM, "User: bob")
    server = serve("--user-models", users, "--allow-tell")
    assert server.send_request(tell).startswith(b"SPAMD/1.0 %d name a user" % os.EX_NOPERM)
    assert server.send_request(check).startswith(IS_SPAM)
    assert b"DidSet" in serve("--user-models", users, "--allow-shared-tell").send_request(tell)
    assert not server.send_request(check).startswith(IS_SPAM)
    assert not list(users.iterdir())


def test_a_full_model_of_a_users_own_needs_no_shared_one(serve, trained_once, users):
    shutil.copy(trained_once, users / "ann.db")
    server = serve("--user-models", users)
    assert server.send_request(build_request("CHECK", SPAM, "User: ann")).startswith(IS_SPAM)


def test_a_user_name_never_leaves_the_directory(serve, model, users):
    (users / "link.db").symlink_to(model)
    before = set(users.parent.rglob("*.db")), model.read_bytes()
    server = serve("--user-models", users, "--allow-tell")
    for user in "../model", str(model.with_suffix("")), "..", "a/b", "a\0", "a" * 300, "link":
        for verb in "CHECK", "TELL":
            data = build_request(verb, SPAM, f"User: {user}", *TELL_HAM)
            assert server.send_request(data).startswith(b"SPAMD/1.0 67 ")
    assert (set(users.parent.rglob("*.db")), model.read_bytes()) == before


def test_a_personal_model_with_other_token_settings_gets_its_own_tokens(serve, model, users):
    run_command("train", "--textbook", "--model", users / "ann.db", CORPORA / "sample")
    served = serve("--user-models", users).run_spamc("-u", "ann", stdin=SPAM)
    filtered = run_command("filter", "--user", "ann", "--user-models", users, stdin=SPAM)
    assert served == filtered.stdout != run_command("filter", stdin=SPAM).stdout


def test_a_corrupt_personal_model_gives_the_shared_verdict(serve, model, users):
    (users / "ann.db").write_bytes(b"not a model" * 1000)
    server = serve("--user-models", users)
    assert server.run_spamc("-u", "ann", "-y", stdin=SPAM) == b"SPAMFILTER_SPAM"
    assert "shared model for ann" in server.log


def test_a_redis_model_with_local_personal_models_is_an_error(users):
    options = "--model", f"redis://127.0.0.1:{find_free_port()}", "--user-models", users
    assert b"disagree" in run_command("serve", "--listen", "127.0.0.1:0", *options, status=1).stderr
