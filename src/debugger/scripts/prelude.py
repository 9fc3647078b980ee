# cudabox's scripts for cuda-gdb
"""Prepares Python for the system's pretty-printers."""

import os
import sys
import warnings

# Older ones have escapes in their strings that Python 3.12 warns of.
warnings.simplefilter("ignore", SyntaxWarning)

# Their own directory is read-only, and compiling them takes a third of a short session.
cache = os.environ.get("CUDABOX_BYTECODE", "")
has_own_setting = sys.dont_write_bytecode or "PYTHONPYCACHEPREFIX" in os.environ
if os.access(cache, os.W_OK) and not has_own_setting:
    sys.pycache_prefix = cache
