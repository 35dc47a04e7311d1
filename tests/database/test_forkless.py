"""Tests the speed-up that runs simple tasks without forking a worker.

Such tasks must give what plain Ansible gives, and a task that could tell the difference must still get its worker.
"""

import re

import yaml

from tests.support.job_harness import plain, recap_of

SITE = """
- hosts: all
  gather_facts: false
  vars:
    shared: [1]
    counted: "{{ lookup('pipe', 'echo ' ~ inventory_hostname ~ ' >>' ~ lookups) }}"
  tasks:
    - set_fact: {own: "{{ inventory_hostname | upper }}", no_value: "{{ omit }}"}
      register: first
    - debug: {msg: "SEEN {{ inventory_hostname }} {{ own }} {{ first.ansible_facts | list }} {{ ansible_play_hosts }}"}
    - debug: {msg: "SEEN {{ inventory_hostname }} {% set _ = shared.append(own) %}{{ shared }}"}
    - debug: {msg: "SEEN {{ inventory_hostname }} {% set _ = ansible_play_hosts.pop() %}{{ shared }} {{ ansible_play_batch }}"}
    - debug: {msg: "{{ own }}{{ counted }}"}
    - command: "true"
      when: counted == "never"
    - block:
        - debug: {msg: "SEEN {{ inventory_hostname }} {{ inner }}"}
        - include_tasks: {file: "{{ 'even' if own == 'B' else 'odd' }}.yml"}
      vars: {inner: "{{ own }}!"}
      ignore_errors: "{{ own == 'A' }}"
      no_log: "{{ own == 'C' }}"
    - debug: {msg: "SEEN {{ inventory_hostname }} {{ own | lower }}"}
    - debug: {msg: "SEEN {{ inventory_hostname }} {{ '127.0.0.1' in hostvars }}"}
    - include_role: {name: later}
    - assert: {that: own != 'A', fail_msg: "SEEN {{ inventory_hostname }} fails"}
    - debug: {msg: "SEEN {{ inventory_hostname }} {{ ansible_play_hosts }} {{ ansible_failed_hosts }} {{ hostvars.a.own }}"}
    - debug: {msg: "{{ undefined_here }}"}
      when: own == 'B'
    - debug: {msg: "SEEN {{ inventory_hostname }} {{ ansible_play_batch }} {{ ansible_current_hosts }}"}
- hosts: localhost
  gather_facts: false
  strategy: free
  tasks:
    - debug: {msg: "SEEN {{ inventory_hostname }}"}
"""
OWN_FILTERS = """
calls = []
class FilterModule:
    def filters(self):
        return {"lower": lambda text: calls.append(text) or f"own {calls}"}
"""
FORKS = """
import os
from ansible.plugins.callback import CallbackBase
forks = []
os.register_at_fork(before=lambda: forks.append(1))
class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "forks"
    def v2_playbook_on_stats(self, stats):
        self._display.display(f"{len(forks)} forks")
"""
FILES = {
    "hosts": "a\nb\nc\n[all:vars]\nansible_connection=local",
    "callback_plugins/forks.py": FORKS,
    "odd.yml": "- fail: {msg: 'SEEN {{ inventory_hostname }} odd'}\n  when: own == 'A'",
    "even.yml": "- debug: {msg: 'SEEN {{ inventory_hostname }} even'}",
    "roles/later/filter_plugins/own.py": OWN_FILTERS,
    "roles/later/tasks/main.yml": "- debug: {msg: 'SEEN {{ inventory_hostname }} {{ own | lower }}'}",
}


def seen(log):
    return sorted(re.findall(r'"(SEEN [^{\n]*)"', log)), recap_of(log)


def test_each_host_sees_what_it_would_in_a_worker(harness, tmp_path):
    spec = harness.project("forkless", FILES | {"site.yml": SITE})
    job = harness.run(spec | {"vars": {"lookups": f"{tmp_path}/ours"}})
    _, log = plain(harness.projects / "forkless", "-i", "hosts", "-e", f"lookups={tmp_path}/theirs", "site.yml")
    assert seen(job.log) == seen(log) and len(seen(log)[0]) > 20, log
    ours, theirs = (sorted((tmp_path / name).read_text().split()) for name in ("ours", "theirs"))
    assert ours == theirs == [*"aabbcc"]


def test_tasks_that_only_compute_or_are_skipped_get_no_worker(harness):
    tasks = [
        {"set_fact": {"own": "{{ inventory_hostname.upper() | default('none') }}"}},
        {"assert": {"that": "own is match('[A-C]')"}},
        {"command": "false", "when": "own == 'never'"},
        {"include_tasks": "even.yml"},
    ]
    site = yaml.dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    job = harness.run(harness.project("computing", FILES | {"site.yml": site}))
    assert job.phase == "Succeeded" and "\n0 forks" in job.log, job.log


def test_a_random_filter_gets_a_worker_and_no_host_sees_another_hosts_result_of_the_same_task(harness):
    tasks = [
        {"set_fact": {"v": "old"}, "when": "100 | random < 100"},
        {"set_fact": {"v": "{{ 'new' if inventory_hostname == 'a' else hostvars.a.v }}"}},
        {"assert": {"that": "v == 'old' or inventory_hostname == 'a'"}},
    ]
    site = yaml.dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    job = harness.run(harness.project("neighbours", FILES | {"site.yml": site}))
    assert job.phase == "Succeeded" and "\n5 forks" in job.log, job.log
