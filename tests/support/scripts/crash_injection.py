"""Inject faults at every file write of one training. test_breaks.py runs this as a script.

Before each write, the process forks once per fault and phase. The child moves to a copy of the run
directory, starts the write and suffers the fault, while the parent's training continues. One
training thus yields the state that every fault leaves behind.
"""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import tellapart
from tellapart.training import checkpoint
from tellapart.utils import files
from tellapart.utils.files import open_atomic

OPTIONS = {"preset": "fast", "size": 32, "epochs": 2, "folds": 0, "keep": "best", "progress": False}
RUN_DIRECTORY = Path("run")  # Relative, so that chdir redirects a child's writes.
EXIT_STATUS_BY_FAULT = {"SIGKILL": -9, "SIGINT": 130, "ENOSPC": 2}
PHASES = ("mid-write", "before-rename")


def raise_fault(fault):
    if fault == "ENOSPC":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    signal.raise_signal(getattr(signal, fault))


class FailingFile:
    """A file that fails after half of its first write."""

    def __init__(self, file, fault):
        self.file = file
        self.fault = fault

    def write(self, content):
        self.file.write(content[: len(content) // 2])
        self.file.flush()
        raise_fault(self.fault)


class FaultInjector:
    """A replacement for `files.atomic` that records each write and the outcome of its faults."""

    def __init__(self, root):
        self.root = root
        self.atomic = open_atomic
        self.writes = []
        self.is_child = False

    def fork_children(self, name):
        """Return (fault, phase) in each child, and (None, None) in the parent."""
        write_directory = self.root / f"write-{len(self.writes)}"
        before = write_directory / "before"
        # Hard links suffice, because a committed file is replaced and never modified.
        shutil.copytree(RUN_DIRECTORY, before, copy_function=os.link)
        cases = []
        for fault, phase in itertools.product(EXIT_STATUS_BY_FAULT, PHASES):
            after = write_directory / f"{fault}-{phase}" / RUN_DIRECTORY
            shutil.copytree(before, after, copy_function=os.link)
            child_pid = os.fork()
            if child_pid == 0:
                self.is_child = True
                os.chdir(after.parent)
                return fault, phase
            status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
            cases.append({"fault": fault, "phase": phase, "status": status, "after": str(after)})
        self.writes.append({"name": name, "before": str(before), "cases": cases})
        return None, None

    @contextmanager
    def __call__(self, path):
        fault = None
        phase = None
        if path.parent == RUN_DIRECTORY and not self.is_child:
            fault, phase = self.fork_children(path.name)
        if phase == "before-rename":
            os.replace = lambda *paths: raise_fault(fault)
        with self.atomic(path) as file:
            yield FailingFile(file, fault) if phase == "mid-write" else file


def train(photos, run_directory):
    return tellapart.train(photos, run_directory, resume=True, device="cpu", **OPTIONS)


def main(photos, root):
    checkpoint.CHECKPOINT_INTERVAL_SECONDS = 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    os.chdir(root)
    injector = FaultInjector(root)
    try:
        with mock.patch.object(files, "open_atomic", injector):
            train(photos, RUN_DIRECTORY)
    except (KeyboardInterrupt, OSError) as error:
        if not injector.is_child:
            raise
        os._exit(130 if isinstance(error, KeyboardInterrupt) else 2)
    finally:
        if injector.is_child:
            os._exit(1)
    print(json.dumps(injector.writes))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
