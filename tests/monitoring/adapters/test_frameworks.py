"""Runs each framework's cases in a process of its own.

The frameworks start threads that would endanger every later test that forks, and Keras takes one backend for
the life of a process. To run a file of cases directly, name it: `pytest tests/monitoring/adapters/torch_cases.py`.
"""

from pathlib import Path

import pytest

from support.frameworks import require_modules, run_cases

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def test_torch():
    require_modules("torch")
    run_cases(*sorted(HERE.glob("torch*_cases.py")), ROOT / "examples/test_torch_training.py")


def test_hugging_face_and_lightning():
    require_modules("accelerate", "lightning", "pytorch_lightning", "transformers")
    run_cases(HERE / "trainer_cases.py", HF_HUB_DISABLE_TELEMETRY="1")


def test_jax():
    require_modules("jax")
    run_cases(HERE / "jax_cases.py")


@pytest.mark.parametrize(
    ("backend", "cases"),
    [
        ("torch", "not tf_data"),
        ("tensorflow", "scrape or tf_data or any_backend"),
        ("jax", "scrape or any_backend"),
    ],
)
def test_keras(backend, cases):
    """Most cases run on the one backend that compiles nothing."""
    require_modules("keras", backend)
    hidden = [] if backend == "tensorflow" else ["tensorflow"]  # Keras would spend seconds importing it.
    run_cases(
        HERE / "keras_cases.py",
        "-k",
        cases,
        hidden=hidden,
        KERAS_BACKEND=backend,
        JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    )


def test_no_framework_is_imported_until_its_adapter_is_asked_for(run_python):
    run_python("""
        import sys
        from tapewatch.monitoring import adapters
        assert not {"torch", "jax", "keras", "numpy", "tapewatch.runtime"} & set(sys.modules)
        assert not hasattr(adapters, "mxnet")
    """)


@pytest.mark.parametrize("framework", ["torch", "jax", "keras", "transformers", "lightning"])
def test_a_missing_framework_names_the_extra(run_python, framework):
    printed = run_python(f"""
        import sys
        from tapewatch.monitoring import adapters
        sys.modules["{framework}"] = None
        try:
            adapters.{framework}
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert f"needs {framework}" in printed
    assert '".[frameworks]"' in printed


def test_an_unclosed_run_drains_and_ends_before_the_final_push(run_python, tmp_path):
    require_modules("jax")
    run_python("""
        import sys
        import jax
        from tapewatch import exporters
        from tapewatch.monitoring import adapters

        step = adapters.jax.watch(jax.jit(lambda x: (x @ x).sum()))
        exporters.write_textfile("run.prom")
        for _ in range(20):
            step(jax.numpy.ones((300, 300)))
        assert not {"tapewatch.runtime", "torch", "keras"} & set(sys.modules)
    """)
    page = (tmp_path / "run.prom").read_text()
    assert 'tapewatch_train_steps_total{model="default"} 20.0' in page
    assert 'tapewatch_train_running{model="default"} 0.0' in page
