#!/bin/sh
# Starts the engine in an execution environment, which is a container image that has Ansible and nothing of Troupe.
#
# Usage: start FOLDER [PYTHON], where FOLDER is shared with the RTE's container.
#
# If the image cannot run Ansible, this leaves the reason in FOLDER/problem for the RTE to report, and keeps running.
# The variables have a prefix so that they replace none of the image's, which playbooks get.
troupe_files=${0%/*} troupe_folder=$1 troupe_python=$2

# The engine ignores SIGTERM. Kubernetes sends it only after the RTE has drained.
trap 'kill -KILL $! 2>/dev/null; exit 0' TERM INT

report_and_wait() {
    printf '%s\n' "$1" >&2
    printf '%s\n' "$1" >"$troupe_folder/problem"
    sleep 2147483647 &
    wait $!
    exit 1
}

# Prints the Python that a script's first line names. A wrapper in another language names none.
python_of() {
    read -r troupe_line <"$1"
    set -f
    for troupe_word in ${troupe_line#??}; do
        case ${troupe_word##*/} in *python*) printf '%s\n' "$troupe_word" && return ;; esac
    done
    command -v "${1%/*}/python3"
}

# The folder outlives the container, so it still has the files of the last start.
(cd "$troupe_folder" && rm -rf problem output key socket)
if troupe_playbook=$(command -v ansible-playbook); then
    troupe_python=${troupe_python:-$(python_of "$troupe_playbook")}
    # Each run has a HOME of its own, so Python would not find what `pip install --user` has installed.
    case $troupe_playbook in */.local/bin/*) export PYTHONUSERBASE="${PYTHONUSERBASE:-${troupe_playbook%/bin/*}}" ;; esac
fi
if ! command -v "${troupe_python:=python3}" >/dev/null; then
    report_and_wait "found no Python at '$troupe_python', but Troupe needs Python 3.11 or later with ansible-core"
fi

# Ansible requires a UTF-8 locale.
case $LC_ALL$LANG in *[Uu][Tt][Ff]*) ;; *) export LC_ALL=C.UTF-8 ;; esac
# Python runs code that it finds under HOME as it starts, so HOME must be a folder that playbooks cannot write to.
HOME=$troupe_files/home "$troupe_python" "$troupe_files/troupe_engine/bootstrap.py" "$troupe_files/troupe_core" \
    troupe_engine.process.sidecar "$troupe_folder" >"$troupe_folder/output" &
wait $!
troupe_code=$?
[ $troupe_code != 3 ] || report_and_wait "$(cat "$troupe_folder/output")"
exit $troupe_code
