"""The pytest plugin. pytest loads it in every run, so it imports no exporter's library and no runtime."""

import re
import zlib
from collections.abc import Generator

import pytest

from .assertions import MetricsMismatch
from .budgets import Metrics

_WATCHED = pytest.StashKey[Metrics]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tapewatch").addoption(
        "--update-baselines",
        action="store_true",
        help="Write the files that metrics.assert_baseline() compares with.",
    )


def _baseline_name(node_id: str) -> str:
    """Each test has a file of its own, so that tests which run side by side never write the same one."""
    name = node_id.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:100]
    return f"{safe}.json" if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}.json"


@pytest.fixture
def metrics(request: pytest.FixtureRequest) -> Generator[Metrics, None, None]:
    """What happens to tapewatch's metrics during this test: `metrics.delta(name, **labels)` and assertions."""
    view = request.node.stash[_WATCHED] = Metrics()
    view._baseline_file = (
        request.path.parent / "baselines" / request.path.stem / _baseline_name(request.node.nodeid)
    )
    view._updates_baselines = request.config.getoption("--update-baselines")
    yield view
    view._close()
    view._stop_watching_memory()
    del request.node.stash[_WATCHED]  # Items live as long as the session, and a snapshot can be large.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A plain `assert metrics.delta(...) == 3` that fails also gets the table of what moved."""
    report = yield
    view = item.stash.get(_WATCHED, None)
    explained = call.excinfo is not None and call.excinfo.errisinstance(MetricsMismatch)
    if view is not None and report.when == "call" and report.failed and not explained:
        view._has_warned = True  # Under -W error, a warning here would end the session.
        report.sections.append(("Metrics during the test", view.changes()))
    return report
