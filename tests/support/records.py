"""Makes records of runs whose clock, and whose every figure, a test decides."""

import time

from tapewatch.jobs.outcome import Outcome, State
from tapewatch.jobs.record.recorder import Recorder
from tapewatch.jobs.report.summary import summarize
from tapewatch.jobs.report.training import Training
from tapewatch.monitoring import CollectionRegistry, catalogue
from tapewatch.monitoring.runs.marks import Mark, StepMarks, in_unix_time
from tapewatch.monitoring.thresholds import Thresholds


class SimulatedRun:
    """The recorder is the real one, and is called as often as it asks to be."""

    def __init__(self, folder=None, fault=None, name=None):
        self.registry, self.said, self.now, self.steps = CollectionRegistry(), [], 0.0, 0
        self._step_marks, self._paused, self._due = StepMarks(), 0.0, 0.0
        self.recorder = Recorder(
            self.registry, self._marks, folder, self.said.append, fault, lambda: self.now
        )
        self._origin = time.time()
        self.recorder.describe(["python"], name)

    def _marks(self, rank, model):
        return in_unix_time(self._origin, self._step_marks.marks)

    def cell(self, metric, *labels):
        return metric.on(self.registry).get_cell(*labels)

    def step(self, loss=None, layers=(), **phases):
        """`phases` and `layers` give seconds by name."""
        self.steps += 1
        self.now += sum(phases.values())
        self._paused += phases.get("checkpoint", 0) + phases.get("evaluation", 0)
        for phase, seconds in phases.items():
            self.cell(catalogue.TRAIN_PHASE_TIME, "m", phase).increase_by(seconds)
        for layer, seconds in dict(layers).items():
            self.cell(catalogue.LAYER_TIME, "net", layer, "forward").increase_by(seconds)
        self.cell(catalogue.TRAIN_STEPS, "m").increase_by(1)
        self.cell(catalogue.TRAIN_STEP_DURATION, "m").add(phases.get("step", 0))
        self.cell(catalogue.TRAIN_DATA_WAIT, "m").add(phases.get("data", 0))
        if loss is not None:
            self.cell(catalogue.TRAIN_LOSS, "m").set(loss)
        if not self.steps % self._step_marks.stride:
            self._step_marks.add(Mark(self.steps, self.now, self._paused, loss))
        if self.now >= self._due:
            self._due = self.now + self.recorder.take()

    def end(self):
        self.recorder.end(Outcome(State.SUCCEEDED, 0))
        self.recorder.close()
        return Training(self.recorder.record())

    def verdict(self, **limits):
        return summarize(self.end(), Thresholds(**limits))["verdict"]
