"""Refuse a job that cannot fit before it begins."""

from pathlib import Path
from typing import Any

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def capacity(device: Any = None) -> float:
    """The bytes of a device's memory or, by default and for a CPU, of the host's."""
    if device is not None and (limit := (device.memory_stats() or {}).get("bytes_limit")):
        return limit
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else float("inf"))


def require_room(size: float, what: str, remedy: str, device: Any = None) -> None:
    """Raise `ValueError` if `what` takes over 80% of the memory."""
    if size > 0.8 * (room := capacity(device)):
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, over 80% of the {room / 1e9:,.1f} GB of "
            f"memory. {remedy}."
        )
