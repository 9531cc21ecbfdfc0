"""How much Hypothesis tries: a little, always the same, unless `OPSMITH_FUZZ` asks for a long run."""

import os

from hypothesis import HealthCheck, settings


def examples(quick, long):
    """`OPSMITH_FUZZ` is a factor on the long run's number of examples."""
    factor = float(os.environ.get("OPSMITH_FUZZ") or 0)
    size = {"max_examples": max(1, round(long * factor))} if factor else {"max_examples": quick}
    return settings(**size, derandomize=not factor, deadline=None, suppress_health_check=list(HealthCheck))
