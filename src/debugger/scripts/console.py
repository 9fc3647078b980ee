"""Takes commands from a detached session's server, and tells it what cuda-gdb is doing.

Events are written to the terminal, so that they stay in order with the output. `events.rs` reads
them.
"""

from __future__ import annotations

import contextlib
import json
import linecache
import os
import signal
import termios
import tty

import gdb

MAX_TEXT = 1000
token = os.environ["CUDABOX_CONSOLE"]


def emit(event: object) -> None:
    gdb.flush()
    text = json.dumps(event, ensure_ascii=False)
    os.write(1, f"\x1b]{token};{text}\a".encode(errors="replace"))


def read_command() -> str:
    """The line editor would change the text, so it is read in raw mode."""
    modes, line = termios.tcgetattr(0), b""
    try:
        tty.setraw(0, termios.TCSANOW)
        emit("WantsCommand")
        while not line.endswith(b"\n"):
            line += os.read(0, 4096) or b"\n"
    finally:
        termios.tcsetattr(0, termios.TCSANOW, modes)
    return str(json.loads(line))


def describe_frame() -> dict[str, object]:
    frame = gdb.selected_frame()
    place = frame.find_sal()
    file = place.symtab.fullname() if place.symtab else None
    source = ""
    with contextlib.suppress(UnicodeError, SyntaxError):
        source = linecache.getline(file or "", place.line)
    return {
        "function": (frame.name() or "")[:MAX_TEXT] or None,
        "file": file,
        "line": place.line or None,
        "source": source.rstrip()[:MAX_TEXT] or None,
    }


def leave_tui() -> None:
    with contextlib.suppress(gdb.error):
        gdb.execute("tui disable", to_string=True)


class Console(gdb.Command):
    """Run the command that `cudabox send` has given."""

    def __init__(self) -> None:
        super().__init__("cudabox-send", gdb.COMMAND_NONE)
        self.cause: dict[str, object] = {}
        self.has_failed = self.is_running = self.is_at_prompt = False

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.is_at_prompt, self.has_failed = False, True
        leave_tui()
        command = read_command()
        try:
            gdb.execute(command, from_tty=True)
            self.has_failed = False
        except (gdb.error, KeyboardInterrupt, ValueError) as error:
            gdb.write(f"{str(error) or 'Quit'}\n", gdb.STDERR)
        leave_tui()

    def on_resume(self, _: gdb.ContinueEvent) -> None:
        if not self.is_running:
            self.is_running, self.is_at_prompt = True, False
            gdb.set_convenience_variable("_exitsignal", None)
            emit("Running")

    def on_stop(self, event: gdb.StopEvent) -> None:
        numbers = [it.number for it in getattr(event, "breakpoints", []) if it.number > 0]
        name = getattr(event, "stop_signal", None)
        self.set_cause({"breakpoint": min(numbers, default=None), "signal": name})

    def on_exit(self, event: gdb.ExitedEvent) -> None:
        self.set_cause({"exit_code": getattr(event, "exit_code", None)})

    def set_cause(self, cause: dict[str, object]) -> None:
        self.cause, self.is_running = cause, False
        # After `continue &`, no new prompt follows the stop.
        if self.is_at_prompt:
            gdb.post_event(self.on_prompt)

    def on_prompt(self) -> None:
        thread = gdb.selected_thread()
        self.is_running, self.is_at_prompt = bool(thread and thread.is_running()), True
        state = {"has_failed": self.has_failed, "is_running": self.is_running, **self.cause}
        state["has_run"] = bool(self.cause)
        state["prompt"] = gdb.parameter("prompt").replace("\x01", "").replace("\x02", "")
        with contextlib.suppress(TypeError, ValueError):
            state["signal"] = signal.Signals(int(gdb.convenience_variable("_exitsignal"))).name
        with contextlib.suppress(gdb.error, UnicodeError):
            state["frame"] = describe_frame()
            state["focus"] = gdb.execute("cuda kernel block thread", to_string=True)
        emit({"Prompt": state})


console = Console()
gdb.events.cont.connect(console.on_resume)
gdb.events.stop.connect(console.on_stop)
gdb.events.exited.connect(console.on_exit)
gdb.events.before_prompt.connect(console.on_prompt)
gdb.execute("set pagination off")
gdb.set_convenience_variable("cudabox_console", 1)
