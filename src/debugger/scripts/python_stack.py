"""Defines `py-bt`. cudabox reads the stacks, so the interpreter needs no debug information."""

from __future__ import annotations

import os

import gdb

cudabox = os.environ["CUDABOX_SELF"]


class PythonBacktrace(gdb.Command):
    """Show the Python stack of each thread, innermost call first."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        import shlex
        import subprocess

        pid = gdb.selected_inferior().pid
        if not pid:
            raise gdb.GdbError("The program is not being run.")
        argv = [*shlex.split(cudabox), "box-python-stacks", str(pid)]
        ended = subprocess.run(
            argv, capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        if ended.returncode != 0:
            raise gdb.GdbError(ended.stderr.strip())
        gdb.write(ended.stdout)


PythonBacktrace("py-bt", gdb.COMMAND_STACK)
if "CUDABOX_WRAPS" in os.environ:
    gdb.execute(f"set exec-wrapper {cudabox} box-traceable --")
