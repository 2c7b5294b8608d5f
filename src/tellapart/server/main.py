"""Run `serve`: a page and an HTTP API for one model."""

import ipaddress
import logging
import os
from pathlib import Path

from tellapart.inference.predictor import Predictor
from tellapart.server.app import create_app
from tellapart.server.decode_cost import BASE_BYTES
from tellapart.server.listener import open_listening_socket, serve_until_interrupted
from tellapart.server.memory import BudgetedExecutor

logger = logging.getLogger(__name__)

DECODE_BUDGET_BYTES = 900_000_000


def run_server(predictor: Predictor, host: str, port: int, model_path: Path | None = None) -> None:
    """Serve until interrupted. The page shows only the last component of `model_path`."""
    with (
        open_listening_socket(host, port) as listening_socket,
        BudgetedExecutor(DECODE_BUDGET_BYTES, BASE_BYTES) as executor,
    ):
        address, bound_port = listening_socket.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        url_host = f"[{host}]" if ":" in host else host
        warning = "" if is_loopback else " Anyone who can reach this computer can use it."
        logger.info(f"Serving on http://{url_host}:{bound_port} until Ctrl-C.{warning}")
        allowed_hosts = {url_host, "localhost", "127.0.0.1", "[::1]"} if is_loopback else None
        model_name = os.path.basename(os.path.abspath(model_path)) if model_path else ""
        app = create_app(predictor, allowed_hosts, model_name, executor)
        serve_until_interrupted(app, listening_socket)
