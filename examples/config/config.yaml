# A user's settings: save as ~/.config/cudabox/config.yaml. See docs/configuration.md.

# Use a GPU that drives the desktop when there is no other.
allow_display: true

# Fetch the pinned toolchain from a copy of the channel, for a machine with no network.
# mirror: /shared/cudabox-packages
