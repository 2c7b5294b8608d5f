"""The distribution in packaging/runtime, which has no PyTorch."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.datasets import CLASS_NAMES, write_leaves
from support.paths import REPOSITORY_ROOT, RUN_FIXTURES

MAX_INSTALLED_BYTES = 300_000_000
OMITTED_MODULES = "cv2 huggingface_hub matplotlib numba onnx scipy sklearn timm torch".split()
USE_RUNTIME = """
import sys
run, photos, report, *omitted_modules = sys.argv[1:]
sys.modules.update(dict.fromkeys(omitted_modules))  # Importing one now raises ImportError.
import tellapart, tellapart.cli.app, tellapart.server.main
tellapart.cli.app.create_app()
model = tellapart.load(run)
print(len(model.predict(photos)), model.evaluate(photos, report=report).images)
"""


def copy_docker_context(directory):
    """Copy only the files that the Dockerfile's build stage copies."""
    dockerfile = (REPOSITORY_ROOT / "Dockerfile").read_text()
    for sources in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE):
        for source in sources.split():
            copy = shutil.copytree if (REPOSITORY_ROOT / source).is_dir() else shutil.copy
            copy(REPOSITORY_ROOT / source, directory / source)


def test_runtime_features_import_no_omitted_module(tmp_path):
    write_leaves(tmp_path / "photos", dict.fromkeys(CLASS_NAMES, 1), seed=7)
    arguments = [RUN_FIXTURES / "2", tmp_path / "photos", tmp_path / "report.html"]
    command = [sys.executable, "-c", USE_RUNTIME, *arguments, *OMITTED_MODULES]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.stdout == "3 3\n", result.stderr


@pytest.mark.slow
def test_new_environment_is_small_and_passes_the_runtime_tests(tmp_path):
    copy_docker_context(tmp_path)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run_module(python, *arguments):
        command = [python, "-m", *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    run_module(sys.executable, "venv", "environment")
    python = tmp_path / "environment" / "bin" / "python"
    install = ["pip", "install", "--quiet", "--constraint", "constraints.txt"]
    run_module(python, *install, "./packaging/runtime")
    installed_paths = (tmp_path / "environment").rglob("*")
    assert sum(path.lstat().st_size for path in installed_paths) < MAX_INSTALLED_BYTES

    run_module(python, *install, "pytest")
    run_module(python, "pytest", REPOSITORY_ROOT / "packaging" / "runtime")
