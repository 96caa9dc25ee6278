"""The `urusilla-lab` command."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from urusilla_core.base.errors import RunStopped, UrusillaError
from urusilla_core.cli.parser import build_parser


def console_script() -> int:
    """`main`, in a process of our own, which we may tune."""
    # Frameworks and plans are millions of long-lived objects: scanning them over and over, and
    # once more at exit, cost a second or two a run.
    gc.set_threshold(500_000, 10, 100)
    atexit.register(gc.freeze)
    # httpx, which CAMEL imports, would load its own command line, and goes on without it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    return main(owns_the_process=True)


def main(argv: Sequence[str] | None = None, *, owns_the_process: bool = False) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # All after `record`'s two dashes is the program's own.
    end = words.index("--") if words[:1] == ["record"] and "--" in words else len(words)
    arguments = build_parser().parse_args(words[:end])
    arguments.program, arguments.owns_the_process = words[end + 1 :], owns_the_process
    from urusilla_core.cli import commands

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stops = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        stops.append(signal.SIGHUP)
    if arguments.command == "record":  # whose program must get each signal as it would have
        stops = []
    handlers = [signal.signal(stop, signal.default_int_handler) for stop in stops]
    try:
        status: int | None = getattr(commands, f"{arguments.command}_command")(arguments)
        sys.stdout.flush()
        return status or 0
    except UrusillaError as error:
        return _fail(error)
    except KeyboardInterrupt:
        return _fail(RunStopped("Interrupted.")) if arguments.command == "run" else 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(UrusillaError(f"{error.filename or 'System error'}: {error.strerror}."))
    finally:
        for stop, handler in zip(stops, handlers, strict=True):
            signal.signal(stop, handler)
    return 0


def _fail(error: UrusillaError) -> int:
    from urusilla_core.reporting.text import visible

    if isinstance(error, RunStopped):
        message = f"stopped: {error}\nFinished calls are kept. The `run` command goes on from here."
    else:
        message = f"error: {error}"
    with contextlib.suppress(OSError):
        print(visible(message), file=sys.stderr)
    return error.exit_status
