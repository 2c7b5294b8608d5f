"""Telemetry opt-outs, OpenMP's spin limit and the cgroup CPU quota."""

import os
import subprocess
import sys

import pytest
import torch

from tellapart.backends.libraries import configure_libraries
from tellapart.utils import concurrency
from tellapart.utils.concurrency import _get_quota_core_count, get_core_count
from tellapart.utils.cpu_quota import read_cpu_quota
from tellapart.utils.environment import set_environment_defaults

VARIABLE_PREFIXES = ("ORT_", "HF_HUB_DISABLE_TELEMETRY", "OMP_", "GOMP_", "KMP_", "OPENBLAS_")

# The audit hook raises before a library can be loaded with its telemetry enabled.
IMPORT_SCRIPT = """
import os, sys

def check_import(event, arguments):
    if event == "import" and arguments[0] in ("onnxruntime", "huggingface_hub", "numpy", "torch"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"

sys.addaudithook(check_import)
import tellapart.utils.onnx_runtime
from huggingface_hub import constants
assert constants.HF_HUB_DISABLE_TELEMETRY
"""


@pytest.fixture
def variables(monkeypatch):
    """Replace os.environ with a copy that has none of the variables under test."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(VARIABLE_PREFIXES)}
    monkeypatch.setattr(os, "environ", kept)
    return kept


@pytest.fixture
def one_cpu_quota(monkeypatch, variables):
    monkeypatch.setattr(concurrency, "read_cpu_quota", lambda: 0.5)
    _get_quota_core_count.cache_clear()
    yield
    _get_quota_core_count.cache_clear()


def test_telemetry_is_disabled_before_dependencies_are_imported(variables, tmp_path):
    home = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], env=variables | home, check=True)
    assert list(tmp_path.iterdir()) == []  # no device identifier and no event queue


def test_spin_count_reaches_the_openmp_runtime(variables):
    if sys.platform != "linux":
        pytest.skip("only PyTorch's Linux builds use GNU's OpenMP runtime")
    result = subprocess.run(
        [sys.executable, "-c", "import tellapart.utils.devices"],
        env=variables | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "GOMP_SPINCOUNT = '3000'" in result.stderr


def test_user_wait_policy_is_not_overridden(variables):
    variables["OMP_WAIT_POLICY"] = "active"
    set_environment_defaults()
    assert not {"GOMP_SPINCOUNT", "KMP_BLOCKTIME"} & variables.keys()


def test_user_spin_count_is_kept(variables):
    variables["GOMP_SPINCOUNT"] = "7"
    set_environment_defaults()
    assert variables["GOMP_SPINCOUNT"] == "7"


def test_quota_limits_thread_pools(two_threads, one_cpu_quota, variables):
    set_environment_defaults()
    assert get_core_count() == 1
    assert variables["OPENBLAS_NUM_THREADS"] == "1"
    with configure_libraries():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


def test_user_thread_count_overrides_quota(two_threads, one_cpu_quota, variables):
    variables["OMP_NUM_THREADS"] = "2"
    set_environment_defaults()
    assert "OPENBLAS_NUM_THREADS" not in variables
    with configure_libraries():
        assert torch.get_num_threads() == 2


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "mount_root", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", "/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", "/", {"a/cpu.max": "100000 50000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", "/", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "300000 100000"}, 3),
        ("0::/a", "/", {"sibling/cpu.max": "100000 100000"}, None),
        ("0::/", "/", {"cpu.max": "malformed"}, None),
        ("3:cpu,cpuacct:/docker/x", "/docker/x", make_v1_files(".", "50000"), 0.5),
        ("3:cpu:/a/b", "/", make_v1_files("a", "200000") | make_v1_files("a/b", "-1"), 2),
        ("3:cpu:/", "/", make_v1_files(".", "-1"), None),
        ("3:cpuset:/a", "/", make_v1_files("a", "200000"), None),
    ],
)
def test_quota_is_minimum_over_cgroup_ancestors(tmp_path, membership, mount_root, files, expected):
    mount_point = tmp_path / "cgroup mount"
    for name, text in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(text + "\n")
    file_system = "cgroup2" if membership.startswith("0:") else "cgroup"
    escaped = str(mount_point).replace(" ", "\\040")
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"37 20 0:33 {mount_root} {escaped} rw shared:4 - {file_system} cgroup rw\n"
    )
    assert read_cpu_quota(tmp_path) == expected


def test_system_without_cgroups_has_no_quota(tmp_path):
    assert read_cpu_quota(tmp_path) is None
