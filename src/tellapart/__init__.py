"""Turn a folder of labelled photos into a small classifier of look-alike things.

>>> model = tellapart.train("photos", out="runs/weeds", preset="fast")
>>> tellapart.load("runs/weeds").predict("new.jpg")[0].label
'Charlock'
"""

import importlib
from typing import TYPE_CHECKING

from tellapart.utils.environment import set_environment_defaults

set_environment_defaults()

# The public names are imported on first use (PEP 562), so that the command can install its SIGINT
# handler before any dependency loads.
_MODULE_BY_NAME = {
    "Audit": "tellapart.evaluation.label_issues",
    "Calibrated": "tellapart.workflows.calibrate",
    "CancelledError": "tellapart.errors",
    "Comparison": "tellapart.evaluation.comparison",
    "ConfigError": "tellapart.errors",
    "CropSummary": "tellapart.workflows.crop",
    "DatasetError": "tellapart.errors",
    "DatasetSummary": "tellapart.data.summary",
    "EpochCompleted": "tellapart.events",
    "Evaluation": "tellapart.evaluation.metrics",
    "Event": "tellapart.events",
    "ExportError": "tellapart.errors",
    "Exported": "tellapart.export.verification",
    "Model": "tellapart.api.model",
    "ModelError": "tellapart.errors",
    "MultiLabelEvaluation": "tellapart.evaluation.multi_label",
    "Prediction": "tellapart.inference.predictions",
    "ProgressUpdated": "tellapart.events",
    "RunError": "tellapart.errors",
    "RunScores": "tellapart.evaluation.results",
    "TellapartError": "tellapart.errors",
    "TrainingError": "tellapart.errors",
    "UnreadableImageError": "tellapart.errors",
    "audit": "tellapart.api.auditing",
    "compare": "tellapart.api.comparing",
    "crop": "tellapart.api.cropping",
    "demo": "tellapart.api.demo",
    "inspect": "tellapart.api.inspection",
    "load": "tellapart.api.model",
    "train": "tellapart.api.training",
    "ui": "tellapart.api.labeling",
}

if TYPE_CHECKING:
    from tellapart.api.auditing import audit
    from tellapart.api.comparing import compare
    from tellapart.api.cropping import crop
    from tellapart.api.demo import demo
    from tellapart.api.inspection import inspect
    from tellapart.api.labeling import ui
    from tellapart.api.model import Model, load
    from tellapart.api.training import train
    from tellapart.data.summary import DatasetSummary
    from tellapart.errors import (
        CancelledError,
        ConfigError,
        DatasetError,
        ExportError,
        ModelError,
        RunError,
        TellapartError,
        TrainingError,
        UnreadableImageError,
    )
    from tellapart.evaluation.comparison import Comparison
    from tellapart.evaluation.label_issues import Audit
    from tellapart.evaluation.metrics import Evaluation
    from tellapart.evaluation.multi_label import MultiLabelEvaluation
    from tellapart.evaluation.results import RunScores
    from tellapart.events import EpochCompleted, Event, ProgressUpdated
    from tellapart.export.verification import Exported
    from tellapart.inference.predictions import Prediction
    from tellapart.workflows.calibrate import Calibrated
    from tellapart.workflows.crop import CropSummary
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Audit",
    "Calibrated",
    "CancelledError",
    "Comparison",
    "ConfigError",
    "CropSummary",
    "DatasetError",
    "DatasetSummary",
    "EpochCompleted",
    "Evaluation",
    "Event",
    "ExportError",
    "Exported",
    "Model",
    "ModelError",
    "MultiLabelEvaluation",
    "Prediction",
    "ProgressUpdated",
    "RunError",
    "RunScores",
    "TellapartError",
    "TrainingError",
    "UnreadableImageError",
    "audit",
    "compare",
    "crop",
    "demo",
    "inspect",
    "load",
    "train",
    "ui",
]
