"""`ui`."""

from tellapart.utils.arguments import PathLike, check_booleans, parse_path
from tellapart.utils.extras import require_full_distribution

DEFAULT_PROJECT = "tellapart-project"


def ui(project: PathLike = DEFAULT_PROJECT, port: int = 0, *, open_browser: bool = True) -> None:
    """Serve the app that labels photos, trains, reviews and exports, until interrupted.

    It listens on this computer only, and prints an address whose token every request needs.

    Args:
        project: The project directory, which is created if it does not exist. Its labels.csv is
            a label table that `train` reads.
        port: The port to listen on. 0 takes any free one.
        open_browser: Open the address in the default browser.

    Raises:
        TellapartError: If the port is in use, or another process has the project open.

    Example:
        >>> tellapart.ui("weeds")
        Open http://127.0.0.1:43127/?token=... to work on weeds. Ctrl-C stops it.
    """
    project_directory = parse_path("project", project)
    check_booleans(open_browser=open_browser)
    require_full_distribution("The UI")

    from tellapart.console import report_to_console
    from tellapart.server.ui.main import run_ui

    with report_to_console(False):
        run_ui(project_directory, port, open_browser)
