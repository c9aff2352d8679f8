"""Which rank holds the others up, and what do collectives cost?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel

_PROCESS, _NAME = "job, instance, rank", "rank {{rank}} {{instance}}"
_KIND, _KIND_NAME = f"{_PROCESS}, collective", "{{instance}} {{rank}} {{collective}}"


def _by_rank(query: str) -> dict[str, str]:
    """The rank is on the series under `tapewatch run` or a file_sd list, and else only on target_info."""
    ranked, unranked = q.narrowed(query, 'rank!=""'), q.narrowed(query, 'rank=""')
    ranks = f'topk by (job, instance) (1, target_info{{{q.CHOSEN}, rank!=""}})'
    return {_NAME: f"({ranked}) or ({unranked}) * on (job, instance) group_left (rank) {ranks}"}


_PAUSES = 'phase=~"evaluation|checkpoint"'
_WAITING = q.busy(c.COLLECTIVE_WAIT, _PROCESS)
_RANKS_WAITING = _by_rank(_WAITING)[_NAME]

# fmt: off
DASHBOARD = Dashboard("ranks", "Ranks", "The ranks of a data-parallel job, side by side.", {
    "The job": [
        Panel("Ranks", "Ranks that have run a collective and are being scraped.", "short",
              {"Ranks": f"count({_RANKS_WAITING})"}, "stat", if_empty="0"),
        Panel("Throughput", "Examples each second, on all ranks together.", "cps",
              {"{{job}}": q.rate(c.TRAIN_EXAMPLES, "job")}, "stat"),
        Panel("Waits least", "The rank that sets the pace, and the share of its time that it waits.", "percentunit",
              {_NAME: f"bottomk(1, {_RANKS_WAITING})"}, "stat"),
        Panel("Waits most", "The rank with the most time to spare, and that share.", "percentunit",
              {_NAME: f"topk(1, {_RANKS_WAITING})"}, "stat"),
    ],
    "By rank": [
        Panel("Share of time waiting for peers", "A straggler is the line near 0 while the others are high.",
              "percentunit", _by_rank(_WAITING)),
        Panel("Share of time communicating", "Time in collectives once every rank has arrived.", "percentunit",
              _by_rank(f"{q.busy(c.COLLECTIVE_DURATION, _PROCESS)} - {_WAITING}")),
        Panel("Share of time waiting for data", "A straggler that is high here is short of input, not of CPU.",
              "percentunit", _by_rank(q.busy(c.TRAIN_DATA_WAIT, _PROCESS))),
        Panel("Step time", "Median time of a step. It includes the wait, so a straggler raises every line.", "s",
              _by_rank(q.quantile(0.5, c.TRAIN_STEP_DURATION, _PROCESS))),
        Panel("Examples", "Examples in each rank's shards, each second.", "cps",
              _by_rank(q.rate(c.TRAIN_EXAMPLES, _PROCESS))),
        Panel("Share of time evaluating or saving", "The other ranks wait for one that is high here.", "percentunit",
              _by_rank(q.narrowed(q.rate(c.TRAIN_PHASE_TIME, _PROCESS), _PAUSES))),
        Panel("Tensor memory", "Memory held by each rank's tensors and variables.", "bytes",
              _by_rank(q.total(c.TENSOR_LIVE, _PROCESS))),
    ],
    "Collectives, of ranks and of parallel devices": [
        Panel("Payload", "Bytes of tensors handed to collectives, each second.", "Bps",
              {_KIND_NAME: q.rate(c.COLLECTIVE_BYTES, _KIND)}),
        Panel("Collective time", "The 99th percentile of a collective's time, with the wait.", "s",
              {_KIND_NAME: q.quantile(0.99, c.COLLECTIVE_DURATION, _KIND)}),
        Panel("Wait for peers", "The 99th percentile of the wait; it shows pauses too rare to move a share.", "s",
              {_KIND_NAME: q.quantile(0.99, c.COLLECTIVE_WAIT, _KIND)}),
    ],
})
