"""Numba's kernel cache, its recovery from damage, and training from two threads."""

import os
import runpy
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from support.paths import REPOSITORY_ROOT
from tellapart.backends import libraries
from tellapart.backends.cpu.kernels.cache import hash_sources
from tellapart.backends.libraries import configure_libraries

SCRIPTS_DIRECTORY = REPOSITORY_ROOT / "tests" / "support" / "scripts"


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "example.py"
    shutil.copy(SCRIPTS_DIRECTORY / "example_kernel.py", path)
    assert count_cache_hits(path) == 0
    return path


def count_cache_hits(module_path):
    """Load and run the kernel as a new process would."""
    hash_sources.cache_clear()
    increment = runpy.run_path(str(module_path), run_name=__name__)["increment"]
    values = np.zeros(1)
    increment(values)
    assert values[0] == 1
    return increment.stats.cache_hits.total()


def flip_middle_byte(content):
    damaged = bytearray(content)
    damaged[len(content) // 2] ^= 0xFF
    return damaged


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[: len(content) // 2], flip_middle_byte],
    ids=["empty", "truncated", "corrupt"],
)
def test_damaged_cache_file_is_recompiled_and_replaced(module_path, suffix, damage):
    (path,) = module_path.parent.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert count_cache_hits(module_path) == 0
    assert count_cache_hits(module_path) == 1


def test_edit_to_sibling_module_invalidates_cache(module_path):
    assert count_cache_hits(module_path) == 1
    module_path.with_name("helpers.py").write_text("LANES = 8")
    assert count_cache_hits(module_path) == 0


@pytest.mark.slow
def test_freshly_compiled_and_cached_kernels_are_bit_identical(tmp_path):
    """AVX-512 is disabled, which also tests the narrower vectors of most laptops."""
    features = get_host_cpu_features()
    features.update(
        {name: False for name in features if name.startswith(("avx512", "amx", "avx10"))}
    )
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CPU_FEATURES": features.flatten(),
        "OMP_NUM_THREADS": "2",
    }
    command = [sys.executable, SCRIPTS_DIRECTORY / "kernel_digest.py"]
    fresh_digest = subprocess.check_output(command, env=environment)
    assert list(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output(command, env=environment) == fresh_digest


@pytest.mark.timeout(10)
def test_configure_libraries_is_reentrant():
    with configure_libraries(), configure_libraries():
        assert libraries.cv2.getNumThreads() <= 1


@pytest.mark.slow
def test_trainings_in_two_threads_match_a_single_training(photos, tmp_path):
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, SCRIPTS_DIRECTORY / "concurrent_training.py", photos, tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
