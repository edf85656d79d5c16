"""How much more memory this process may take."""

from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def available_memory() -> int:
    """In bytes. A container or a cluster job is held to its control group's limit, not the machine's."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _cgroup_limits())])


def _cgroup_limits() -> list[int]:
    files: list[Path] = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            files += CGROUP_ROOT / level / "memory.max", CGROUP_ROOT / "memory" / level / "memory.limit_in_bytes"
    limits = (file.read_text().strip() for file in files if file.exists())
    return [int(limit) for limit in limits if limit.isdigit()]
