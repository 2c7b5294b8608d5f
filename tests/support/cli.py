import contextlib
import io
import os
import re
import shlex
import subprocess
import sys

from tellapart.cli.app import create_app
from tellapart.cli.main import run_app

PROCESS_TIMEOUT_SECONDS = 540


def run_cli_process(*arguments, cwd=None, **environment):
    """Run a command in a new process, for tests of imports, signals and the environment."""
    return subprocess.run(
        [sys.executable, "-m", "tellapart", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env=os.environ | environment,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )


def run_cli(*arguments, cwd=None, **environment):
    """Run a command, and return its exit status and output as a CompletedProcess.

    It runs in this process unless `environment` is given, which libraries read on import.
    """
    if environment:
        return run_cli_process(*arguments, cwd=cwd, **environment)
    arguments = list(map(str, arguments))
    with (
        contextlib.chdir(cwd or os.curdir),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = run_app(arguments)
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def assert_cli_error(result, cause):
    assert result.returncode == 2, result.stderr
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""


def run_command(*arguments):
    """Run a command in this process, let its errors propagate, and return its exit status."""
    return create_app()([str(argument) for argument in arguments], standalone_mode=False) or 0


def find_printed_commands(terminal_output):
    return re.findall(r"^(?:\$|Next:) +(tellapart .*)", terminal_output, re.M)


def run_printed_commands(commands, photo_directory):
    """Run each distinct command in the working directory, and return the subcommands' names."""
    names = []
    for text in dict.fromkeys(commands):
        arguments = shlex.split(text)[1:]
        assert not any(os.path.isabs(argument) for argument in arguments), text
        arguments = [
            photo_directory if argument == "PHOTO_OR_FOLDER" else argument for argument in arguments
        ]
        assert run_command(*arguments) == 0, text
        names.append(arguments[0])
    return names
