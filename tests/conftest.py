import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
from hypothesis import settings

# Its threads would make every fork in a test unsafe.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent
CORPORA = ROOT / "corpora"
SHARED = ROOT.parent / "shared"
PROGRAM = str(Path(sys.executable).with_name("spamfilter"))


def _warn_if_threads_are_running():
    if threading.active_count() > 1:
        warnings.warn(f"fork beside the threads {threading.enumerate()}", stacklevel=2)


# Replaces Python's own warning, which also counts the thread that every xdist worker has.
os.register_at_fork(before=_warn_if_threads_are_running)


def require_program(program):
    """Return the path of an installed program. Without it the test skips, or in CI fails."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def run_command(*args, stdin=b"", status=0, unprivileged=False, **options):
    """Run the installed command, check its exit status, and return the finished process."""
    command = [PROGRAM, *map(str, args)]
    if unprivileged and os.geteuid() == 0:
        command[:0] = [require_program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    process = subprocess.run(command, input=stdin, capture_output=True, **options)
    assert b"Traceback" not in process.stderr, process.stderr.decode()
    assert process.returncode == status, process.stderr.decode()
    return process


@pytest.fixture(autouse=True)
def empty_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's own model, config or scan state."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in list(os.environ):
        if name.startswith(("XDG_", "SPAMFILTER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPAMFILTER_SYSTEM_CONFIG", "")
    return home


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the directory of shared test material is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    path = directory / "model.db"
    run_command(
        "train",
        "--model",
        path,
        CORPORA / "sample",
        env={"HOME": str(directory), "SPAMFILTER_CONFIG": os.devnull},
    )
    return path


@pytest.fixture
def model(trained_once, tmp_path, monkeypatch):
    """A private model trained on corpora/sample, which SPAMFILTER_MODEL names."""
    path = Path(shutil.copy(trained_once, tmp_path / "model.db"))
    monkeypatch.setenv("SPAMFILTER_MODEL", str(path))
    return path
