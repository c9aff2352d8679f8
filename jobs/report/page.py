"""Renders `report.html`."""

from datetime import UTC, datetime
from importlib.resources import files
from importlib.util import find_spec

import jinja2

from . import units
from .summary import Summary
from .tables import by_path, layer_name
from .training import Training

_YEAR_3000 = 32_503_680_000


def render(training: Training, summary: Summary) -> str:
    drawn = None
    if find_spec("matplotlib"):
        from .charts import charts

        drawn = charts(training)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = units.duration, units.flops, units.number, units.share, units.size, layer_name, by_path
    environment.filters |= {each.__name__: each for each in filters}
    began = datetime.fromtimestamp(min(summary["started"], _YEAR_3000), UTC)
    return environment.get_template("page.html").render(summary, charts=drawn, began=began, ratio=units.ratio)
