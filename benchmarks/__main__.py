"""`python -m benchmarks [WORD…]` runs the benchmarks whose module or name holds one of the words, or all."""

import importlib
import os
import pkgutil
import platform
import sys
from collections.abc import Iterator

from . import cases, harness

_SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e6, "MB"), (1e3, "kB"), (1, "B")],
}


def select(words: list[str]) -> Iterator[harness.Benchmark]:
    for module in pkgutil.iter_modules(cases.__path__):
        for benchmark in importlib.import_module(f"{cases.__name__}.{module.name}").BENCHMARKS:
            if not words or any(word.lower() in f"{module.name} {benchmark.name}".lower() for word in words):
                yield benchmark


def show(figure: float, unit: str) -> str:
    scales = _SCALES.get(unit, [(1, unit)])
    scale, name = next((step for step in scales if figure >= step[0]), scales[-1])
    return f"{figure / scale:.4g} {name}"


def report(result: harness.Result) -> None:
    benchmark = result.benchmark
    print(f"\n{benchmark.name}")
    for shape, part in zip(benchmark.shapes or [""], result.by_shape(), strict=True):
        if shape:
            print(f" {shape}")
        for contender in (benchmark.ours, *benchmark.peers, *benchmark.beside):
            figures = part.figures[contender.name]
            median, low, high = (
                show(x, benchmark.unit) for x in (part.median(contender), min(figures), max(figures))
            )
            print(f"  {contender.name:<48} {median:>10}   ({low} to {high})")
    for name, most in result.targets.items():
        ratio = result.ratio_of(name)
        title = f"worst ratio of {name}" if benchmark.shapes else f"ratio to {result.best_peer.name}"
        target = (
            "" if most is None else f"; target at most {most:.3g}: {'met' if ratio <= most else 'MISSED'}"
        )
        print(f"  {title}: {ratio:.3f}{target}", flush=True)


def main() -> None:
    benchmarks = list(select(sys.argv[1:]))
    if not benchmarks:
        sys.exit(f"No benchmark matches {sys.argv[1:]}.")
    print(
        f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores. Medians and ranges."
    )
    missed, failed = [], []
    for benchmark in benchmarks:
        try:
            result = harness.run(benchmark)
        except EOFError:  # A contender has died, and printed why. The others' figures are still worth having.
            failed.append(benchmark.name)
            continue
        report(result)
        if not result.met:
            missed.append(benchmark.name)
    print(f"\nTargets missed: {'; '.join(missed) or 'none'}")
    if failed:
        sys.exit(f"Could not be measured: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
