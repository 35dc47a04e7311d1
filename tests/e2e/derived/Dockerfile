# An image as docs/reference/chart.md has users make one.
ARG BASE=localhost/troupe:dev
FROM ${BASE}
USER root
COPY roles /usr/share/ansible/roles
COPY collection /tmp/collection
RUN pip install --quiet --no-cache-dir humanize \
 && ansible-galaxy collection install -p /usr/share/ansible/collections /tmp/collection
USER 65532:65532
