"""From a declared dashboard to Grafana's JSON."""

import itertools
import json
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from ..monitoring import catalogue
from . import promql
from .layout import Dashboard, Panel

_GRID = 24
_TAG = "tapewatch"
_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
# A process that trains, runs ops or exports has one of these. A pattern over all names would be slow to list.
_SIGNS_OF_LIFE = "|".join(
    promql.name(metric)
    for metric in (catalogue.TRAIN_STEPS, catalogue.TENSOR_LIVE, catalogue.EXPORT_ATTEMPTS)
)


def render(declared: Dashboard) -> str:
    board = (
        dashboard.Dashboard(f"tapewatch / {declared.title}")
        .uid(f"tapewatch-{declared.name}")
        .description(declared.sentence)
        .tags([_TAG])
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("tapewatch")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags([_TAG])
            .include_vars(True)
            .keep_time(True)
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", f'{{__name__=~"{_SIGNS_OF_LIFE}"}}'))
        .with_variable(_variable("instance", f'{{__name__=~"{_SIGNS_OF_LIFE}", job=~"$job"}}'))
    )
    ids = itertools.count(1)
    for title, panels in declared.rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel, width in _with_widths(panels):
            board.with_panel(_panel(panel).id(next(ids)).span(width))
    built = json.loads(json.dumps(board.build(), cls=JSONEncoder))
    for link in built["links"]:
        # The SDK always sets this, and from version 12.3 Grafana then moves the links into a menu.
        del link["placement"]
    return json.dumps(built, indent=2, sort_keys=True) + "\n"


def _variable(label: str, series: str) -> dashboard.QueryVariable:
    """Grafana escapes the values of a variable that takes several, so that each matches only itself."""
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )


def _with_widths(panels: Sequence[Panel]) -> Iterator[tuple[Panel, int]]:
    """Lines of up to six stats or three graphs, as even as can be, each filling the grid."""
    for is_stat, group in itertools.groupby(panels, lambda panel: panel.is_stat):
        left = list(group)
        for lines in range(-(-len(left) // (6 if is_stat else 3)), 0, -1):
            count = -(-len(left) // lines)
            line, left = left[:count], left[count:]
            for at, panel in enumerate(line):
                yield panel, _GRID // count + (at < _GRID % count)


def _panel(declared: Panel) -> timeseries.Panel | stat.Panel | heatmap.Panel:
    panel = _stat(declared) if declared.is_stat else _graph(declared)
    panel.title(declared.title).description(declared.sentence).datasource(_SOURCE)
    if declared.if_empty is not None:
        panel.no_value(declared.if_empty)
    for letter, (legend, expr) in zip(ascii_uppercase, declared.queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).datasource(_SOURCE).expr(expr).legend_format(legend)
        if declared.kind == "heatmap":
            query.format(PromQueryFormat.HEATMAP)
        panel.with_target(query.instant() if declared.is_stat else query.range())
    return panel


def _graph(declared: Panel) -> timeseries.Panel | heatmap.Panel:
    if declared.kind == "heatmap":
        return (
            heatmap.Panel()
            .height(8)
            .calculate(False)
            .color(heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64))
            .y_axis(heatmap.YAxisConfig().unit(declared.unit))
            .filter_values(heatmap.FilterValueRange().le(1e-9))
            .show_legend()
        )
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(kinds.LegendDisplayMode.LIST)
        .placement(kinds.LegendPlacement.BOTTOM)
        .calcs(["lastNotNull"])
    )
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI).sort(kinds.SortOrder.DESCENDING)
    return (
        timeseries.Panel()
        .height(8)
        .unit(declared.unit)
        .axis_soft_min(0)
        .fill_opacity(8)
        .legend(legend)
        .tooltip(tooltip)
    )


def _stat(declared: Panel) -> stat.Panel:
    steps = [model.Threshold(None, "text")]
    if declared.red_from is not None:
        steps = [model.Threshold(None, "green"), model.Threshold(declared.red_from, "red")]
    words = {str(at): model.ValueMappingResult(word, index=at) for at, word in enumerate(declared.words)}
    not_a_number = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NA_N, model.ValueMappingResult("NaN", "red", index=len(words))
    )
    return (
        stat.Panel()
        .height(4)
        .text_mode(_text_mode(declared))
        .unit(declared.unit)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .color_mode(kinds.BigValueColorMode.VALUE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings([*([model.ValueMap(words)] if words else []), model.SpecialValueMap(not_a_number)])
    )


def _text_mode(declared: Panel) -> kinds.BigValueTextMode:
    if declared.kind == "name":
        return kinds.BigValueTextMode.NAME
    # Left to itself, Grafana names a value only when there are several, and so hides which rank it is.
    is_named = any("{{" in legend for legend in declared.queries)
    return kinds.BigValueTextMode.VALUE_AND_NAME if is_named else kinds.BigValueTextMode.AUTO
