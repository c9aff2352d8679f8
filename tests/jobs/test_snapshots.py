"""The supervisor's side of the socket, with this test in the place of a job's processes."""

import itertools
import json
import math
import random
import socket
from contextlib import ExitStack

import pytest

from tapewatch import exporters, monitoring
from tapewatch.jobs.watch import Watch
from tapewatch.monitoring import CollectionRegistry, Counter, DoubleCounter, DoubleGauge, Sampler
from tapewatch.monitoring.processes import merge, protocol
from tapewatch.monitoring.processes.changes import Changes
from tapewatch.monitoring.testing import Metrics

DROPPED = "/tapewatch/run/dropped_snapshots"


class Peer:
    def __init__(self, watch, pid, rank):
        self.registry, self.rank, self._watch = CollectionRegistry(), rank, watch
        self._changes = Changes(self.registry, inherited=False)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(protocol.receiver_path(watch.folder))
        self.write(protocol.encode(protocol.Hello(protocol.VERSION, pid, 0)))

    def lines(self):
        snapshots = (
            protocol.Snapshot(0, self.rank, False, 0.0, *batch, [], "", False, False)
            for batch in self._changes.take(callbacks=True)
        )
        return list(map(protocol.encode, snapshots))

    def write(self, data):
        for start in range(0, len(data), 4096):
            self.socket.sendall(data[start : start + 4096])
            self._watch.drain()

    def send(self):
        self.write(b"".join(self.lines()))

    def exit(self):
        self.socket.close()
        self._watch.drain()

    def declare(self, kind, *arguments, **options):
        return kind(*arguments, **options, registry=self.registry)


@pytest.fixture
def watch():
    watch = Watch(say=len)
    yield watch
    watch.close()


@pytest.fixture
def connect(watch):
    pids = itertools.count(1)
    with ExitStack() as stack:

        def connect(rank=None):
            peer = Peer(watch, next(pids), rank)
            stack.callback(peer.socket.close)
            return peer

        yield connect


def series(watch, name):
    points = watch.collect_metrics(names=[name]).point_set_map[name].points
    return {tuple(point.labels.values()): point.value for point in points}


def test_totals_are_exact_and_never_fall_through_exits_and_removals(watch, connect):
    generator, peers, expected = random.Random(0), [], {}
    for _ in range(600):
        if not peers or generator.random() < 0.1:
            peers.append(connect(generator.choice([0, 1])))
        peer, key, amount = generator.choice(peers), generator.choice("abc"), generator.randrange(5)
        counter = peer.declare(Counter, "/app/n", "N.", "key")
        counter.get_cell(key).increase_by(amount)
        peer.declare(DoubleCounter, "/app/d", "D.", "key").get_cell(key).increase_by(amount / 4)
        peer.declare(Sampler, "/app/s", monitoring.ExplicitBuckets([2]), "S.", "key").get_cell(key).add(
            amount
        )
        expected.setdefault((key, str(peer.rank)), []).append(amount)
        peer.send()
        if (luck := generator.random()) < 0.1:
            peers.remove(peer)
            peer.exit()
        elif luck < 0.3:
            counter.remove_cell(key)
        assert series(watch, "/app/n") == {labels: sum(amounts) for labels, amounts in expected.items()}
    assert series(watch, "/app/d") == {labels: sum(amounts) / 4 for labels, amounts in expected.items()}
    for labels, histogram in series(watch, "/app/s").items():
        amounts = expected[labels]
        assert histogram[:5] == (
            min(amounts),
            max(amounts),
            len(amounts),
            sum(amounts),
            sum(x * x for x in amounts),
        )
        assert histogram.bucket == [sum(x <= 2 for x in amounts), sum(x > 2 for x in amounts)]


def test_only_what_changed_is_sent(connect):
    peer = connect()
    counter = peer.declare(Counter, "/app/n", "N.", "key")
    peer.declare(DoubleGauge, "/app/g", "G.").get_cell().set(math.nan)
    for key in range(1200):
        counter.get_cell(str(key))
    assert len(peer.lines()) == 3
    counter.get_cell("7").increase_by(1)
    ((declared, rows),) = (json.loads(line)[4:6] for line in peer.lines())
    assert (declared, list(rows), [row[:2] for row in rows["/app/n"]]) == ([], ["/app/n"], [[["7"], 1]])


def test_a_gauge_has_the_latest_value_and_follows_its_process_to_a_rank(watch, connect):
    first, second = connect(), connect()
    gauges = [peer.declare(DoubleGauge, "/app/g", "G.") for peer in (first, second)]
    for peer, gauge, value in zip((first, second), gauges, (1, 2), strict=True):
        gauge.get_cell().set(value)
        peer.send()
    gauges[0].remove_cell()
    first.send()
    assert series(watch, "/app/g") == {(): 2}
    second.rank = 3
    second.send()
    assert series(watch, "/app/g") == {("3",): 2}
    gauges[1].unregister()
    second.send()
    assert series(watch, "/app/g") == {}


def test_a_metrics_own_rank_label_is_renamed(watch, connect):
    peer = connect(1)
    peer.declare(Counter, "/app/n", "N.", "rank").get_cell("top").increase_by(1)
    peer.send()
    assert Metrics(watch).total("/app/n", exported_rank="top", rank="1") == 1


def test_workers_share_their_ranks_limit_of_cells(watch, connect):
    for key in "abcde":
        peer = connect()
        peer.declare(Counter, "/app/n", "N.", "key", max_cells=2).get_cell(key).increase_by(1)
        peer.send()
    assert series(watch, "/app/n") == {("a",): 1, ("b",): 1, (monitoring.OVERFLOW_LABEL,): 3}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (DoubleGauge, "/app/n"),
        (Counter, "/app_n"),
        (Counter, "/tapewatch/train/loss"),
        (Counter, "/tapewatch_run_stalls"),
    ],
)
def test_a_metric_that_clashes_is_dropped_and_the_rest_are_kept(watch, connect, kind, name):
    first, second, metrics = connect(), connect(), Metrics(watch)
    first.declare(Counter, "/app/n", "N.").get_cell().increase_by(1)
    first.send()
    second.declare(kind, name, "Other.").get_cell()
    second.declare(Counter, "/app/other", "Other.").get_cell().increase_by(2)
    second.send()
    assert [
        metrics.delta("/app/n"),
        metrics.delta("/app/other"),
        metrics.delta(DROPPED, reason="conflict"),
    ] == [1, 2, 1]


def test_series_past_the_limit_are_dropped_and_counted(watch, connect, monkeypatch):
    monkeypatch.setattr(merge, "MAX_SERIES", 10)
    peer = connect()
    for key in range(20):
        peer.declare(Counter, "/app/n", "N.", "key").get_cell(str(key))
    peer.send()
    assert (len(series(watch, "/app/n")), Metrics(watch).total(DROPPED, reason="limit")) == (10, 1)


def test_an_oversized_snapshot_is_dropped_and_the_next_is_read(watch, connect):
    peer, metrics = connect(), Metrics(watch)
    peer.write(b"[" * (protocol.MAX_LINE_BYTES + 100_000) + b"\n" + b"[" * 100_000 + b"\n")
    peer.declare(Counter, "/app/n", "N.").get_cell().increase_by(1)
    peer.send()
    assert [metrics.delta(DROPPED, reason=reason) for reason in ("too_large", "malformed")] == [1, 1]
    assert metrics.delta("/app/n") == 1


def places(value, path=()):
    yield path
    for key, part in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from places(part, (*path, key))


def test_no_damage_to_a_snapshot_can_spoil_the_exports(watch, connect, tmp_path):
    from tapewatch.exporters.otlp.points import Stream

    model = connect(0)
    model.declare(Counter, "/app/NAME/n", "N.", "key").get_cell("a").increase_by(1)
    model.declare(DoubleCounter, "/app/NAME/d", "D.").get_cell().increase_by(1)
    model.declare(monitoring.StringGauge, "/app/NAME/t", "T.").get_cell().set("a")
    model.declare(Sampler, "/app/NAME/s", monitoring.ExplicitBuckets([2]), "S.").get_cell().add(1)
    model.declare(monitoring.PercentileSampler, "/app/NAME/p", "P.", percentiles=[50]).get_cell().add(1)
    (line,) = model.lines()
    wrong = [None, -1, 2**64, 10**400, math.inf, "\ud800", [], {}, True]
    generator, peer, sent = random.Random(0), connect(0), 0
    for path in list(places(json.loads(line)))[1:]:
        for value in generator.sample(wrong, 4):
            sent += 1
            part = damaged = json.loads(line.replace(b"NAME", b"m%d" % sent))
            for key in path[:-1]:
                part = part[key.replace("NAME", f"m{sent}") if isinstance(key, str) else key]
            part[path[-1]] = value
            peer.write(json.dumps(damaged).encode() + b"\n")
    metrics = Metrics(watch)
    dropped = metrics.total(DROPPED, reason="malformed")
    assert (dropped + metrics.total("/tapewatch/run/snapshots"), dropped > sent / 2) == (sent, True)
    exporters.write_textfile(tmp_path / "run.prom", registry=watch).close()
    assert metrics.delta("/tapewatch/export/failures") == 0
    assert Stream(watch, delta=False).rows()
