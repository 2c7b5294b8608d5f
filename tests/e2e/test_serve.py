import base64
import json
import queue
import select
import signal
import socket
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from support.cli import assert_cli_error, run_cli
from support.color_model import write_color_image, write_color_model
from support.datasets import CLASS_NAMES, SCRIPT_LABEL
from support.servers import (
    TIMEOUT_SECONDS,
    encode_image,
    send_request,
    start_server_process,
    wait_until,
)
from tellapart import TellapartError
from tellapart.inference.predictor import open_predictor
from tellapart.server import connections, listener, main, uploads
from tellapart.server.connections import MAX_CONNECTION_COUNT
from tellapart.server.decode_cost import (
    BASE_BYTES,
    estimate_decode_bytes,
)
from tellapart.server.main import DECODE_BUDGET_BYTES, run_server
from tellapart.server.memory import BudgetedExecutor
from tellapart.server.uploads import MAX_UPLOAD_BYTES, UNRESERVED_BYTES, UPLOAD_BUDGET_BYTES

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def address(hostile):
    with start_server_process("serve", hostile[1].path) as (_, url):
        yield url.removeprefix("http://")


@pytest.fixture(scope="module")
def image_path(hostile):
    return hostile[0].parent / CLASS_NAMES[0] / "10.jpg"


def encode_form(content, name='name="file"; filename="a.jpg"'):
    part_header = f"--edge\r\nContent-Disposition: form-data; {name}\r\n\r\n"
    return part_header.encode() + content + b"\r\n--edge--\r\n"


def test_concurrent_responses_equal_model_predict(address, hostile, image_path):
    expected = hostile[1].predict(image_path, top=2)[0].to_dict()
    del expected["path"]
    uploads = [
        (image_path.read_bytes(), {}),
        (encode_form(image_path.read_bytes()), FORM_HEADERS),
    ] * 24
    with ThreadPoolExecutor(16) as clients:
        responses = list(
            clients.map(lambda u: send_request(address, "/predict?top=2", *u), uploads)
        )
    assert [json.loads(text) for _, text in responses] == [expected] * 48


def test_health_and_openapi_routes(address):
    assert json.loads(send_request(address, "/health")[1]) == {"status": "ok", "classes": 3}
    operation = json.loads(send_request(address, "/openapi.json")[1])["paths"]["/predict"]["post"]
    assert "multipart/form-data" in operation["requestBody"]["content"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/predict", b"", {}, 400, "empty file"),
        ("/predict", b"words", {}, 400, "not a readable image"),
        ("/predict", encode_form(b"words", 'name="note"'), FORM_HEADERS, 400, "has no file"),
        ("/predict", b"no form", FORM_HEADERS, 400, "form"),
        ("/predict", b"x", {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        ("/predict?top=0", b"x", {}, 422, "top"),
        ("/predict", b"", {"Content-Length": str(MAX_UPLOAD_BYTES + 1)}, 413, "32 MiB"),
        ("/health", None, {"Host": "another-name"}, 400, "host"),
    ],
)
def test_invalid_request_gets_its_status_and_cause(address, path, body, headers, status, cause):
    actual_status, text = send_request(address, path, body, headers)
    assert (actual_status, cause in text) == (status, True), text


def test_chunked_upload_over_the_limit_is_refused(address):
    assert send_request(address, "/predict", (bytes(2**20) for _ in range(33)))[0] == 413


def test_port_in_use_is_refused(address, hostile):
    assert_cli_error(
        run_cli("serve", hostile[1].path, "--port", address.split(":")[1]), "Cannot listen"
    )


def test_page_predicts_chosen_dropped_and_pasted_files(address, page, image_path, tmp_path):
    page.goto(f"http://{address}")
    page.set_input_files("#choose", image_path)
    expect(page.locator("#top li span").first).to_have_text(SCRIPT_LABEL)
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 640)
    expect(page.locator("#unknown")).to_be_hidden()

    def dispatch_file_event(event, content):
        page.evaluate(
            """([eventType, text]) => {
                const dataTransfer = new DataTransfer();
                const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
                dataTransfer.items.add(new File([bytes], "a"));
                dispatchEvent(eventType === "drop" ? new DragEvent(eventType, { dataTransfer })
                    : new ClipboardEvent(eventType, { clipboardData: dataTransfer }));
            }""",
            [event, base64.b64encode(content).decode()],
        )

    Image.new("RGB", (99, 99), "blue").save(tmp_path / "blank.png")
    dispatch_file_event("drop", (tmp_path / "blank.png").read_bytes())
    expect(page.locator("#unknown")).to_be_visible()
    dispatch_file_event("paste", b"words")
    expect(page.locator("#status")).to_contain_text("not a readable image")
    expect(page.locator("#result")).to_be_hidden()


def test_multi_label_page_shows_each_label_with_its_heat_map(page, tmp_path):
    model_path = write_color_model(tmp_path / "model.onnx", "multi-label")
    with start_server_process("serve", model_path) as (_, url):
        page.goto(url)
        page.set_input_files("#choose", write_color_image(tmp_path / "a.png", (250, 0, 200)))
        expect(page.locator("#labels")).to_have_text("Labels: red, blue")
        expect(page.locator("figcaption")).to_contain_text(["for red", "for blue"])
        assert len({image.get_attribute("src") for image in page.locator("figure img").all()}) == 2

        page.set_input_files("#choose", write_color_image(tmp_path / "b.png", (0, 0, 0)))
        expect(page.locator("#labels")).to_have_text("Labels: none")


def test_page_names_the_file_and_keeps_the_result_after_a_stray_drag(
    address, page, hostile, tmp_path
):
    tall_image = tmp_path / "<b>tall.png"
    Image.new("RGB", (200, 900), "green").save(tall_image)
    page.goto(f"http://{address}")
    page.set_input_files("#choose", tall_image)
    expect(page.locator("#file-name")).to_have_text("<b>tall.png")
    expect(page.locator("#model")).to_have_text(f"Model: {hostile[1].path.name}")
    expect(page.locator("#picture")).to_have_js_property("naturalHeight", 640)
    expect(page.locator("#top")).to_be_in_viewport(ratio=1)
    assert page.locator("#picture").bounding_box()["height"] <= 400

    page.drag_and_drop("#picture", "#drop")
    page.evaluate("dispatchEvent(new DragEvent('drop', { dataTransfer: new DataTransfer() }))")
    expect(page.locator("#status")).to_contain_text("not a file")
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("#file-name")).to_have_text("<b>tall.png")


@pytest.fixture
def small_decode_budget(monkeypatch):
    monkeypatch.setattr(main, "DECODE_BUDGET_BYTES", 3 * BASE_BYTES + 2_000_000)


@pytest.fixture
def threaded_server(hostile, monkeypatch):
    """Serve in this process, so that a test can patch the limits. Yield address and server."""
    started = queue.Queue()

    class RecordingServer(uvicorn.Server):
        def run(self, sockets):
            started.put((f"127.0.0.1:{sockets[0].getsockname()[1]}", self))
            super().run(sockets)

    monkeypatch.setattr(uvicorn, "Server", RecordingServer)
    monkeypatch.setattr(listener, "configure_allocator", lambda: None)  # it is process-wide
    predictor = open_predictor(hostile[1].path)
    model_path = Path("private", "<i>weeds.onnx")
    arguments = (predictor, "127.0.0.1", 0, model_path)
    thread = threading.Thread(target=run_server, args=arguments, daemon=True)
    thread.start()
    address, uvicorn_server = started.get(timeout=TIMEOUT_SECONDS)
    yield address, uvicorn_server
    uvicorn_server.should_exit = True
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()


def open_connection(address, prefix=b""):
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), TIMEOUT_SECONDS)
    connection.sendall(prefix)
    return connection


def format_upload_header(content_length):
    lines = ["POST /predict HTTP/1.1", "Host: localhost", f"Content-Length: {content_length}"]
    return "\r\n".join([*lines, "", ""]).encode()


def test_page_shows_the_escaped_model_name_and_no_directory(threaded_server):
    _, text = send_request(threaded_server[0], "/")
    assert "&lt;i&gt;weeds.onnx" in text
    assert "private" not in text


@pytest.mark.parametrize(
    "prefix",
    [b"", b"POST /predict HTTP/1.1\r\nHo", format_upload_header(2**20) + bytes(1000)],
    ids=["nothing", "partial-header", "partial-body"],
)
def test_stalled_connections_are_evicted_for_new_requests(address, image_path, prefix):
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(open_connection(address, prefix))
            for _ in range(MAX_CONNECTION_COUNT + 20)
        ]
        assert send_request(address, "/health")[0] == 200
        assert send_request(address, "/predict?explain=true", image_path.read_bytes())[0] == 200
        with suppress(ConnectionResetError):
            assert stalled[0].recv(1) == b""


@pytest.mark.parametrize(
    "prefix",
    [b"", b"GET /hea", b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 300],
    ids=["nothing", "partial-header", "responses-never-read"],
)
def test_idle_connection_times_out(threaded_server, monkeypatch, prefix):
    address, uvicorn_server = threaded_server
    monkeypatch.setattr(connections, "IDLE_TIMEOUT_SECONDS", 0.5)
    open_connections = uvicorn_server.server_state.connections
    with open_connection(address) as connection:
        wait_until(lambda: open_connections)
        (protocol,) = open_connections
        server_socket = protocol.transport.get_extra_info("socket")
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        connection.sendall(prefix)
        wait_until(lambda: not open_connections)


def test_stalled_upload_times_out(threaded_server, monkeypatch):
    monkeypatch.setattr(uploads, "TIMEOUT_SECONDS", 0.1)
    with open_connection(threaded_server[0], format_upload_header(1000) + b"x") as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_stalled_uploads_lose_their_reservations_to_a_waiting_upload(threaded_server, monkeypatch):
    address, _ = threaded_server
    monkeypatch.setattr(uploads, "CONTENDED_TIMEOUT_SECONDS", 0.5)
    prefix = format_upload_header(MAX_UPLOAD_BYTES) + bytes(2 * UNRESERVED_BYTES)
    large_image = encode_image(Image.new("RGB", (700, 700)), "BMP")
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(open_connection(address, prefix))
            for _ in range(UPLOAD_BUDGET_BYTES // MAX_UPLOAD_BYTES + 1)
        ]
        assert send_request(address, "/predict", large_image)[0] == 200
        readable, _, _ = select.select(stalled, [], [], TIMEOUT_SECONDS)
        assert readable[0].recv(12) == b"HTTP/1.1 408"


def make_jpeg_header(width, height, **options):
    """Return a small JPEG whose frame header declares `width` x `height` pixels."""
    content = encode_image(Image.new("RGB", (17, 19)), "JPEG", **options)
    return content.replace(struct.pack(">HH", 19, 17), struct.pack(">HH", height, width), 1)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_200_megapixel_jpeg_fits_the_decode_budget(options):
    content = make_jpeg_header(16_320, 12_240, **options)
    max_job_bytes = BudgetedExecutor(DECODE_BUDGET_BYTES, BASE_BYTES).max_job_bytes
    assert estimate_decode_bytes(content, 640, max_job_bytes) <= max_job_bytes


def test_progressive_jpeg_is_charged_for_its_coefficient_buffer(address):
    content = make_jpeg_header(16_320, 12_240, progressive=True, subsampling=0)
    status, text = send_request(address, "/predict", content)
    assert (status, "16320 x 12240 pixels" in text) == (413, True)


@pytest.mark.parametrize("image_format", ["PNG", "GIF", "TIFF", "BMP", "WEBP", "AVIF"])
@pytest.mark.usefixtures("small_decode_budget")
def test_image_over_the_decode_budget_is_refused(threaded_server, image_format):
    address, _ = threaded_server
    small_image = encode_image(Image.new("RGB", (64, 64)), image_format)
    large_image = encode_image(Image.new("L", (500, 400)), image_format)
    assert send_request(address, "/predict", small_image)[0] == 200
    status, text = send_request(address, "/predict?explain=true", large_image)
    assert (status, "500 x 400 pixels" in text) == (413, True)


@pytest.mark.parametrize("size", [(20_000, 12_000), (1, 100_000)])
def test_oversized_png_is_refused_from_its_header(address, size):
    content = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", *size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    status, text = send_request(address, "/predict", content)
    assert (status, "the limit" in text) == (413, True)


@pytest.mark.parametrize(
    ("host", "port", "parameter"),
    [(None, 0, "host"), (8000, 0, "host")]
    + [("127.0.0.1", port, "port") for port in ("8000", 80.0, None, True, -1, 65_536)],
)
def test_invalid_address_raises_tellapart_error(hostile, host, port, parameter):
    with pytest.raises(TellapartError, match=parameter):
        hostile[1].serve(host, port)


def test_sigint_during_requests_exits_without_a_traceback(hostile):
    large_image = encode_image(Image.new("L", (5000, 5000)), "PNG")
    request = format_upload_header(len(large_image)) + large_image
    with start_server_process("serve", hostile[1].path) as (process, url), ExitStack() as stack:
        address = url.removeprefix("http://")
        for prefix in [b"", request[:100], *[request] * 4]:
            stack.enter_context(open_connection(address, prefix))
        assert send_request(address, "/health")[0] == 200
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) in (130, -signal.SIGINT)
