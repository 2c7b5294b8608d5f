"""Predict one uploaded image within the memory budgets."""

import asyncio
import io
from typing import Annotated, Any

from fastapi import HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from tellapart.errors import UnreadableImageError
from tellapart.inference.heatmaps import draw_heatmap, encode_jpeg
from tellapart.inference.predictions import Prediction
from tellapart.inference.predictor import Predictor
from tellapart.reporting.gallery import encode_data_url
from tellapart.server.decode_cost import estimate_decode_bytes, estimate_header_bytes
from tellapart.server.memory import BudgetedExecutor, MemoryBudget
from tellapart.server.uploads import receive_body, unwrap_form

_EXPLANATION_SIZE = 640

TopQuery = Annotated[int, Query(ge=1, description="How many labels to give.")]
ExplainQuery = Annotated[bool, Query(description="Add a heat map.")]


class LabelConfidence(BaseModel):
    label: str
    confidence: float


class PredictionResponse(LabelConfidence):
    unknown: bool | None = Field(description="Whether the photo is unlike the training photos.")
    top: list[LabelConfidence]
    labels: list[str] | None = Field(
        None, description="From a multi-label model: the classes at or over their thresholds."
    )
    label_confidences: list[float] | None = Field(None, description="One for each of `labels`.")
    explanation: str | None = Field(None, description="With `explain`: a JPEG, as a data URL.")
    explanations: list[str] | None = Field(None, description="The same for each of `labels`.")


class PredictionService:
    """Reads uploads within `upload_budget_bytes`, and decodes them within `executor`'s budget."""

    def __init__(self, executor: BudgetedExecutor, upload_budget_bytes: int) -> None:
        self._executor = executor
        self._upload_budget = MemoryBudget(upload_budget_bytes)

    async def predict_upload(
        self, request: Request, predictor: Predictor, top: int, explain: bool
    ) -> JSONResponse:
        """Return the `PredictionResponse` for the image in the body or the form of `request`."""
        try:
            async with receive_body(request, self._upload_budget) as body:
                header_bytes = estimate_header_bytes(body.getvalue())
                decode_bytes = await self._executor.run(
                    header_bytes, self._inspect_upload, request, body, predictor
                )
                result = await self._executor.run(
                    decode_bytes, _predict_image, body, predictor, top, explain
                )
                return JSONResponse(result)
        except UnreadableImageError as error:
            raise HTTPException(400, f"The photo cannot be read: {error}.") from error
        except asyncio.CancelledError as error:  # At shutdown; uvicorn would log a traceback.
            raise HTTPException(503, "The server is shutting down.") from error

    def _inspect_upload(self, request: Request, body: io.BytesIO, predictor: Predictor) -> int:
        """Reduce `body` to the image file, and return the memory that decoding it needs."""
        unwrap_form(request.headers, body)
        target_size = max(predictor.size, _EXPLANATION_SIZE)
        return estimate_decode_bytes(body.getvalue(), target_size, self._executor.max_job_bytes)


def _predict_image(
    body: io.BytesIO, predictor: Predictor, top: int, explain: bool
) -> dict[str, Any]:
    outputs = predictor.run_model(predictor.preprocess_image(io.BytesIO(body.getvalue())))
    result = Prediction.from_outputs(predictor, outputs, top).to_dict()
    del result["path"]
    if not explain:
        return result
    source = io.BytesIO(body.getvalue())
    preview = draw_heatmap(source, {}, _EXPLANATION_SIZE, predictor.decode_options)

    def encode_heatmap(class_index: int | None) -> str:
        heatmap = draw_heatmap(preview, outputs, _EXPLANATION_SIZE, class_index=class_index)
        return encode_data_url("jpeg", encode_jpeg(heatmap))

    result["explanation"] = encode_heatmap(None)
    if "labels" in result:
        class_indices = map(predictor.labels.index, result["labels"])
        result["explanations"] = list(map(encode_heatmap, class_indices))
    return result
