#!/usr/bin/env python3
"""Regenerates the toolchain lock files in this script's directory. Needs micromamba on PATH.

To pin other releases, change RELEASES and run it again.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

CHANNEL = "conda-forge"
RELEASES = ["12.9", "13.2"]
# The oldest C library that the packages must run on.
GLIBC = "2.28"


class Package(TypedDict):
    file: str
    bytes: int
    sha256: str


SETS: dict[str, list[str]] = {
    # Only the py3* builds of cuda-gdb have Python and the TUI.
    "debugger": ["cuda-gdb=*=py3*", "cuda-sanitizer-api", "cuda-cuobjdump", "cuda-nvdisasm"],
    # Only nvcc: it calls the host's own C++ compiler.
    "compiler": ["cuda-nvcc-impl"],
    # For a host whose own compiler or C library is missing, or is too new for nvcc.
    "host_compiler": ["gxx_impl_linux-64=14", f"sysroot_linux-64={GLIBC}"],
    "bubblewrap": ["bubblewrap"],
}

# The solver adds these as dependencies, but no tool in a box loads them.
UNUSED = {
    "cuda-version",
    "libgfortran",
    "libgfortran-ng",
    "libgfortran5",
    "liblzma-devel",
    "libnvptxcompiler-dev",
    "libnvptxcompiler-dev_linux-64",
    "packaging",
    "pip",
    "setuptools",
    "tk",
    "wheel",
}
# Only the host compiler needs this.
LINKER = "ld_impl_linux-64"


def solve(release: str, specs: list[str]) -> list[Package]:
    """Returns the packages that `specs` need for one CUDA release."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["micromamba", "create", "--dry-run", "--json", "--yes"]
        command += ["--prefix", f"{scratch}/prefix", "--platform", "linux-64"]
        command += ["--override-channels", "--channel", CHANNEL]
        command += [f"cuda-version={release}", *specs]
        environment = {**os.environ, "CONDA_OVERRIDE_GLIBC": GLIBC}
        result = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    records = sorted(json.loads(result.stdout)["actions"]["LINK"], key=lambda it: it["name"])
    unused = UNUSED if specs == SETS["host_compiler"] else UNUSED | {LINKER}
    records = [it for it in records if it["name"] not in unused]
    for record in records:
        if not record["fn"].endswith(".conda"):
            raise SystemExit(f"cudabox unpacks only .conda files: choose a newer {record['name']}")
    return [
        Package(file=f"{it['subdir']}/{it['fn']}", bytes=it["size"], sha256=it["sha256"])
        for it in records
    ]


def main() -> None:
    for release in RELEASES:
        sets = {name: solve(release, specs) for name, specs in SETS.items()}
        lock = {"channel": CHANNEL, "release": release, "glibc": GLIBC, **sets}
        path = Path(__file__).with_name(f"cuda-{release.split('.')[0]}.lock")
        path.write_text(json.dumps(lock, indent=2) + "\n")
        for name, packages in sets.items():
            print(f"{path.name}: {name}, {sum(it['bytes'] for it in packages) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
