# Sourced by the other scripts. `install EXTRAS` puts this checkout in .venv, and that on PATH.
cd "$(dirname "$0")/.."

install() {
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 15))'; then
        echo "spamfilter needs Python 3.15 or later; name one with PYTHON=/path/to/python" >&2
        exit 1
    fi
    [ -x .venv/bin/pip ] || "$python" -m venv .venv
    echo "Installing into .venv ..." >&2
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$1"
    PATH=$PWD/.venv/bin:$PATH
}
