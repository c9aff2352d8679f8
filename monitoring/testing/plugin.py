"""The pytest plugin. pytest loads it in every run, so it imports no exporter's library and no runtime."""

from collections.abc import Generator

import pytest

from .assertions import Metrics, MetricsMismatch

_WATCHED = pytest.StashKey[Metrics]()


@pytest.fixture
def metrics(request: pytest.FixtureRequest) -> Generator[Metrics, None, None]:
    """What happens to tapewatch's metrics during this test: `metrics.delta(name, **labels)` and assertions."""
    view = request.node.stash[_WATCHED] = Metrics()
    yield view
    view._close()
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
