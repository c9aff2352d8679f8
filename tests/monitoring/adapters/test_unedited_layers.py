import math

import pytest

from support.frameworks import environment, require_modules
from support.supervised import finished

SCRIPT = """
    import copy, math, torch
    from torch import nn

    def main():
        torch.manual_seed(0)
        model = copy.deepcopy(nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 1))))
        model[1][1].weight.data *= 1e-9
        optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
        say(math.hypot(*(p.grad.norm() for p in model[0].parameters())))

    main()
"""


def test_an_unedited_script_is_measured_by_layer(tmp_path):
    require_modules("torch")
    job = finished(tmp_path, SCRIPT, "--layers-every", 2, env=environment())
    norms = job.page.by("layer_gradient_norm", "layer", root="sequential")
    assert norms["0"] == pytest.approx(float(job.output), rel=1e-5, abs=0)
    assert norms["0"] < 1e-6 < norms["1/1"] < math.inf
    assert job.page.by("layer_sampled_flops", "layer", phase="forward") == {
        "0": 2 * 2 * 4 * 8,
        "1/1": 2 * 2 * 8,
    }
    assert set(job.page.by("layer_dead_units", "layer")) == {"0"}
    assert not any(job.page.by("adapter_errors_total", "part").values())
