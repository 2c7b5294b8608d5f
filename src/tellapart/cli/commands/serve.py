"""The `serve` command."""

from typing import Annotated

import tellapart
from tellapart.cli.options import RunArgument, create_option


def serve(
    model: RunArgument,
    host: Annotated[
        str, create_option("0.0.0.0 lets other devices in. [127.0.0.1]", metavar="ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[int, create_option("0 for any free one. [8000]", metavar="N")] = 8000,
) -> None:
    """Serve a page to try the model on, and POST /predict."""
    tellapart.load(model).serve(host, port)
