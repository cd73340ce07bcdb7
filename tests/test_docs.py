"""The manual says what the program does."""

import doctest
import mailbox
import re
import shutil
import subprocess

import click
import pytest

from spamfilter.cli import COMMANDS, spamfilter
from spamfilter.config import SETTING_TYPES, load_config
from tests.admin.conftest import read_sample
from tests.conftest import CORPORA, PROGRAM, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(CORPORA.rglob("README.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_every_command_and_setting_is_documented():
    commands, settings = (
        (ROOT / "docs" / n).read_text() for n in ("commands.md", "configuration.md")
    )
    assert [name for name in COMMANDS if f"`{name}`" not in commands] == []
    assert [name for name in SETTING_TYPES if not re.search(rf"[`[]{name}\b", settings)] == []


@for_each_page
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@for_each_page
def test_every_command_shown_has_the_options_shown(page):
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(r"^ *(?:\$ )?spamfilter ([a-z][^|<>\n]*)", text, re.MULTILINE):
        command, words = spamfilter, line.partition(" #")[0].split()
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known


def test_every_config_shown_loads(tmp_path):
    shown = [
        text
        for page in PAGES
        if page.name != "tables.md"
        for text in find_code_blocks(page, "toml")
    ]
    for text in shown:
        (tmp_path / "config.toml").write_text(text)
        config = load_config(str(tmp_path / "config.toml"))
        assert config.model or config.mailboxes
    assert shown


def test_the_python_page(monkeypatch):
    monkeypatch.chdir(ROOT)
    results = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False)
    assert results.attempted
    assert not results.failed


def test_the_readme_on_a_newcomers_mail(empty_home):
    maildir = shutil.copytree(CORPORA / "inbox", empty_home / "Maildir")
    for folder, label, mbox in ((".Archive", "ham", "archive"), (".Junk", "spam", "junk")):
        box = mailbox.Maildir(maildir / folder)
        for raw in read_sample(label):
            box.add(raw)
        shutil.copy(next(CORPORA.glob(f"sample/{label}/*.mbox")), empty_home / f"{mbox}.mbox")
    shutil.copy(CORPORA / "new/spam-parcel.eml", empty_home / "message.eml")
    (empty_home / ".local/bin").mkdir(parents=True)
    (empty_home / ".local/bin/spamfilter").symlink_to(PROGRAM)
    readme = ROOT / "README.md"
    # No test may change the developer's own crontab.
    script = "spamfilter setup --yes --no-schedule\n"
    script += "".join(
        text for text in find_code_blocks(readme, "sh") if text.startswith("spamfilter ")
    )
    cron_job = find_code_blocks(readme, "crontab")[0].splitlines()[0].split(None, 5)[5]
    environment = {"HOME": str(empty_home), "PATH": f"{empty_home}/.local/bin:/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", script], cwd=empty_home, env=environment, check=True)
    process = subprocess.run(
        ["sh", "-c", cron_job], env={"HOME": str(empty_home)}, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    inbox = list(maildir.glob("new/[!.]*"))
    assert inbox
    assert all(b"X-Spamfilter: " in path.read_bytes() for path in inbox)
