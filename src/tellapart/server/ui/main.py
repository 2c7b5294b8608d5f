"""Run `ui`: open the project, listen on loopback, and open the browser."""

import logging
import secrets
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

from fastapi import FastAPI, Request, Response

from tellapart.errors import TellapartError
from tellapart.server.decode_cost import BASE_BYTES
from tellapart.server.listener import open_listening_socket, serve_until_interrupted
from tellapart.server.memory import BudgetedExecutor
from tellapart.server.pages import AsciiJSONResponse, create_base_app, render_page
from tellapart.server.ui.project import ConflictError, open_project
from tellapart.server.ui.routes import labels, models, photos
from tellapart.server.ui.security import AccessGuard
from tellapart.server.ui.session import Session

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
DECODE_BUDGET_BYTES = 480_000_000  # The rest of 1 GB is for the labels, features and one model.


def create_app(session: Session, token: str) -> FastAPI:
    """Create the routes, without the `AccessGuard` that must wrap them."""
    app = create_base_app()
    app.state.session = session
    for module in (labels, photos, models):
        app.include_router(module.router)

    @app.get("/")
    async def get_page() -> Response:
        return render_page("ui", token=token)

    @app.exception_handler(TellapartError)
    @app.exception_handler(OSError)
    @app.exception_handler(ValueError)  # From a path with a NUL, or text that is not Unicode.
    async def report_error(request: Request, error: Exception) -> Response:
        status_code = 409 if isinstance(error, ConflictError) else 400
        return AsciiJSONResponse({"detail": str(error)}, status_code)

    return app


def run_ui(project_directory: Path, port: int, open_browser: bool) -> None:
    """Serve the project until interrupted, then cancel its jobs."""
    with (
        open_listening_socket(HOST, port) as listening_socket,
        open_project(project_directory) as project,
        BudgetedExecutor(DECODE_BUDGET_BYTES, BASE_BYTES) as executor,
    ):
        session = Session(project, executor)
        token = secrets.token_hex(16)
        bound_port = listening_socket.getsockname()[1]
        app = AccessGuard(create_app(session, token), token, bound_port)
        url = f"http://{HOST}:{bound_port}/?token={token}"
        logger.info(f"Open {url} to work on {project_directory}. Ctrl-C stops it.")
        if open_browser:  # On a thread, because some launchers wait until the browser exits.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with closing(session.jobs):
            session.start_background_work()
            serve_until_interrupted(app, listening_socket)
