"""Which layer is slow, where does the memory go, and whose gradients vanish or explode?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel, legend, totals
from ..promql import Metric

_LAYER = "root, layer"
_NAME = legend(_LAYER)


def _costliest(title: str, sentence: str, unit: str, counter: Metric, by: str = _LAYER) -> Panel:
    return Panel(title, sentence, unit, {legend(by): f"topk(10, {q.rate(counter, by)})"})


def _extremes(title: str, sentence: str, unit: str, gauge: Metric, pick: str = "topk") -> Panel:
    return Panel(title, sentence, unit, {_NAME: f"{pick}(10, max by ({_LAYER}) ({q.value(gauge)}))"})


def _sampled(title: str, unit: str, gauge: Metric) -> Panel:
    both_passes = f"sum by (instance, rank, {_LAYER}) ({q.value(gauge)})"
    sentence = "The ten costliest in the latest sampled step. It needs tapewatch run --layers-every."
    return Panel(
        title, sentence, unit, {_NAME: f"topk(10, max by ({_LAYER}) ({both_passes}))"}, if_empty="Not sampled"
    )


def _share_of_peak(work: Metric, peak: Metric) -> dict[str, str]:
    by = "instance, rank, device, op"
    speed = f"{q.rate(work, by)} / ({q.busy(c.OP_DURATION, by)} > 0)"
    best = f"max by (instance, rank, device) ({q.value(peak)})"
    return {"{{op}}": f"topk(10, {speed} / on (instance, rank, device) group_left {best})"}


# fmt: off
DASHBOARD = Dashboard("layers", "Layers", "What each layer costs, and how it is learning.", {
    "Time": [
        _costliest("Time by layer", "The ten layers whose own ops take the most time.", "percentunit", c.LAYER_TIME),
        _costliest("Time by pass", "Forward, backward and update.", "percentunit", c.LAYER_TIME, "root, phase"),
        _costliest("Ops by layer", "Many small ops cost more than their kernels' time shows.", "ops",
                   c.LAYER_EXECUTIONS),
        _sampled("Time by PyTorch module", "s", c.LAYER_SAMPLED_TIME),
    ],
    "Work": [
        _costliest("FLOPs by layer", "Floating-point operations a second.", "flops", c.LAYER_FLOPS),
        _sampled("FLOPs by PyTorch module", "sci", c.LAYER_SAMPLED_FLOPS),
        _costliest("Memory traffic by layer", "Bytes that ops read and write a second.", "Bps", c.LAYER_BYTES),
        Panel("Share of the peak FLOPs", "For each op while it runs. It needs tw.profiler.measure_peak().",
              "percentunit", _share_of_peak(c.OP_FLOPS, c.DEVICE_PEAK_FLOPS), if_empty="Peak not measured"),
        Panel("Share of the peak bandwidth", "An op near 100% here is bound by memory.", "percentunit",
              _share_of_peak(c.OP_BYTES, c.DEVICE_PEAK_BANDWIDTH), if_empty="Peak not measured"),
    ],
    "Memory": [
        Panel("Memory by kind", "Gradients and activations are those of the latest sampled step.", "bytes",
              {"{{kind}}": f"sum by (kind) ({q.value(c.TENSOR_HELD)})"}),
        _extremes("Saved activations", "The ten layers that keep the most for the backward pass.", "bytes",
                  c.LAYER_SAVED_ACTIVATIONS),
    ],
    "Learning": [
        _extremes("Largest gradients", "Gradient norms, on sampled steps.", "sci", c.LAYER_GRADIENT_NORM),
        _extremes("Smallest gradients", "Gradient norms, on sampled steps.", "sci", c.LAYER_GRADIENT_NORM, "bottomk"),
        _extremes("Largest weights", "Weight norms, on sampled steps.", "sci", c.LAYER_WEIGHT_NORM),
        _extremes("Update over weights", "About 0.001 is usual. Near 1, a step replaces the weights.", "sci",
                  c.LAYER_UPDATE_RATIO),
        _extremes("Dead units", "ReLU units that gave 0 for a whole batch.", "percentunit", c.LAYER_DEAD_UNITS),
        totals("Failed samples", "Looks at the layers that were left out.", c.LAYER_SAMPLE_ERRORS,
               "instance, rank"),
    ],
})
