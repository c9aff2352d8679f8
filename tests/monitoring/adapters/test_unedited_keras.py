"""Keras, JAX and GPUs under `tapewatch run`, with a script that knows nothing of it."""

import subprocess
import sys
import textwrap
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.frameworks import environment, require_modules

TESTS = Path(__file__).parents[2]
WITH_A_GPU = f"""
import sys
sys.path.insert(0, {str(TESTS)!r})
from support.nvml import Device, Library
Library(Device("GPU-aa"), Device("GPU-bb", celsius=71)).install()
from tapewatch.cli import main
main()
"""


def test_one_job_gives_exact_counts_its_compilations_and_its_gpu(tmp_path):
    require_modules("keras", "torch", "jax")
    script = """
        import gc, sys
        gc.disable()  # It would add seconds to the imports.
        sys.modules["tensorflow"] = None  # Keras would spend seconds importing it.
        import jax, keras, numpy as np, torch

        double = jax.jit(lambda x: 2 * x)
        for size in (1, 2, 3):
            double(np.ones(size))

        # With this backend and this loader, the watcher of PyTorch loops could count the same work.
        data = torch.utils.data.TensorDataset(torch.zeros(20, 1), torch.ones(20, 1))
        model = keras.Sequential([keras.layers.Dense(1, use_bias=False)])
        model.compile("sgd", "mse")
        loader = torch.utils.data.DataLoader(data, 8)
        model.fit(loader, epochs=2, validation_data=loader, shuffle=False, verbose=0)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    arguments = ["run", "--port", "0", "--metrics-file", "run.prom", "--", sys.executable, "train.py"]
    done = subprocess.run(
        [sys.executable, "-c", WITH_A_GPU, *arguments],
        cwd=tmp_path,
        env=environment(KERAS_BACKEND="torch", CUDA_VISIBLE_DEVICES="GPU-bb"),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    families = text_string_to_metric_families((tmp_path / "run.prom").read_text())
    samples = [sample for family in families for sample in family.samples]

    def total(name, /, **labels):
        values = [
            s.value for s in samples if s.name == f"tapewatch_{name}" and labels.items() <= s.labels.items()
        ]
        return sum(values) if values else None

    expected = {
        "train_steps_total": 6, "train_examples_total": 40, "train_epochs_total": 2, "train_loss": 1,
        "train_progress": 1, "train_running": 0, "jax_recompilations_total": 2, "adapter_errors_total": 0,
    }  # fmt: skip
    assert {name: total(name) for name in expected} == expected
    assert total("train_scalar", name="validation_loss") == 1
    assert all(
        total("train_phase_time_seconds_total", phase=name) for name in ("startup", "step", "evaluation")
    )
    assert total("gpu_temperature_celsius") == total("gpu_temperature_celsius", gpu="1") == 71
