"""An open project, with the background services that its routes use."""

from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from tellapart.server.memory import BudgetedExecutor
from tellapart.server.prediction import PredictionService
from tellapart.server.ui.image_cache import CACHE_FILE, ImageCache
from tellapart.server.ui.importing import Importer
from tellapart.server.ui.indexing import Indexer
from tellapart.server.ui.jobs import JobManager
from tellapart.server.ui.project import CACHE_DIRECTORY, Project
from tellapart.server.ui.rounds import RoundManager
from tellapart.server.ui.suggestions import SuggestionEngine
from tellapart.server.uploads import MAX_UPLOAD_BYTES


class Session:
    """One per server. Routes receive it as a `CurrentSession` parameter."""

    def __init__(self, project: Project, executor: BudgetedExecutor) -> None:
        self.project = project
        self.executor = executor
        self.cache = ImageCache(project.directory / CACHE_DIRECTORY / CACHE_FILE)
        self.jobs = JobManager()
        self.suggestions = SuggestionEngine(self.cache)
        self.rounds = RoundManager(project, self.jobs)
        self.predictions = PredictionService(executor, MAX_UPLOAD_BYTES)
        self.indexer = Indexer(project, self.cache, self.suggestions, self.jobs)
        self.importer = Importer(project, self.indexer.request_update)
        self.open_batches: dict[str, Path] = {}  # Upload directories that await their import.

    def start_background_work(self) -> None:
        """Embed what is missing, and fill a new project from the photos in its own directory."""
        directory = self.project.directory
        has_files = any(not path.name.startswith(".") for path in directory.iterdir())
        if self.project.is_new and has_files:
            self.importer.start_import(directory, is_upload=False)
        self.indexer.request_update()


async def _get_session(request: Request) -> Session:
    session: Session = request.app.state.session
    return session


CurrentSession = Annotated[Session, Depends(_get_session)]
