# An execution environment that is laid out as ansible-builder makes them. It has no git, no nss_wrapper, no account for
# its uid, and nothing of Troupe.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openssh-client sshpass \
 && rm -rf /var/lib/apt/lists/* \
 && pip install --quiet --no-cache-dir 'ansible-core==2.16.*' dumb-init lxml
COPY collection /tmp/collection
COPY --chmod=755 entrypoint /opt/builder/bin/entrypoint
RUN ansible-galaxy collection install -p /usr/share/ansible/collections /tmp/collection \
 && rm -rf /tmp/collection \
 && chmod g+w /etc/passwd \
 && install -d -m 775 /runner
ENV IMAGE_NOTE="from the image"
LABEL ansible-execution-environment=true
WORKDIR /runner
USER 1000
ENTRYPOINT ["/opt/builder/bin/entrypoint", "dumb-init"]
CMD ["bash"]
