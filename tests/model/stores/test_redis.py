"""What is particular to Redis. test_contract.py covers what it shares with SQLite."""

import signal
import socket
import subprocess
import sys
import time

import pytest
import redis

from spamfilter.engine import FilterEngine
from spamfilter.errors import ModelError
from spamfilter.model.records import Record
from spamfilter.model.stores import redis as store
from spamfilter.model.stores.redis_keys import STATE_FIELD, VERSION_FIELD, create_keys
from tests.conftest import CORPORA, require_program, run_command
from tests.delivery.test_filter import HAM, SPAM, assert_passed_on
from tests.dovecot import find_free_port
from tests.model.stores.redis_server import redis_server

KEYS = create_keys("")
SECRET = "hunter2"
STALLING_TRAINER = """
import sys
from spamfilter.model.stores import redis
from spamfilter.model.records import Record
redis.LEASE_SECONDS = 0.3
with redis.RedisStore(sys.argv[1]).update() as update:
    update.remove([record.identity for record in update.iter_records()])
    update.append([Record(b"one", 0, b"left behind"), Record(b"two", 0, b"left behind")])
    update.clear_counts()
    update.save(update.get_state())
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def url():
    with redis_server() as port:
        yield f"redis://127.0.0.1:{port}/1"


@pytest.fixture
def client(url):
    with redis.Redis.from_url(url) as client:
        yield client


def train_model(url, *examples):
    with FilterEngine(url) as spam_filter:
        spam_filter.learn_many(examples)
        return spam_filter.info()


def test_classifying_takes_one_round_trip_per_message(url, client):
    train_model(url, (HAM, "ham"), (SPAM, "spam"))
    with FilterEngine(url) as spam_filter:
        spam_filter.classify(HAM)
        before = client.info()["total_writes_processed"]
        for _ in range(10):
            spam_filter.classify(SPAM)
        assert client.info()["total_writes_processed"] - before <= 10 + 2  # INFO, and a full load.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_trainer_that_dies_or_stalls_changes_nothing_and_blocks_no_one(url, client, number):
    train_model(url, (HAM, "ham"))
    before = client.hgetall(KEYS.model)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", STALLING_TRAINER, url], **pipes) as trainer:
        assert trainer.stdout.readline()
        trainer.send_signal(number)
        try:
            assert client.hgetall(KEYS.model) == before
            train_model(url, (SPAM, "spam"))
        finally:
            trainer.send_signal(signal.SIGCONT)
        errors = trainer.communicate()[1]
    assert number == signal.SIGKILL or b"run it again" in errors
    info = train_model(url)
    assert (info.ham, info.spam, client.hlen(KEYS.messages)) == (1, 1, 2)
    assert [text == b"left behind" for text in client.hvals(KEYS.tokens)] == [False, False]


def test_a_long_training_keeps_its_lock(url, client, monkeypatch):
    monkeypatch.setattr(store, "LEASE_SECONDS", 1)
    with store.RedisStore(url).update():
        time.sleep(1.3)
        assert client.exists(KEYS.lock)
    assert not client.exists(KEYS.lock)


def test_a_full_redis_keeps_the_model_and_frees_its_memory(url, client):
    train_model(url, (HAM, "ham"))
    client.config_set("maxmemory", client.info()["used_memory"] + 2_000_000)
    with (
        pytest.raises(ModelError, match="maxmemory") as caught,
        store.RedisStore(url).update() as update,
    ):
        for number in range(1000):
            update.append([Record(b"%d" % number, 0, b"walrus " * 2000)])
    assert "walrus" not in str(caught.value)
    info = train_model(url, (SPAM, "spam"))
    assert (info.ham, info.spam, client.hlen(KEYS.tokens)) == (1, 1, 2)


@pytest.mark.parametrize(
    "key", [KEYS.model, KEYS.messages, KEYS.tokens, KEYS.serials, KEYS.entries]
)
def test_an_evicted_key_stops_training_and_export_until_a_backup_is_restored(url, client, key):
    train_model(url, (HAM, "ham"), (SPAM, "spam"))
    backup = run_command("model", "export", "--model", url).stdout
    client.delete(key)
    with pytest.raises(ModelError, match="eviction"):
        train_model(url, ("a new text", "ham"))
    assert b"eviction" in run_command("model", "export", "--model", url, status=1).stderr
    assert b"eviction" in run_command("doctor", "--model", url, status=1).stdout
    run_command("model", "import", "--replace", "--model", url, stdin=backup)
    assert train_model(url, ("a new text", "ham")).ham == 2
    assert client.hlen(KEYS.tokens) == 3


def test_doctor_flags_a_policy_that_evicts(url, client):
    run_command("train", "--model", url, CORPORA / "sample")
    assert b"evict" not in run_command("doctor", "--model", url).stdout
    client.config_set("maxmemory-policy", "allkeys-lru")
    assert b"allkeys-lru" in run_command("doctor", "--model", url, status=1).stdout


def test_durability_check_reports_no_persistence_and_replica_role(url, client):
    assert store.RedisStore(url).check_durability() == ""
    client.config_set("appendonly", "no")
    client.replicaof("127.0.0.1", find_free_port())
    report = store.RedisStore(url).check_durability()
    assert "appendonly" in report and "replica" in report


def test_forgetting_leaves_no_words(url, client):
    train_model(url, (HAM, "ham"))
    with FilterEngine(url) as spam_filter:
        assert spam_filter.forget(HAM) == 1
    assert not client.exists(KEYS.tokens, KEYS.messages)
    assert set(client.hkeys(KEYS.model)) == {VERSION_FIELD, STATE_FIELD}


def test_foreign_corrupt_and_newer_models_are_left_alone(url, client):
    for cause, corrupt_key in [
        ("another program", lambda: client.set(KEYS.model, "text")),
        ("corrupt", lambda: client.hset(KEYS.model, STATE_FIELD, "{")),
        ("newer", lambda: client.hset(KEYS.model, VERSION_FIELD, 99)),
    ]:
        client.delete(KEYS.model)
        corrupt_key()
        before = client.dump(KEYS.model)
        with pytest.raises(ModelError, match=cause), store.RedisStore(url).update():
            pass
        assert client.dump(KEYS.model) == before


def test_mail_is_delivered_when_redis_is_down_or_silent():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"redis://:{SECRET}@127.0.0.1:{silent.getsockname()[1]}"
        assert_passed_on(SPAM, "refused", "--model", url)
        silent.listen()
        with FilterEngine(f"{url}?socket_timeout=0.1") as spam_filter:
            for cause in "Timeout", "just timed out":
                with pytest.raises(ModelError, match=cause):
                    spam_filter.classify(SPAM)


def test_a_reader_outlives_a_restart_of_redis():
    port = find_free_port()
    with FilterEngine(f"redis://127.0.0.1:{port}") as spam_filter:
        for _ in range(2):
            with redis_server(port=port):
                spam_filter.learn(HAM, "ham")
                assert spam_filter.info().ham == 1


@pytest.mark.parametrize(
    "form",
    [
        "redis://:{0}/x@127.0.0.1:{1}",
        "redis://:{0}#x@127.0.0.1:{1}",
        "redis://:x?{0}@127.0.0.1:{1}",
        "redis://:[{0}@127.0.0.1:{1}",
        "redis://:{0}@127.0.0.1:{1}/spam",
        "redis://:{0}@127.0.0.1:{1}?colour=red",
    ],
)
def test_a_malformed_url_is_rejected_without_being_shown(form):
    with pytest.raises(ModelError, match="malformed") as caught:
        FilterEngine(form.format(SECRET, find_free_port()))
    assert SECRET not in str(caught.value)


def test_tls_and_a_password(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [require_program("openssl"), *request.split(), *files], check=True, capture_output=True
    )
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with redis_server(*tls, "--requirepass", f"{SECRET}/", tls=True) as port:
        url = f"rediss://:{SECRET}%2F@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        assert train_model(url, (HAM, "ham")).ham == 1
        process = run_command("model", "info", "--model", url)
        assert (
            b"rediss://" in process.stdout
            and SECRET.encode() not in process.stdout + process.stderr
        )
        for wrong, cause in [
            (url.replace("%2F", "x"), "password"),
            (url.replace(f":{SECRET}%2F@", ""), "password"),
            (url.partition("?")[0], "certificate verify failed"),
            (url.replace("127.0.0.1", "localhost"), "mismatch"),
            (f"{url}.absent", "No such file"),
        ]:
            with pytest.raises(ModelError, match=cause) as caught:
                train_model(wrong)
            assert SECRET not in str(caught.value)
