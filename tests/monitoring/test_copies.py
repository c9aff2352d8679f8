"""A model that holds a metric can be copied and pickled, and its copy reports to the same place."""

import copy
import pickle
from types import SimpleNamespace

import pytest

from tapewatch import exporters
from tapewatch import monitoring as m


def repickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [copy.deepcopy, repickle])
def test_a_copied_model_counts_in_the_same_cells(registry, watched, clone):
    calls = m.Counter("/app/calls", "", "layer", "side", registry=registry)
    calls.note = "mine"
    cell = calls.get_cell("a", "b")
    cell.increase_by(1)
    parts = {"metric": calls, "cell": cell, "add": cell.increase_by, "find": calls.get_cell}
    model = clone(SimpleNamespace(**parts, registry=registry))
    model.metric.get_cell("a", "b").increase_by(10)
    model.cell.increase_by(100)
    model.add(1000)
    model.find("a", "b").increase_by(10_000)
    assert (watched.delta(calls), model.metric.note) == (11_111, "mine")
    assert model.registry is model.metric.registry is registry


@pytest.mark.parametrize("clone", [copy.deepcopy, repickle])
def test_a_timer_copied_within_its_block_times_its_own_blocks(registry, clone, monkeypatch):
    clock = iter([0, 1000, 3000, 7000])
    monkeypatch.setattr(m.timer, "time", SimpleNamespace(perf_counter_ns=lambda: next(clock)))
    cell = m.Counter("/app/busy", "", registry=registry).get_cell()
    with m.MonitoredTimer(cell, "section") as timer, clone(timer):
        pass
    assert (cell.value(), m.MonitoredTimerSections) == (2 + 7, [])


def test_another_process_gets_the_definitions_and_counts_from_zero(registry, run_python, tmp_path):
    wait = m.Sampler("/app/wait", m.ExplicitBuckets([1]), "Wait.", unit="s", registry=registry)
    wait.get_cell().add(5)
    depth = m.CallbackGauge("/app/depth", "", value_type=int, registry=registry)
    depth.get_cell().set(lambda: 1)
    shared = m.Counter("/app/pickled", "As it was.")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps((wait.get_cell(), shared)))
    shared.unregister()
    run_python("""
        import pickle
        from tapewatch import monitoring as m
        ours = m.Counter("/app/pickled", "Edited since.")
        cell, shared = pickle.load(open("model.pickle", "rb"))
        assert shared.get_cell() is ours.get_cell()
        cell.add(0.5)
        assert cell.value().bucket == [1, 0]
        assert pickle.load(open("model.pickle", "rb"))[0] is cell
    """)
    (tmp_path / "registry.pickle").write_bytes(pickle.dumps(registry))
    names = run_python("import pickle; print(*pickle.load(open('registry.pickle', 'rb')).descriptors())")
    assert names == "/app/depth /app/wait"


def test_unpickling_does_not_bring_back_what_was_unregistered(registry):
    gone = m.Counter("/app/gone", "", registry=registry)
    gone.unregister()
    repickle(gone).get_cell().increase_by(1)
    assert registry.descriptors() == {}


def test_a_running_exporter_is_shared_by_copies_and_refuses_to_be_pickled(registry, tmp_path):
    with (
        exporters.serve_prometheus(0, registry=registry) as server,
        exporters.write_textfile(tmp_path / "job.prom", registry=registry) as pusher,
    ):
        for exporter in (server, pusher, exporters.OtlpProducer(registry)):
            assert copy.deepcopy([exporter])[0] is copy.copy(exporter) is exporter
            with pytest.raises(TypeError, match=f"{type(exporter).__name__} cannot be pickled"):
                pickle.dumps(exporter)
    assert list(repickle(exporters.PrometheusCollector(registry)).describe())
