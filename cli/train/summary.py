"""What `tapewatch train` prints after a run."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from ...runtime.training import OpTime

_TABLE_ROWS = 12


@dataclass
class Summary:
    steps: int
    failed_steps: int
    test_accuracy: float
    loss: float
    seconds: float
    interrupted: bool
    error: str | None
    metrics_url: str
    ops: Sequence["OpTime"]
    resumed_at: int = 0
    """The steps that earlier runs took, which `steps` leaves out."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """A regression's `rmse` and `mae` on the test set, in the label's unit."""

    def as_json(self) -> str:
        """JSON has no NaN, so a number that is not finite is null."""
        fields = {**asdict(self), "ops": [row._asdict() for row in self.ops]}
        fields |= {f"test_{name}": value for name, value in fields.pop("errors").items()}
        return json.dumps(
            {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()}
        )

    def show(self, out: Console) -> None:
        total = sum(row.seconds for row in self.ops) or 1
        numbers = [
            Column(name, justify="right", no_wrap=True) for name in ("runs", "total ms", "each µs", "share")
        ]
        table = Table(Column("op", overflow="fold"), *numbers, box=None, pad_edge=False)
        rows: list[tuple[str, int, float]] = list(self.ops[:_TABLE_ROWS])
        rest = self.ops[_TABLE_ROWS:]
        if rest:
            executions, seconds = sum(row.executions for row in rest), sum(row.seconds for row in rest)
            rows.append((f"{len(rest)} more" if rest[1:] else rest[0].op, executions, seconds))
        for op, executions, seconds in rows:
            table.add_row(
                op,
                f"{executions:,}",
                f"{seconds * 1e3:,.1f}",
                f"{seconds / executions * 1e6:,.1f}",
                f"{seconds / total:.1%}",
            )
        out.print(table)
        outcome = (
            "Interrupted after" if self.interrupted else "Stopped after" if self.error else "Trained for"
        )
        failed = f", and {self.failed_steps:,} that failed," if self.failed_steps else ""
        out.print(
            f"\n{outcome} {self.steps:,} step{'s' * (self.steps != 1)}{failed} in {self.seconds:.1f} s."
        )
        if self.errors:
            out.print(
                "Test error, in the label's unit: RMSE {rmse:.4g}, MAE {mae:.4g}".format_map(self.errors)
            )
        else:
            out.print(f"Test accuracy {self.test_accuracy:.2%}, loss {self.loss:.4g}")
