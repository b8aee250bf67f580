"""The `tash` command. A command's module is imported only when it runs, so `--help` is quick."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .arguments import parser

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or else non-zero after one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows could not take every id otherwise
    options = parser().parse_args(argv)
    try:
        from ..base import progress
        from ..base.blas import give_faiss_numpys_kernel
        from .reporting import show

        give_faiss_numpys_kernel()
        module, name = options.handler.split(".")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        with warnings.catch_warnings(), progress.shown(sys.stderr.isatty() and not options.quiet):
            warnings.showwarning = lambda message, *where, **more: _say(f"warning: {message}")
            show(command(options), options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted; run the same command to resume" if options.command == "build" else "interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return _PIPE_CLOSED
    except Exception as error:
        if options.traceback:
            raise
        kind = "error: out of memory" if isinstance(error, MemoryError) else "error"
        _say(f"{kind}: {str(error) or repr(error)}")
        return 1
    return 0


def _say(message: str) -> None:
    print("tash:", *message.split(), file=sys.stderr)
