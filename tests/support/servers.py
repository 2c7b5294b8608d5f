import http.client
import io
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

TIMEOUT_SECONDS = 20


@contextmanager
def start_server_process(*arguments, **popen_options):
    """Run a command that serves on a free port. Yield its process and the URL that it prints.

    On exit, assert that it printed no traceback.
    """
    # A shell starts a background job with SIGINT ignored, which its children inherit.
    popen_options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "tellapart", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            first_line = process.stderr.readline()
            match = re.search(r"http://\S+", first_line)
            assert match, first_line + process.stderr.read()
            yield process, match[0]
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def send_request(address, path, body=None, headers=None, method=None):
    """Return the status and the text of the response. With a `body`, the default method is POST."""
    with closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")


def wait_until(predicate, timeout_seconds=TIMEOUT_SECONDS):
    """Return the first true result of `predicate`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
