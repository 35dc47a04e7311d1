ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /tmp/uv && /tmp/uv/bin/pip install --quiet --no-cache-dir uv && python -m venv /opt/troupe
ENV UV_SYSTEM_CERTS=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/troupe
COPY requirements.lock /source/
RUN /tmp/uv/bin/uv pip install --quiet -r /source/requirements.lock

FROM build AS wheel
COPY pyproject.toml /source/
COPY core /source/core
COPY engine /source/engine
COPY operator /source/operator
COPY rte /source/rte
COPY cli /source/cli
COPY web /source/web
RUN /tmp/uv/bin/uv pip install --quiet --no-deps --prefix /tmp/troupe /source

FROM ${BASE} AS core
# ssh refuses to run for a uid without an account; nss_wrapper provides one. The base image strips the standard
# library's bytecode, and a read-only root could never write it back.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git git-lfs libnss-wrapper openssh-client rsync \
 && rm -rf /var/lib/apt/lists/* \
 && python -m compileall -q -j 0 -x 'site-packages|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install -d -m 1777 /state
COPY --from=build /opt/troupe /opt/troupe
COPY --from=wheel /tmp/troupe /opt/troupe
ENV PATH=/opt/troupe/bin:$PATH LANG=C.UTF-8 RTE_STATE_DIR=/state
USER 65532:65532
# The RTE is process 1 and reaps orphans itself: an init program would hold its settings where playbooks could read them.
CMD ["troupe-rte"]

FROM core AS full
USER root
# The release that goes with the ansible-core in requirements.lock.
RUN pip install --quiet --no-cache-dir --no-deps ansible==12.3.0
USER 65532:65532

# The default target.
FROM core
