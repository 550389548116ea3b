"""The limits that Linux's control groups set for this process."""

from contextlib import suppress
from pathlib import Path

import psutil

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(membership: Path) -> set[Path]:
    """The process's own control group, such as a systemd unit's, and all above it."""
    try:
        own = [Path(line.split(":", 2)[-1].lstrip("/")) for line in membership.read_text().splitlines()]
    except OSError:
        own = []
    return {Path(), *own, *(parent for path in own for parent in path.parents)}


def cpu_quota(root: Path = ROOT, membership: Path = MEMBERSHIP) -> int | None:
    """The tightest, in cores."""
    quotas = []
    for group in _groups(membership):
        old = root / "cpu" / group
        for files in ([root / group / "cpu.max"], [old / "cpu.cfs_quota_us", old / "cpu.cfs_period_us"]):
            try:
                quota, period = (int(word) for file in files for word in file.read_text().split())
            except (OSError, ValueError):  # the other cgroup version, or a quota of "max"
                continue
            if quota > 0:
                quotas.append(max(1, quota // period))
    return min(quotas, default=None)


def available_memory(root: Path = ROOT, membership: Path = MEMBERSHIP) -> int:
    """Bytes that the machine has free, or fewer if a limit is nearer. Cached files count as free."""
    free = [psutil.virtual_memory().available]
    for group in _groups(membership):
        versions = (root / group, "memory.max", "anon"), (root / "memory" / group, "memory.limit_in_bytes", "total_rss")
        for folder, limit, used in versions:
            with suppress(OSError, ValueError, KeyError):  # the other cgroup version, or a limit of "max"
                usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free.append(int((folder / limit).read_text()) - int(usage[used]))
    return min(free)
