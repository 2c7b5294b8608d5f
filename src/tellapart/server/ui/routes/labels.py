"""Routes for the project's status, its labels and the suggestions."""

import os
from dataclasses import asdict

from fastapi import APIRouter
from pydantic import BaseModel

from tellapart.server.pages import AsciiJSONResponse
from tellapart.server.ui.project import MAX_IMAGE_COUNT, ClassEdit, ImageEdit
from tellapart.server.ui.session import CurrentSession
from tellapart.server.ui.uploads import MAX_ARCHIVE_BYTES, MAX_PHOTO_BYTES
from tellapart.utils.text import format_command

router = APIRouter(prefix="/api")


class EditRequest(BaseModel):
    images: list[ImageEdit] = []
    classes: ClassEdit | None = None


class TaskRequest(BaseModel):
    multi_label: bool


@router.get("/status")
async def get_status(session: CurrentSession) -> AsciiJSONResponse:
    # The jobs are read first: when one has ended, its results are in the values that follow.
    jobs = session.jobs.describe_jobs()
    import_status = session.importer.status and asdict(session.importer.status)
    project = session.project
    return AsciiJSONResponse(
        {
            "name": os.path.basename(os.path.abspath(project.directory)),
            "revision": project.state.revision,
            "image_count": len(project.state.entries),
            "feature_revision": session.suggestions.feature_revision,
            "import": import_status,
            "jobs": jobs,
            "rounds": session.rounds.describe_rounds(),
            "exports": session.rounds.exports,
            "train_command": format_command("train", project.directory),
            "limits": {
                "max_image_count": MAX_IMAGE_COUNT,
                "max_photo_bytes": MAX_PHOTO_BYTES,
                "max_archive_bytes": MAX_ARCHIVE_BYTES,
            },
        }
    )


@router.get("/images")
def list_images(session: CurrentSession) -> AsciiJSONResponse:
    state = session.project.state
    return AsciiJSONResponse(
        {
            "revision": state.revision,
            "ids": list(state.entries),
            "names": [entry.file.rpartition("/")[2] for entry in state.entries.values()],
            "labels": [entry.labels for entry in state.entries.values()],
            "classes": state.classes,
            "multi_label": state.is_multi_label,
        }
    )


@router.post("/edits")
def apply_edits(edit: EditRequest, session: CurrentSession) -> dict[str, int]:
    return {"revision": session.project.apply_edits(edit.images, edit.classes)}


@router.post("/task")
def set_task(task: TaskRequest, session: CurrentSession) -> None:
    session.project.set_multi_label(task.multi_label)


@router.get("/suggestions")
def get_suggestions(session: CurrentSession) -> AsciiJSONResponse:
    return AsciiJSONResponse(session.suggestions.compute_suggestions(session.project.state))
