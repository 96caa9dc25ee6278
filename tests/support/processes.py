"""The command in a process of its own, for a test to signal or kill.

Each is forked from one server that has imported the frameworks, which takes seconds.
"""

import multiprocessing
import os
import sys

from urusilla_core.cli import console_script

_FORKED = multiprocessing.get_context("forkserver")
_FORKED.set_forkserver_preload(
    [
        "openai.resources.chat",
        "urusilla_autogen.adapter",
        "urusilla_camel.adapter",
        "urusilla_core.cli.commands",
        "urusilla_core.running.runner",
    ]
)


def _command(arguments, environment, stderr):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(stderr.fileno(), 2)
    sys.argv[1:] = arguments
    sys.exit(console_script())


class Command:
    """As much of `subprocess.Popen` as the tests need."""

    def __init__(self, *arguments):
        ours, theirs = _FORKED.Pipe(duplex=False)
        words = [str(each) for each in arguments]
        self._process = _FORKED.Process(target=_command, args=(words, dict(os.environ), theirs))
        with ours, theirs:
            self._process.start()
            self.stderr = os.fdopen(os.dup(ours.fileno()))

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=60):
        self._process.join(seconds)
        assert self.poll() is not None, "the command did not end"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self.stderr.close()
