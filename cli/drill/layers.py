"""The drills of the metrics by layer."""

from typing import TYPE_CHECKING

from ... import runtime as tw
from ...monitoring import catalogue as c
from ..scrape import Page
from .declaration import SHORT, Drills, Sign, rises

if TYPE_CHECKING:
    from .run import Run

DRILLS = Drills()
drill = DRILLS.declare


def _spread(before: Page, now: Page) -> str | None:
    norms = [sample.value for sample in now.of(c.LAYER_GRADIENT_NORM)] or [0]
    return (
        f"from {min(norms):.1g} to {max(norms):.1g}"
        if min(norms) * SHORT.gradient_spread < max(norms)
        else None
    )


@drill("One layer's output is scaled to nearly nothing", Sign(c.LAYER_GRADIENT_NORM, _spread),
       alert="LayerGradients")  # fmt: skip
def vanishing_gradients(run: "Run") -> None:
    tw.profiler.measure_peak(0)
    run.model.layers.insert(2, lambda x: x * 1e-12 + tw.stop_gradient(x))
    run.train(110, pace=0)  # Past the next sampled step.
    run.train()


@drill("A look at the gradients fails", rises(c.LAYER_SAMPLE_ERRORS))
def layer_samples_fail(run: "Run") -> None:
    with tw.faults.inject("sample", error="INTERNAL"):
        run.train(110, pace=0)
        run.train()
