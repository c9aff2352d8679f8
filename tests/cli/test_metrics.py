import json

from support.command import run
from support.prometheus import fetch, promtool_check_metrics
from tapewatch import exporters, monitoring
from tapewatch.monitoring import catalogue


def test_the_whole_catalogue_passes_promtool_under_the_names_that_are_listed(registry):
    for builtin in catalogue.BUILTINS:
        metric = builtin.on(registry)
        cell = metric.get_cell(*["x"] * len(metric.descriptor.label_names))
        if metric.descriptor.is_counter:
            cell.increase_by(1)
        elif isinstance(metric, monitoring.Sampler):
            cell.add(0.01)
        elif isinstance(metric, monitoring.StringGauge):
            cell.set("x")
        else:
            cell.set((lambda: 1) if isinstance(metric, monitoring.CallbackGauge) else 1)
    with exporters.serve_prometheus(port=0, registry=registry) as server:
        page = fetch(server.url)
    promtool_check_metrics(page)
    listed = json.loads(run("metrics", "--json").stdout)
    assert len(listed) == len(catalogue.BUILTINS)
    series = {line.partition("{")[0].partition(" ")[0] for line in page.splitlines()}
    for metric in listed:
        assert metric["prometheus_name"] + "_count" * (metric["kind"] == "sampler") in series


def test_a_word_narrows_the_list():
    assert run("metrics", "op_errors").stdout.splitlines()[:2] == [
        "/tapewatch/op/errors  (counter)",
        "    tapewatch_op_errors_total{op, device, code}",
    ]
    assert run("metrics", "no such thing").returncode == 2


def test_the_markdown_table_has_a_row_for_each_metric():
    rows = run("metrics", "--format", "markdown").stdout.splitlines()[2:]
    assert [row.split("`")[1] for row in rows] == list(catalogue.descriptors())
