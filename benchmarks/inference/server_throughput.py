"""Measure `tellapart serve` on loopback. Linux only.

Sixteen clients for a minute, against `predict` on a directory:
    python -m benchmarks.inference.server_throughput RUN DATA/cars/test
Peak memory and latency under stalled connections, large images and large uploads:
    python -m benchmarks.inference.server_throughput RUN DATA/cars/test --overload
"""

import argparse
import http.client
import io
import itertools
import re
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import harness

CLIENT_COUNT = 16
DURATION_SECONDS = 60
PASS_COUNT = 6
REQUEST_TIMEOUT_SECONDS = 60
STALLED_CONNECTION_COUNTS = (63, 600)  # Below and above the server's connection limit.


def run_client(address, images, deadline):
    connection = http.client.HTTPConnection(address)
    statuses = Counter()
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    for image in itertools.cycle(images):
        if time.monotonic() > deadline:
            break
        connection.request("POST", "/predict", head + image + b"\r\n--edge--\r\n", headers)
        response = connection.getresponse()
        response.read()
        statuses[response.status] += 1
    return statuses


def read_memory_mb(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 // 10**6


@contextmanager
def start_server(run):
    """Yield a new server process and its loopback address."""
    command = [*harness.TELLAPART_COMMAND, "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.search(r"http://(\S+)", server.stderr.readline())[1]
        finally:
            server.terminate()


def send_request(address, path, body=None):
    """Return the response's status, or the name of the connection error."""
    connection = http.client.HTTPConnection(address, timeout=REQUEST_TIMEOUT_SECONDS)
    try:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        response.read()
        return response.status
    except OSError as error:
        return type(error).__name__
    finally:
        connection.close()


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def upload_concurrently(address, body, count):
    with ThreadPoolExecutor(count) as pool:
        path = "/predict?explain=true"
        return dict(Counter(pool.map(lambda _: send_request(address, path, body), range(count))))


def stall_connections(address, count):
    """Hold connections for 10 s that sent nothing, half a header or half a body."""
    host, port = address.split(":")
    header = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n"
    prefixes = itertools.cycle([b"", header[:30], header + bytes(4_000_000)])
    with ExitStack() as stack:
        for prefix in itertools.islice(prefixes, count):
            connection = stack.enter_context(socket.create_connection((host, int(port)), 10))
            connection.setblocking(False)
            with suppress(OSError):  # sends what the socket's buffer takes
                connection.send(prefix)
        time.sleep(10)
    return "-"


def measure_scenario(name, run, image, apply_load):
    """Print a new server's peak RSS, and how it answers ordinary requests during `apply_load`."""
    probe_statuses = Counter()
    latencies = []
    with start_server(run) as (server, address), ThreadPoolExecutor(1) as pool:
        send_request(address, "/health")
        load = pool.submit(apply_load, address)
        while not (latencies and load.done()):
            for path, body in (("/health", None), ("/predict?explain=true", image)):
                start_time = time.monotonic()
                probe_statuses[send_request(address, path, body)] += 1
                latencies.append(time.monotonic() - start_time)
            time.sleep(0.2)
        peak_mb = read_memory_mb(server, "VmHWM")
        print(
            f"{name}: statuses {load.result()}, peak RSS {peak_mb} MB; ordinary "
            f"requests {dict(probe_statuses)}, slowest {max(latencies):.2f} s",
            flush=True,
        )


def measure_overload(run, image):
    for count in STALLED_CONNECTION_COUNTS:
        apply_load = partial(stall_connections, count=count)
        measure_scenario(f"{count} stalled connections", run, image, apply_load)
    noise = np.random.default_rng(0).integers(0, 256, (3215, 3215, 3), dtype=np.uint8)
    uploads = [
        (2, "240-megapixel PNGs", Image.new("L", (20_000, 12_000)), "PNG"),
        (60, "31 MB uploads", Image.fromarray(noise), "BMP"),
        (2, "200-megapixel JPEGs", Image.new("RGB", (16_320, 12_240)), "JPEG"),
        (2, "56-megapixel PNGs", Image.new("RGB", (8_000, 7_000)), "PNG"),
    ]
    for count, name, large_image, image_format in uploads:
        body = encode_image(large_image, image_format)
        apply_load = partial(upload_concurrently, body=body, count=count)
        measure_scenario(f"{count} {name}", run, image, apply_load)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--overload", action="store_true", help="run the overload scenarios")
    args = parser.parse_args()
    images = [path.read_bytes() for path in sorted(args.images.rglob("*.jpg"))]
    if args.overload:
        measure_overload(args.run, images[0])
        return
    with harness.create_temporary_directory() as directory:
        _, row = harness.run_timed(
            [*harness.TELLAPART_COMMAND, "predict", args.run, *[args.images] * PASS_COUNT],
            directory,
        )
    predict_rate = PASS_COUNT * len(images) / row["seconds"]

    with start_server(args.run) as (server, address), ThreadPoolExecutor(CLIENT_COUNT) as pool:
        deadline = time.monotonic() + DURATION_SECONDS
        memory = []
        jobs = [
            pool.submit(run_client, address, images[n::CLIENT_COUNT], deadline)
            for n in range(CLIENT_COUNT)
        ]
        for _ in range(6):
            time.sleep(DURATION_SECONDS / 6)
            memory.append(read_memory_mb(server))
    statuses = sum((job.result() for job in jobs), Counter())
    rate = statuses[200] / DURATION_SECONDS
    print(f"Statuses {dict(statuses)}; memory every 10 s, in MB: {memory}")
    print(
        f"{rate:.0f} photos/s, which is {rate / predict_rate:.0%} of predict's {predict_rate:.0f}."
    )


if __name__ == "__main__":
    main()
