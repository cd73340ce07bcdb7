#!/usr/bin/env python3
"""Run `spamfilter scan` with these arguments, for a crontab:

*/5 * * * * /path/to/scripts/scan_mailbox.py ~/Maildir --junk Junk

Cron starts this with the system's Python and almost no PATH. So it imports nothing from spamfilter,
uses no recent syntax, and runs the installed command.
"""

import os
import shutil
import sys


def find_program() -> str | None:
    checkout = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    directories = [
        os.path.dirname(sys.executable),
        *os.get_exec_path(),
        # Where pipx and uv link their commands, for one user and for all.
        os.environ.get("PIPX_BIN_DIR") or os.path.expanduser("~/.local/bin"),
        "/usr/local/bin",
        os.path.join(checkout, ".venv", "bin"),
    ]
    return shutil.which("spamfilter", path=os.pathsep.join(filter(None, directories)))


if __name__ == "__main__":
    program = find_program()
    if program is None:
        sys.exit("spamfilter is neither in PATH nor in ~/.local/bin: see the README to install it")
    os.execv(program, [program, "scan", *sys.argv[1:]])
