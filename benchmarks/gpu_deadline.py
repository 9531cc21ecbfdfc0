"""The time after which a step of `gpu_checks` starts nothing new, and a pytest plugin that keeps to it."""

import math
import os
import time
import zlib
from typing import Any

DEADLINE = "OPSMITH_DEADLINE"  # the variable that holds it, in seconds since the epoch
UNFINISHED = os.EX_TEMPFAIL  # the exit status of a step that passed as far as it came
MOST_WORKERS = 16  # each has a CUDA context, of some hundreds of MB
_REASON = "time is up"


def seconds_left() -> float:
    return float(os.environ.get(DEADLINE, math.inf)) - time.time()


def scattered(name: str) -> int:
    """A key for an order in which any first part is a fair sample."""
    return zlib.crc32(name.encode())


def pytest_collection_modifyitems(items: list[Any]) -> None:
    items.sort(key=lambda item: scattered(item.nodeid))


def pytest_runtest_setup() -> None:
    import pytest

    if seconds_left() < 0:
        pytest.skip(_REASON)


def pytest_sessionfinish(session: Any) -> None:
    if hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    late = sum(_REASON in str(report.longrepr) for report in reporter.stats.get("skipped", ()))
    if late:
        reporter.write_line(f"\n{late} tests were left out for lack of time")
        session.exitstatus = session.exitstatus or UNFINISHED
