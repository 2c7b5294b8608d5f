"""Checks for the optional dependencies, which pyproject.toml groups into extras."""

import importlib.util

from tellapart.errors import ConfigError

# For each extra, its top-level modules and the distribution that provides each.
_DISTRIBUTIONS_BY_EXTRA = {
    "coreml": {"coremltools": "coremltools"},
    "detect": {"transformers": "transformers"},
    "mlflow": {"mlflow": "mlflow"},
    "tensorboard": {"tensorboard": "tensorboard"},
    "video": {"cv2": "opencv-python-headless"},
    "tflite": {"ai_edge_litert": "ai-edge-litert"},
}


def require_modules(distributions: dict[str, str], requirement: str, alternative: str = "") -> None:
    """Raise ConfigError unless every module that is a key of `distributions` is installed.

    The message is `requirement`, the pip command for the missing ones, and `alternative`.
    """
    missing = [name for key, name in distributions.items() if not importlib.util.find_spec(key)]
    if missing:
        command = f"pip install {' '.join(missing)}"
        suffix = f" ({alternative})" if alternative else ""
        raise ConfigError(f"{requirement}. Install it with: {command}{suffix}")


def require_extra(extra: str, feature: str, alternative: str = "") -> None:
    """Raise ConfigError, which names `feature` and the remedy, unless `extra` is installed."""
    requirement = f"{feature} needs the '{extra}' extra"
    require_modules(_DISTRIBUTIONS_BY_EXTRA[extra], requirement, alternative)


def require_full_distribution(feature: str) -> None:
    """Raise ConfigError, which names `feature`, if PyTorch or timm is not installed."""
    if not all(map(importlib.util.find_spec, ("torch", "timm"))):
        raise ConfigError(
            f"{feature} needs the full distribution of Tellapart, which includes PyTorch and timm. "
            "This installation can predict, evaluate and serve. To replace it, run "
            "`pip install .` in a clone."
        )
