"""Prints what the benchmarks measure besides time."""

import pytest

_EXTRAS: dict[str, dict[str, object]] = {}


@pytest.fixture(autouse=True)
def _keep_extras(request, benchmark):
    yield
    if benchmark.extra_info:
        _EXTRAS[request.node.name] = benchmark.extra_info


def pytest_terminal_summary(terminalreporter):
    """After the tables of times."""
    for name, figures in _EXTRAS.items():
        terminalreporter.write_line(f"{name}: {figures}")
