# A host for playbooks to manage, with sshd and sudo. It has Python and no Ansible, so it also stands for a wrong image.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openssh-server sudo \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && useradd --create-home --groups sudo deploy \
 && mkdir -p /run/sshd
