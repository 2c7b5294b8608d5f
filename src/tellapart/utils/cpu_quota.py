"""The CPU quota that Linux control groups (cgroups) impose on this process."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# The files that hold the quota and the period, in microseconds, by file system type.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def read_cpu_quota(process_directory: Path = Path("/proc/self")) -> float | None:
    """Return the smallest quota of the process's cgroup and its ancestors, in CPUs.

    Return None if there is no quota, or if the system has no cgroups.
    """
    quotas = []
    with suppress(OSError, ValueError):
        for directory, file_system in _find_cgroup_directories(process_directory):
            # The root cgroup has no such files. "Unlimited" is "max" in v2 and -1 in v1.
            with suppress(OSError, ValueError):
                texts = [(directory / name).read_text() for name in _QUOTA_FILES[file_system]]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas, default=None)


def _find_cgroup_directories(process_directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield the process's CPU cgroup and its visible ancestors, with the file system type."""
    cgroup_paths = {}
    for line in _read_lines(process_directory / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)

    for line in _read_lines(process_directory / "mountinfo"):
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system = file_system_fields.partition(" ")[0]
        if file_system not in cgroup_paths:
            continue
        # A container usually has only its own subtree mounted, which starts at `mount_root`.
        mount_root, mount_point = map(_unescape_octal, mount_fields.split(" ")[3:5])
        if cgroup_paths[file_system].is_relative_to(mount_root):
            relative_path = cgroup_paths[file_system].relative_to(mount_root)
            for ancestor in (relative_path, *relative_path.parents):
                yield Path(mount_point, ancestor), file_system


def _read_lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").splitlines()


def _unescape_octal(field: str) -> str:
    """Decode mountinfo's three-digit octal escapes of spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
