"""Routes for training, reviewing, trying and exporting models."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from tellapart.runs.directory import REPORT_FILE
from tellapart.server.pages import AsciiJSONResponse
from tellapart.server.prediction import ExplainQuery, TopQuery
from tellapart.server.ui import audits
from tellapart.server.ui.jobs import JobKind
from tellapart.server.ui.rounds import Preset
from tellapart.server.ui.session import CurrentSession

router = APIRouter(prefix="/api")


class TrainRequest(BaseModel):
    preset: Preset = "balanced"
    minutes: float | None = Field(None, gt=0, le=24 * 60)


class ExportRequest(BaseModel):
    format: str
    precision: str


@router.post("/rounds")
def start_round(body: TrainRequest, session: CurrentSession) -> dict[str, int]:
    return {"number": session.rounds.start_round(body.preset, body.minutes)}


@router.post("/rounds/{number}/resume")
def resume_round(number: int, session: CurrentSession) -> None:
    session.rounds.resume_round(number)


@router.post("/jobs/{kind}/cancel")
def cancel_job(kind: JobKind, session: CurrentSession) -> None:
    session.jobs.cancel_job(kind)


@router.post("/jobs/embed")
def restart_embedding(session: CurrentSession) -> None:
    session.indexer.request_update()


@router.get("/rounds/{number}/predictions")
def get_predictions(number: int, session: CurrentSession) -> AsciiJSONResponse:
    return AsciiJSONResponse(session.rounds.describe_round_predictions(number))


@router.get("/rounds/{number}/comparison")
def get_comparison(number: int, session: CurrentSession) -> AsciiJSONResponse:
    return AsciiJSONResponse(session.rounds.compare_with_previous(number))


@router.get("/rounds/{number}/report")
def get_report(number: int, session: CurrentSession) -> Response:
    content = (session.rounds.get_finished_directory(number) / REPORT_FILE).read_bytes()
    # The sandbox gives the report an origin of its own, which the Origin check refuses.
    headers = {"Content-Security-Policy": "sandbox allow-scripts"}
    return Response(content, media_type="text/html", headers=headers)


@router.post("/audit")
def start_audit(session: CurrentSession) -> None:
    audits.start_audit(session.project, session.jobs)


@router.get("/audit")
def get_findings(session: CurrentSession) -> AsciiJSONResponse:
    return AsciiJSONResponse(audits.read_findings(session.project))


@router.post("/rounds/{number}/predict")
async def predict_image(
    number: int,
    request: Request,
    session: CurrentSession,
    top: TopQuery = 5,
    explain: ExplainQuery = False,
) -> Response:
    predictor = await run_in_threadpool(session.rounds.open_round_predictor, number)
    return await session.predictions.predict_upload(request, predictor, top, explain)


@router.get("/formats")
def list_formats() -> dict[str, dict[str, object]]:
    from tellapart.export.formats import EXPORTERS, PRECISIONS  # Slow to import.

    return {
        name: {"precisions": PRECISIONS, "default_precision": exporter.default_precision}
        for name, exporter in EXPORTERS.items()
    }


@router.post("/rounds/{number}/exports")
def start_export(number: int, body: ExportRequest, session: CurrentSession) -> None:
    session.rounds.start_export(number, body.format, body.precision)


@router.get("/exports/{index}")
def download_export(index: int, session: CurrentSession) -> FileResponse:
    if index not in range(len(session.rounds.exports)):
        raise HTTPException(404, "There is no such export.")
    path = Path(session.rounds.exports[index]["path"])
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)
