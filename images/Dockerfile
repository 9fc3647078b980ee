# A base image plus the pinned toolchain. `cudabox build` supplies the context from its verified
# cache, so no step needs a network. The driver's files never go in: they must match the host's.
ARG BASE
FROM ${BASE}
COPY cudabox /opt/cudabox
ENV PATH=/opt/cudabox/bin:${PATH}
