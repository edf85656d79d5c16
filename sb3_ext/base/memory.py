"""How much more memory this process may take, and whether a replay buffer fits into it."""

from pathlib import Path
from typing import Any

import psutil
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext.arrays import parts_of
from sb3_ext.replay import CompactReplayBuffer

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def require_room(buffer: ReplayBuffer, steps: float, observations: Any, next_observations: Any) -> None:
    """Refuse a run whose replay cannot hold ``steps`` more transitions like these."""
    if isinstance(buffer, CompactReplayBuffer):
        size = buffer.bytes_per_transition(observations, next_observations)
    else:
        size = sum(part[0].nbytes for part in parts_of(observations)) * (1 if buffer.optimize_memory_usage else 2)
    count = int(min((buffer.buffer_size - buffer.size()) * buffer.n_envs, steps))
    # Asking the system costs more than a short call of learn does.
    if count * size > 2**24 and count * size > (available := available_memory()):
        raise MemoryError(
            f"The replay buffer needs {count * size / 1e9:,.2f} GB for {count:,} transitions, but only "
            f"{available / 1e9:,.2f} GB of memory is available. Lower buffer_size to {available // size:,} or less."
        )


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
