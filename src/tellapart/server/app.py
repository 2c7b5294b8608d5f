"""The routes of `serve`."""

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tellapart.inference.predictor import Predictor
from tellapart.server.memory import BudgetedExecutor
from tellapart.server.pages import create_base_app, render_page
from tellapart.server.prediction import (
    ExplainQuery,
    PredictionResponse,
    PredictionService,
    TopQuery,
)
from tellapart.server.uploads import UPLOAD_BUDGET_BYTES, UPLOAD_OPENAPI


class ErrorResponse(BaseModel):
    detail: str


def create_app(
    predictor: Predictor,
    allowed_hosts: set[str] | None,
    model_name: str,
    executor: BudgetedExecutor,
) -> FastAPI:
    """Create the application for one model.

    It answers only to `allowed_hosts`, which prevents DNS rebinding. None allows any host.
    """
    app = create_base_app()
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=sorted(allowed_hosts or "*"))
    service = PredictionService(executor, UPLOAD_BUDGET_BYTES)

    @app.post(
        "/predict",
        summary="Label one photo",
        response_model=PredictionResponse,
        responses={status: {"model": ErrorResponse} for status in (400, 408, 413, 503)},
        openapi_extra=UPLOAD_OPENAPI,
    )
    async def predict(
        request: Request, top: TopQuery = 5, explain: ExplainQuery = False
    ) -> Response:
        return await service.predict_upload(request, predictor, top, explain)

    @app.get("/health")
    async def get_health() -> dict[str, str | int]:
        return {"status": "ok", "classes": len(predictor.labels)}

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return render_page("serve", model_name=model_name)

    return app
