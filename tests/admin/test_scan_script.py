"""scripts/scan_mailbox.py, as cron runs it."""

import shutil
import subprocess

import pytest

from tests.admin.conftest import SPAM, add_messages
from tests.conftest import PROGRAM, ROOT


@pytest.fixture
def script(tmp_path):
    """A copy outside the checkout, so that it cannot find the checkout's virtual environment."""
    if not shutil.which("python3", path="/usr/bin:/bin"):
        pytest.skip("cron's PATH has no python3")
    return shutil.copy(ROOT / "scripts/scan_mailbox.py", tmp_path / "bin")


def test_script_finds_a_pipx_install_with_only_home_set(script, model, maildir, empty_home):
    (empty_home / ".local/bin").mkdir(parents=True)
    (empty_home / ".local/bin/spamfilter").symlink_to(PROGRAM)
    add_messages(maildir, SPAM[30:31], read=False)
    command = [script, maildir, "--junk", "Junk", "--model", model]
    process = subprocess.run(command, env={"HOME": str(empty_home)}, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    assert len(list(maildir.glob(".Junk/new/*"))) == 1


def test_script_finds_the_checkouts_install_with_an_empty_environment(script, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/spamfilter").symlink_to(PROGRAM)
    process = subprocess.run([script, "--help"], env={}, capture_output=True)
    assert process.returncode == 0 and process.stdout.startswith(b"Usage: spamfilter scan")
