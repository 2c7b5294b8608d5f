"""Assemble the web app's files around an ONNX model, and write them to a directory."""

import base64
import hashlib
import json
import logging
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from tellapart.export.web.icons import THEME_COLOR, render_icon
from tellapart.export.web.runtime import WebRuntime
from tellapart.inference.predictor import Predictor
from tellapart.utils.files import compute_digest

logger = logging.getLogger(__name__)

_MODEL_FILE = "model.onnx"
_WASM_FILE = "onnxruntime.wasm"
_SCRIPT_FILE = "onnxruntime.js"  # Not .mjs, which some web servers send with a wrong media type.
_SERVICE_WORKER_FILE = "service-worker.js"
_ICON_SIZES = (192, 512)
_FULL_16_BIT_RANGE = 65535


def write_site(directory: Path, model: bytes, name: str, runtime: WebRuntime) -> Path:
    """Create `directory` with the app for the ONNX file `model`, and return that file's path.

    `name` is the title of the app.
    """
    directory.mkdir()
    model_path = directory / _MODEL_FILE
    model_path.write_bytes(model)
    predictor = Predictor(model_path)
    options = predictor.decode_options
    if options.float_white_level or options.white_level not in (None, _FULL_16_BIT_RANGE):
        logger.warning(
            "This model was trained on images of more than 8 bits per sample, which browsers "
            "cannot decode at full depth. The web app accepts 8-bit images only."
        )
    assets = {
        "model": _describe_asset(_MODEL_FILE, model),
        "wasm": _describe_asset(_WASM_FILE, runtime.wasm),
    }
    config = {"name": name} | _describe_model(predictor) | assets
    static_directory = resources.files(__package__) / "static"
    files = {file.name: file.read_bytes() for file in static_directory.iterdir()}
    files[_SCRIPT_FILE] = runtime.script
    files["config.json"] = json.dumps(config, indent=1).encode()
    files["manifest.json"] = json.dumps(_build_manifest(name), indent=1).encode()
    files |= {f"icon-{size}.png": render_icon(size) for size in _ICON_SIZES}
    header = _build_precache_header(files, assets)
    files[_SERVICE_WORKER_FILE] = header + files[_SERVICE_WORKER_FILE]
    files[_WASM_FILE] = runtime.wasm
    for path, content in files.items():
        (directory / path).write_bytes(content)
    return model_path


def _describe_model(predictor: Predictor) -> dict[str, Any]:
    """Return the model's metadata, which ONNX Runtime Web cannot read from the model file."""
    rule = predictor.decision_rule
    thresholds = rule.resolve_thresholds(len(predictor.labels)).tolist()
    return {
        "labels": predictor.labels,
        "multiLabel": rule.is_multi_label,
        "thresholds": [value if value <= 1 else None for value in thresholds],
        "size": predictor.size,
        "resample": predictor.resample,
        "decoding": predictor.decode_options.to_dict(),
    }


def _describe_asset(path: str, content: bytes) -> dict[str, Any]:
    """Return a large file's cache-busting URL, size and Subresource Integrity hash."""
    digest = hashlib.sha256(content).digest()
    return {
        "url": f"{path}?v={digest.hex()[:16]}",
        "byteCount": len(content),
        "integrity": f"sha256-{base64.b64encode(digest).decode()}",
    }


def _build_manifest(name: str) -> dict[str, Any]:
    """Return the web app manifest. Its URLs are relative, so any subdirectory can host it."""
    return {
        "name": name,
        "short_name": name,
        "description": "Labels photos on this device, without a connection.",
        "start_url": "./",
        "scope": "./",
        "display": "standalone",
        "theme_color": THEME_COLOR,
        "background_color": THEME_COLOR,
        "icons": [
            {
                "src": f"icon-{size}.png",
                "sizes": f"{size}x{size}",
                "type": "image/png",
                "purpose": "any maskable",
            }
            for size in _ICON_SIZES
        ],
    }


def _build_precache_header(files: Mapping[str, bytes], assets: Mapping[str, Any]) -> bytes:
    """Return the JavaScript that defines the service worker's version and the files to cache."""
    precache = {
        # config.json has the hashes of the assets, so the version depends on every file.
        "version": compute_digest(b"".join(files[path] for path in sorted(files))),
        "files": sorted(files.keys() - {_SERVICE_WORKER_FILE}),
        "assets": list(assets.values()),
    }
    return f"const PRECACHE = {json.dumps(precache)};\n".encode()
