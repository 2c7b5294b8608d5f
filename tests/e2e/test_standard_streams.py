import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses sh and /dev/full")

MODULE_COMMAND = [sys.executable, "-m", "tellapart"]
SCRIPT_COMMAND = [Path(sys.executable).with_name("tellapart")]


def run_redirected(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *MODULE_COMMAND, *arguments]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)


@pytest.mark.parametrize(
    ("redirection", "argument", "expected_status", "expected_stderr"),
    [
        (">&-", "--version", 0, ""),
        ("<&- >&- 2>&-", "--help", 0, ""),
        (">/dev/full", "--version", 2, "Error: No space left on device\n"),
        ("2>&-", "no-such-command", 2, ""),
        ("2>/dev/full", "no-such-command", 2, ""),
    ],
)
def test_unwritable_stream_gives_no_traceback(
    redirection, argument, expected_status, expected_stderr
):
    result = run_redirected(redirection, argument)
    assert (result.returncode, result.stderr) == (expected_status, expected_stderr)
    assert result.stdout == ""


def test_buffered_output_to_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*MODULE_COMMAND, "--version"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("command", "module"),
    [
        (MODULE_COMMAND, "typer"),
        (SCRIPT_COMMAND, "numpy"),
        (MODULE_COMMAND, "tellapart.config.parsing"),
    ],
)
def test_sigint_during_import_exits_with_130(command, module, tmp_path):
    # The hook converts the interrupt as an extension module does while it initializes.
    (tmp_path / "sitecustomize.py").write_text(
        f"""
import signal, sys

def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed")

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_import)
"""
    )
    result = subprocess.run(
        [*command, "train", "missing"],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        timeout=60,
    )
    assert (result.returncode, result.stderr) == (130, b"")
