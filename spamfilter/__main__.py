"""The program's entry point: process-wide settings, then the command line."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from spamfilter.support.isolation import close_idle_workers, enable_isolation, start_worker
lazy from spamfilter.cli import run_cli
lazy from spamfilter.extraction import warm_up

# Start-up is most of what these cost for one message, so a second core loads the parser meanwhile.
PARSING_COMMANDS = ("classify", "explain", "filter", "tokens", "train")


def main() -> None:
    # Little here makes cycles, and collecting at exit would add a tenth to a one-message command.
    gc.set_threshold(100_000, 20, 100)
    atexit.register(gc.freeze)
    # Its threads would only take memory and time to start, and mail servers cap both.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    enable_isolation()
    if not sys.argv[1:] or sys.argv[1] not in PARSING_COMMANDS:
        run_cli()
        return
    if (os.process_cpu_count() or 1) > 1:
        start_worker(lambda: warm_up())  # The lambda defers the import to the worker.
    try:
        run_cli()
    except SystemExit as request:
        if not request.code:
            _exit_without_teardown()
        raise


def _exit_without_teardown() -> None:
    """These commands have closed their files. Freeing every module would add a tenth."""
    with suppress(OSError, AttributeError):  # The interpreter's own exit then reports the error.
        sys.stdout.flush()
        sys.stderr.flush()
        close_idle_workers()
        os._exit(0)


if __name__ == "__main__":
    main()
