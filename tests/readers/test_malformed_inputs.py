"""Single files, pipes, links, and input that is corrupt or past a limit."""

import gzip
import io
import json
import lzma
import os
import random
import threading

import pytest

from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.readers.archives import FREE_BYTES, MAX_RATIO
from tests.conftest import run_command
from tests.readers.support import (
    ENVELOPE,
    build_mbox,
    build_message,
    build_tar,
    build_zip,
    get_subjects,
    read,
    write_files,
)

TWO = build_mbox(build_message("a"), build_message("b"))
BOMB = build_mbox(build_message("bomb", body="x" * 50_000)) * (FREE_BYTES // 25_000)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.eml", TWO),
        ("ONE.EML", TWO),
        ("empty.eml", b""),
        ("note.txt", b"From here on, the ferry is late\n"),
        ("note.txt", b"12\nherons\n"),
        ("saved.msg", build_message("a")),
        ("Maildir/cur/1", TWO),
    ],
)
def test_a_named_file_that_is_one_message(tmp_path, name, content):
    write_files(tmp_path, {name: content, "Maildir/new/": b""})
    assert [item.raw for item in read(tmp_path / name)[0]] == [content]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.pst", b"!BDN\0\0", "not supported"),
        ("a.xlsx", build_zip({"sheet1.xml": b"<a/>"}), "as CSV"),
        ("a.mbox", b"Dear diary\n", "not an mbox"),
        ("a.msg", b"\xd0\xcf\x11\xe0" + bytes(2000), "corrupt"),
        ("a.zip", build_zip({"a": TWO})[:-30], "corrupt"),
    ],
    ids=["pst", "xlsx", "mbox", "msg", "zip"],
)
def test_a_rejection_names_its_cause(tmp_path, name, content, reason):
    items, (skip,) = read(write_files(tmp_path, {name: content}) / name)
    assert not items and skip.failed and reason in skip.reason


def test_a_missing_file_is_a_failure(tmp_path):
    assert read(tmp_path / "a.eml")[1] == [(f"{tmp_path}/a.eml", "No such file or directory", True)]


def test_unreadable_files_and_directories_are_failures(tmp_path):
    write_files(tmp_path, {"a.eml": build_message("a"), "b.eml": build_message("b"), "sub/": b""})
    for name in ("a.eml", "sub"):
        (tmp_path / name).chmod(0)
    done = run_command("tokens", "--format", "jsonl", tmp_path, status=1, unprivileged=True)
    (tmp_path / "sub").chmod(0o700)
    assert json.loads(done.stdout)["source"] == f"{tmp_path}/b.eml"
    assert done.stderr.decode().splitlines() == [
        f"spamfilter: {tmp_path}/{name}: Permission denied" for name in ("a.eml", "sub")
    ]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: build_zip({"box": data})])
def test_standard_input(monkeypatch, pack):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pack(TWO))))
    assert get_subjects(read("-")[0]) == ["a", "b"]


def test_a_named_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    long, written = build_message("a") + b"filler\n" * 1_000_000, []
    writer = threading.Thread(target=lambda: written.append(pipe.write_bytes(long)))
    writer.start()
    assert [item.raw for item in read(pipe)[0]] == [long[:SCORED_BYTES]]
    writer.join()
    assert written == [len(long)]


def test_devices_end():
    assert read("/dev/null") == ([], [])
    assert read("/dev/zero") == ([], [("/dev/zero", "not mail", False)])


def test_loops_pipes_and_dead_links_in_a_directory(tmp_path):
    box = (
        write_files(
            tmp_path, {"outside.eml": build_message("x"), "box/sub/a.eml": build_message("a")}
        )
        / "box"
    )
    os.mkfifo(box / "pipe")
    for name, target in {"up": "..", "again": "sub", "self": "self", "dead": "gone"}.items():
        (box / name).symlink_to(target)
    items, skipped = read(box)
    assert get_subjects(items) == ["a"]
    failed = {os.path.basename(skip.source): skip.failed for skip in skipped}
    assert failed == {"pipe": False, "up": False, "again": False, "self": True, "dead": True}


def test_directories_nested_too_deep(tmp_path):
    files = {"d/" * 120 + "b.eml": build_message("b"), "z.eml": build_message("a")}
    write_files(tmp_path, {"a.zip": build_zip(files)})
    for path in (tmp_path / "a.zip", write_files(tmp_path / "tree", files)):
        items, (skip,) = read(path)
        assert get_subjects(items) == ["a"] and skip.failed and "deep" in skip.reason


def test_a_huge_header_is_truncated_and_the_next_message_read(tmp_path):
    huge = ENVELOPE + b"X-Filler: " + b"x" * 10_000_000 + b"\n" + build_message("huge") + b"\n"
    items, _ = read(write_files(tmp_path, {"box": huge + TWO}) / "box")
    assert len(items[0].raw) == SCORED_BYTES and get_subjects(items[1:]) == ["a", "b"]


@pytest.mark.parametrize(
    "pack",
    [
        lambda: gzip.compress(BOMB),
        lambda: lzma.compress(BOMB, preset=0),
        lambda: build_zip({"box": BOMB}),
        lambda: build_tar({"box": BOMB}),
    ],
)
@pytest.mark.parametrize("outer", [None, build_zip, build_tar])
def test_a_bomb_is_rejected_and_its_neighbours_are_read(tmp_path, pack, outer):
    files = {"a.eml": build_message("a"), "bomb": pack(), "z.eml": build_message("z")}
    items, skipped = read(write_files(tmp_path, {"all": outer(files)} if outer else files))
    assert get_subjects(items) == ["a", "z"]
    assert skipped and all(skip.failed and "expands" in skip.reason for skip in skipped)


def test_layers_that_each_keep_the_ratio_do_not_multiply_it(tmp_path):
    inner = gzip.compress(
        build_mbox(build_message("a", body=random.Random(0).randbytes(300).hex() * 60))
    )
    outer = gzip.compress(inner * 1500)
    assert len(gzip.decompress(inner)) < MAX_RATIO * len(inner) and len(
        inner
    ) * 1500 < MAX_RATIO * len(outer)
    _, (skip,) = read(write_files(tmp_path, {"box.gz.gz": outer}))
    assert skip.failed and "expands" in skip.reason


def test_archives_nested_too_deep(tmp_path):
    data = TWO
    for _ in range(20):
        data = build_zip({"inner.zip": data})
    items, (skip,) = read(write_files(tmp_path, {"a.zip": data}))
    assert not items and skip.failed and "deep" in skip.reason


def test_a_truncated_download_yields_the_complete_messages_and_fails(tmp_path):
    rng = random.Random(0)
    originals = [build_message("a", body=rng.randbytes(500).hex() + "\n") for _ in range(900)]
    packed = gzip.compress(build_mbox(*originals))
    items, (skip,) = read(write_files(tmp_path, {"box.gz": packed[: len(packed) // 2]}))
    assert len(items) > 300 and [item.raw for item in items] == originals[: len(items)]
    assert skip.failed and "ends too early" in skip.reason
