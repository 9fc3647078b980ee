"""Reads the symbols of a large library only when a breakpoint or a stack needs them."""

from __future__ import annotations

import mmap
import os
import re
import struct

import gdb

# cuda-gdb reads this many bytes of these tables in up to a tenth of a second.
LARGE_TABLES = 400_000
TABLES = [b".symtab", b".dynsym", b".eh_frame"]
# cuda-gdb itself needs these: for kernels, threads, `catch throw` and pretty-printers.
ALWAYS_READ = ("libcuda.", "libcudadebugger.", "libc.", "libstdc++.")
MAX_DEPTH = 4096
COMPRESSED = 0x800
NAME_SECTIONS = [b".strtab", b".dynstr", b".debug_str"]
FILE_SECTIONS = [b".debug_line", b".debug_line_str"]
# For each method of `Libraries`, the commands before which it is called.
HOOKS = {
    "on_stop": "stop",
    "on_step": "step",
    "read_for_stack": """backtrace, break, finish, frame, frame apply, frame apply all,
        frame function, frame level, info frame, info stack, next, nexti, return,
        select-frame, select-frame function, select-frame level, tbreak, up, up-silently""",
    "read_all": """advance, awatch, call, disassemble, info address, info functions, info symbol,
        info threads, info variables, jump, rwatch, until, watch""",
    # These make breakpoints, or run commands, that this script cannot see.
    "turn_off": "define, dprintf, rbreak, source",
}
COMMANDS = {it.strip(): call for call, names in HOOKS.items() for it in names.split(",")}


class Library:
    """A library whose symbols cuda-gdb has not read."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.data = data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        start, count, names = struct.unpack_from("<40xQ12xHH", data)
        headers = [struct.unpack_from("<I4xQ8xQQ", data, start + 64 * n) for n in range(count)]
        self.sections: dict[bytes, range] = {}
        # The names in a compressed section, or in another file, cannot be searched.
        self.is_searchable = True
        for name, flags, offset, size in headers:
            name += headers[names][2]
            name = data[name : data.find(b"\0", name)]
            self.sections[name] = range(offset, offset + size)
            self.is_searchable &= not flags & COMPRESSED and name != b".gnu_debuglink"

    def can_wait(self) -> bool:
        size = sum(len(self.sections.get(name, ())) for name in TABLES)
        return self.is_searchable and size >= LARGE_TABLES

    def is_needed_by(self, point: gdb.Breakpoint) -> bool:
        return self.may_have(point.location or "") or self.may_define(point.condition or "")

    def may_define(self, condition: str) -> bool:
        """Looks only for whole names, since most of a condition's names are local variables."""
        words = re.findall(r"[A-Za-z_]\w*", condition)
        # The forms of a global name, of a static one in C++, and of one in a namespace.
        names = [f"\0{word}\0" for word in words] + [f"L{len(word)}{word}\0" for word in words]
        names += [f"{len(word)}{word}" for word in re.findall(r"::(\w+)", condition)]
        # A function such as `$_caller_is` needs the names of the whole stack.
        return "caller" in condition or self.has_any([b".strtab", b".dynstr"], names)

    def may_have(self, location: str) -> bool:
        if re.fullmatch(r"\d*|(.*:)?[-+]\d+", location):
            return False
        line = re.search(r"([^/\s'\"]+)['\"]?\s*(:|\s-line)\s*\d+\s*$", location)
        if line:
            return self.has_any(FILE_SECTIONS, [line[1]])
        if "operator" in location:
            return True
        while re.search(r"<[^<>]*>|\([^()]*\)", location):
            location = re.sub(r"<[^<>]*>|\([^()]*\)", " ", location)
        # A function's own name is enough to look for, in its C++ form or its C forms.
        words = re.findall(r"(?<![-\w])[A-Za-z_]\w*\b(?!\s*::)", location)
        mangled = [f"{len(word)}{word}" for word in words]
        return self.has_any(NAME_SECTIONS, mangled + [it + end for it in words for end in "\0.@<"])

    def has_any(self, sections: list[bytes], texts: list[str]) -> bool:
        ranges = [self.sections[name] for name in sections if name in self.sections]
        # `mmap.find` is five times slower before Python 3.12.
        patterns = [re.compile(re.escape(text.encode())) for text in texts]
        return any(
            pattern.search(self.data, it.start, it.stop) for it in ranges for pattern in patterns
        )


class Loader(gdb.Breakpoint):
    """A hidden breakpoint that is reached each time the dynamic loader has loaded libraries."""

    def stop(self) -> bool:
        libraries.update()
        return False


class Libraries:
    def __init__(self) -> None:
        self.unread: dict[str, Library] = {}
        self.loader: Loader | None = None
        self.conditions: dict[int, str | None] = {}
        self.is_on = True

    def update(self) -> None:
        """Reads each new library, unless it can wait."""
        listing = gdb.execute("info sharedlibrary", to_string=True)
        paths = re.findall(r"^0x\S+ +0x\S+ +No +(.*)$", listing, re.MULTILINE)
        self.unread = {path: self.unread[path] for path in paths if path in self.unread}
        self.read([path for path in paths if path not in self.unread and not self.defer(path)])

    def defer(self, path: str) -> bool:
        try:
            library = Library(path)
        except (OSError, ValueError, IndexError, struct.error):
            return False
        if (
            self.is_on
            and not os.path.basename(path).startswith(ALWAYS_READ)
            and library.can_wait()
            and not any(library.is_needed_by(it) for it in gdb.breakpoints())
        ):
            self.unread[path] = library
        return path in self.unread

    def read(self, paths: list[str]) -> None:
        def pattern(path: str) -> str:
            return re.sub(r"[^ -~]+", ".*", re.sub(r"[][\\*+?^$]", ".", path))

        self.unread = {path: it for path, it in self.unread.items() if path not in paths}
        if paths:
            expression = r"\|".join(f"^{pattern(path)}$" for path in paths)
            gdb.execute("sharedlibrary " + expression, to_string=True)

    def read_keeping_frame(self, paths: list[str]) -> None:
        """`read` makes cuda-gdb select the innermost frame, so this selects the old one again."""
        level = gdb.selected_frame().level() if paths and gdb.selected_thread() else 0
        self.read(paths)
        if level > 0:
            gdb.execute(f"up-silently {level}")

    def turn_off(self) -> None:
        self.is_on = False
        self.read_all()

    def read_all(self) -> None:
        self.read_keeping_frame(list(self.unread))

    def read_for_stack(self, depth: int = MAX_DEPTH) -> None:
        """Without its symbols, cuda-gdb cannot find the callers of a library's function."""
        while self.unread:
            path = self.first_unread_in_stack(depth)
            if path is None:
                return
            self.read_keeping_frame([path])

    def first_unread_in_stack(self, depth: int) -> str | None:
        try:
            frame = gdb.newest_frame()
            while frame is not None and frame.level() < depth:
                path: str | None = gdb.solib_name(frame.pc())
                if path in self.unread:
                    return path
                frame = frame.older()
        except gdb.error:
            pass
        return None

    def on_step(self) -> None:
        self.read_for_stack()
        self.read_those_with_lines()

    def read_those_with_lines(self) -> None:
        """`step` enters only a function whose lines are known. A kernel calls no host library."""
        if self.unread and re.search("86|aarch64", gdb.newest_frame().architecture().name()):
            self.read_keeping_frame(
                [path for path, it in self.unread.items() if b".debug_line" in it.sections]
            )

    def on_stop(self) -> None:
        # An attach has no event for the libraries that are already loaded.
        if self.loader is None:
            self.update()
        # Unwinding the whole stack can take a second, so that waits for a command that needs it.
        self.read_for_stack(depth=1)
        # An editor's commands have no hooks, and it may ask for any thread's stack.
        if self.unread and "CUDABOX_FOR_EDITOR" in os.environ:
            self.read_those_with_lines()
            gdb.execute("thread apply all -q -s python gdb.cudabox_libraries.read_for_stack()")

    def on_breakpoint(self, point: gdb.Breakpoint) -> None:
        if isinstance(point, Loader):
            return
        was_pending = point.visible and point.pending
        self.conditions[point.number] = point.condition
        needed = [path for path, it in self.unread.items() if it.is_needed_by(point)]
        self.read_keeping_frame(needed)
        if was_pending and not point.pending:
            print(f"Breakpoint {point.number} is set now: its library's symbols have been read.")
        # A location stays disabled if its condition was invalid before those symbols were read.
        if needed and point.condition and not point.pending:
            gdb.execute(f"condition -force {point.number} {point.condition}", to_string=True)

    def on_change(self, point: gdb.Breakpoint) -> None:
        """A breakpoint also changes at each hit, so only a new condition is looked at."""
        if self.conditions.get(point.number) != point.condition:
            self.on_breakpoint(point)

    def on_file(self, event: gdb.NewObjFileEvent) -> None:
        """cuda-gdb reads all symbols by itself until it has those of the dynamic loader."""
        file = event.new_objfile
        if file.owner is None and os.path.basename(file.filename or "").startswith("ld-"):
            gdb.execute("set auto-solib-add off")
            self.loader = self.loader or Loader("_dl_debug_state", internal=True)
        elif file.filename == file.progspace.filename and self.loader is not None:
            gdb.execute("set auto-solib-add on")

    def on_exit(self, _: gdb.ExitedEvent) -> None:
        self.unread = {}
        gdb.execute("set auto-solib-add on")


def define_hook(command: str, call: str) -> None:
    *prefix, name = command.split()
    hook = " ".join([*prefix, "hook-" + name])
    gdb.execute(f"define {hook}\npython gdb.cudabox_libraries.{call}()\nend")


def is_unchanged() -> bool:
    """Whether the user's own start-up files have left alone all that this script relies on."""
    hooks = re.findall(r"hook-([\w-]+)", gdb.execute("show user", to_string=True))
    ours = [command.split()[-1] for command in COMMANDS]
    settings = gdb.parameter("auto-solib-add") and gdb.parameter("breakpoint pending")
    return bool(settings) and not set(hooks) & set(ours)


if is_unchanged():
    libraries = gdb.cudabox_libraries = Libraries()
    # Defining the other hooks must not call the hook of `define`.
    for command in sorted(COMMANDS, key=lambda it: it == "define"):
        define_hook(command, COMMANDS[command])
    gdb.events.breakpoint_created.connect(libraries.on_breakpoint)
    gdb.events.breakpoint_modified.connect(libraries.on_change)
    gdb.events.new_objfile.connect(libraries.on_file)
    gdb.events.exited.connect(libraries.on_exit)
    if "CUDABOX_ATTACHES" in os.environ:
        gdb.execute("set auto-solib-add off")
