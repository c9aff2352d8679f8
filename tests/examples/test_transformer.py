import runpy
from pathlib import Path

import tapewatch.runtime as tw

EXAMPLE = Path(__file__).parents[2] / "examples" / "transformer.py"


def test_the_transformer_learns_to_reverse_and_reports_its_progress(metrics):
    with tw.Context():
        steps = runpy.run_path(str(EXAMPLE), run_name="__main__")["STEPS"]
    assert metrics.value("/tapewatch/train/accuracy", model="transformer", split="test") >= 0.95
    assert metrics.value("/tapewatch/train/loss", model="transformer") < 0.1
    assert metrics.delta("/tapewatch/train/steps", model="transformer") == steps
