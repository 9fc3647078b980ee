"""As cuda-gdb exits, writes what has become of each breakpoint. `breakpoints.rs` reads that."""

from __future__ import annotations

import json
import os

import gdb


class History:
    """A new run clears the counts of hits, and a program's end unloads its kernels."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.hit: set[int] = set()
        self.resolved: set[int] = set()
        self.count_before_run = 0
        self.has_run = False
        self.has_ended = False
        self.exit_code: int | None = None

    def note(self, point: gdb.Breakpoint) -> None:
        # cuda-gdb does not count the hits of a breakpoint whose own method decides to go on.
        if point.hit_count > 0 or hasattr(point, "stop"):
            self.hit.add(point.number)
        if not point.pending:
            self.resolved.add(point.number)

    def on_create(self, point: gdb.Breakpoint) -> None:
        self.count_before_run += point.number > 0 and not self.has_run
        self.note(point)

    def on_resume(self, _: gdb.ContinueEvent) -> None:
        self.has_run, self.has_ended, self.exit_code = True, False, None

    def on_end(self, event: gdb.ExitedEvent) -> None:
        self.has_ended, self.exit_code = True, getattr(event, "exit_code", None)

    def write(self, _: gdb.GdbExitingEvent) -> None:
        points = [it for it in gdb.breakpoints() if it.location and it.enabled and it.number > 0]
        for point in points:
            self.note(point)
        unhit = [
            {
                "number": point.number,
                "location": point.location,
                "was_found": point.number in self.resolved,
                "has_condition": point.condition is not None,
            }
            for point in points
            if self.has_run and point.number not in self.hit
        ]
        keys = ["count_before_run", "has_run", "has_ended", "exit_code"]
        with open(self.path, "w") as file:
            json.dump({"unhit": unhit, **{key: getattr(self, key) for key in keys}}, file)


history = History(os.environ["CUDABOX_BREAKPOINTS"])
gdb.events.breakpoint_created.connect(history.on_create)
gdb.events.breakpoint_modified.connect(history.note)
gdb.events.cont.connect(history.on_resume)
gdb.events.exited.connect(history.on_end)
gdb.events.gdb_exiting.connect(history.write)
