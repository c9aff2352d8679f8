"""The part of a phase clock that a training step calls five times, each time with the CPU's caches cold."""

import time

cdef enum:
    MOST_PHASES = 15


cdef class Stopwatch:
    """Adds up the time in each of some phases. One is open at each moment, or None while it is stopped.

    No bytecode runs within a method, so neither another thread nor Ctrl-C can see a change half made.
    """

    cdef readonly object phase
    cdef readonly double since
    cdef readonly object pause_ended
    cdef dict _indices
    cdef int _index
    cdef unsigned int _pauses
    cdef double _seconds[MOST_PHASES + 1]

    def __init__(self, phases, pauses):
        if len(phases) > MOST_PHASES:
            raise ValueError(f"a stopwatch holds at most {MOST_PHASES} phases, got {len(phases)}")
        self._indices = {name: index for index, name in enumerate((None, *phases))}
        self._pauses = sum([1 << self._indices[name] for name in pauses])
        self.reset()

    def reset(self):
        self.phase, self._index, self.since, self.pause_ended = None, 0, time.perf_counter(), None
        for index in range(MOST_PHASES + 1):
            self._seconds[index] = 0

    @property
    def open(self):
        """The open phase, and when it was entered."""
        return self.phase, self.since

    @property
    def totals(self):
        """Without the stay in the open phase."""
        return {name: self._seconds[index] for name, index in self._indices.items()}

    def enter(self, phase, was=None):
        """Returns the phase that was open. With `was`, its time since it was entered goes to that one instead."""
        cdef double now = time.perf_counter()
        cdef int index = self._indices[phase]
        self._seconds[self._index if was is None else <int>self._indices[was]] += now - self.since
        if self._pauses >> self._index & 1:
            self.pause_ended = now
        previous = self.phase
        self.phase, self._index, self.since = phase, index, now
        return previous

    def move(self, double seconds, source, target):
        """Books time to another phase than was open. From None, it adds time that passed before the start."""
        cdef int giver = self._indices[source], taker = self._indices[target]
        if giver != taker:
            self._seconds[giver] -= seconds
            self._seconds[taker] += seconds

    def time_in(self, tuple phases):
        """Without the stay in the open phase."""
        cdef double total = 0
        for name in phases:
            total += self._seconds[<int>self._indices[name]]
        return total

    def paused_time(self):
        cdef double total = 0
        cdef int index
        for index in range(MOST_PHASES + 1):
            if self._pauses >> index & 1:
                total += self._seconds[index]
        return total + (time.perf_counter() - self.since) if self._pauses >> self._index & 1 else total
