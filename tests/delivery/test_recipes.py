"""The files in recipes/, changed only in their installation paths, under the real programs."""

import shutil
import subprocess

import pytest

from spamfilter.mail.tagging import untag
from tests.conftest import PROGRAM, ROOT, require_program
from tests.delivery.test_filter import HAM, SPAM

RECIPES = ROOT / "recipes"
INSTALLED = "/usr/local/bin/spamfilter"
FORGED_SPAM = b"X-Spam-Flag: NO\n" + SPAM
FORGED_HAM = b"X-Spam-Flag: YES\n" + HAM + b"X-Spam-Flag: YES\n"


def install_model(model, home):
    """Delivery agents clear the environment, so the model has to be in its default location."""
    path = home / ".local/share/spamfilter/model.db"
    path.parent.mkdir(parents=True)
    return shutil.copy(model, path)


@pytest.fixture(params=["procmail", "maildrop"])
def deliver_message(request, empty_home):
    agent = require_program(request.param)
    recipe = RECIPES / {"procmail": "procmailrc", "maildrop": "mailfilter"}[request.param]
    for name in "cur", "new", "tmp":
        (empty_home / "Maildir" / name).mkdir(parents=True)

    def deliver_message(raw, program=PROGRAM):
        """Return the folder that the message is delivered to, and its bytes there."""
        # Both agents take HOME from the password file.
        script = empty_home / "recipe"
        script.write_text(f'HOME="{empty_home}"\n' + recipe.read_text().replace(INSTALLED, program))
        script.chmod(0o600)
        options = ["-m"] if request.param == "procmail" else []
        subprocess.run([agent, *options, script], input=raw, check=True, env={}, cwd=empty_home)
        (file,) = (empty_home / "Maildir").glob("**/new/*")
        return file.parent.parent.name, file.read_bytes()

    return deliver_message


@pytest.mark.parametrize(
    ("raw", "folder"), [(FORGED_HAM, "Maildir"), (FORGED_SPAM, ".Junk")], ids=["ham", "spam"]
)
def test_an_agent_tags_and_files(deliver_message, model, empty_home, raw, folder):
    install_model(model, empty_home)
    delivered_folder, stored = deliver_message(raw)
    assert delivered_folder == folder
    assert stored.startswith(b"X-Spam-")
    # procmail ends a filtered message with a blank line.
    assert untag(stored) in (raw, raw + b"\n")


@pytest.mark.parametrize("program", [PROGRAM, "/nonexistent"], ids=["no model", "no program"])
def test_an_agent_delivers_when_filtering_fails(deliver_message, program):
    assert deliver_message(SPAM, program) in [("Maildir", SPAM), ("Maildir", SPAM + b"\n")]


def test_systemd_accepts_the_units(tmp_path):
    unit = tmp_path / "spamfilter.service"
    unit.write_text((RECIPES / unit.name).read_text().replace(INSTALLED, PROGRAM))
    shutil.copy(RECIPES / "spamfilter.socket", tmp_path)
    result = subprocess.run(
        [require_program("systemd-analyze"), "verify", *tmp_path.iterdir()], capture_output=True
    )
    assert result.returncode == 0 and b"spamfilter." not in result.stderr, result.stderr
