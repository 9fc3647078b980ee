# A project's settings: they apply in this directory and below. See docs/configuration.md.

env:
  # Report a kernel's error at its launch, not at some later call.
  CUDA_LAUNCH_BLOCKING: 1
