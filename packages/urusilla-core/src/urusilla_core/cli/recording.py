"""The `record` command: it becomes the program, with the hook in each of its Python processes."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from urusilla_core.base.errors import InputError
from urusilla_core.runtime import startup
from urusilla_core.runtime.launched import Job
from urusilla_core.runtime.log_file import LogFile
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.rollout import AppliedPolicy


def run_recorded(arguments: Namespace) -> int:
    """Returns only on Windows, or where the command runs inside another program."""
    log, policy, program = Path(arguments.log), arguments.policy, arguments.program
    if not program:
        raise InputError(f"Name the program after two dashes: record {log} -- python app.py")
    if arguments.share is not None and not policy:
        raise InputError("--share needs the --policy that it rolls out.")
    share = 1 if arguments.share is None else arguments.share
    if policy:
        AppliedPolicy(Policy.load(policy), share)
    try:
        LogFile(log)
    except InputError as error:
        raise InputError(f"{error}.") from None
    job = Job(
        log=str(log.absolute()),
        log_as_named=str(log),
        text=not arguments.no_text,
        policy=policy and str(Path(policy).absolute()),
        share=share,
        launcher=os.getpid(),
    )
    paths = [str(Path(startup.__file__).parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        startup.VARIABLE: job.as_variable(),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    try:
        if arguments.owns_the_process and sys.platform != "win32":
            # Python ignores these two, and the program would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            os.execvpe(program[0], program, environment)
        return subprocess.call(program, env=environment)
    except OSError as error:
        raise InputError(f"Cannot run {program[0]}: {error.strerror}.") from None
