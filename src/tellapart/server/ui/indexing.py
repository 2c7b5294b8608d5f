"""Keep every image of a project embedded, in the background."""

import threading

from tellapart.server.ui.image_cache import ImageCache
from tellapart.server.ui.jobs import JobManager
from tellapart.server.ui.project import ConflictError, Project
from tellapart.server.ui.suggestions import SuggestionEngine

# Suggestions start after this many images of a long job, and refresh whenever the count doubles.
_FIRST_RELOAD_COUNT = 250


class Indexer:
    """Starts an embedding job on request, for the images that are not in the cache."""

    def __init__(
        self, project: Project, cache: ImageCache, engine: SuggestionEngine, jobs: JobManager
    ) -> None:
        self._project = project
        self._cache = cache
        self._engine = engine
        self._jobs = jobs
        self._is_requested = threading.Event()
        threading.Thread(target=self._process_requests, daemon=True).start()

    def request_update(self) -> None:
        """Embed the missing images. A request during a job is served after that job."""
        self._is_requested.set()

    def _process_requests(self) -> None:
        while self._is_requested.wait():
            self._is_requested.clear()
            try:
                self._jobs.check_idle("embed")
                self._reload_features()
                self._embed_missing_images()
            except ConflictError:  # The server is shutting down.
                return

    def _reload_features(self) -> None:
        self._engine.reload_features(self._project.state.entries)

    def _embed_missing_images(self) -> None:
        entries = self._project.state.entries
        # Ids are content hashes, so any prefix of this order is a random sample.
        missing_ids = sorted(entries.keys() - self._cache.list_embedded_ids())
        paths = {key: self._project.get_image_path(entries[key]) for key in missing_ids}
        files = {key: str(path) for key, path in paths.items() if path.is_file()}
        if not files:
            return
        reload_count = _FIRST_RELOAD_COUNT

        def reload_if_doubled(fraction: float) -> None:
            nonlocal reload_count
            if fraction * len(files) >= reload_count:
                reload_count *= 2
                self._reload_features()

        self._jobs.start_job(
            "embed",
            {"cache": str(self._cache.path), "files": files},
            on_exit=lambda job, state: self._reload_features(),
            on_progress=reload_if_doubled,
        ).wait_for_exit()
