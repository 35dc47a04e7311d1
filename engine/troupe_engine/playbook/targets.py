"""Finds the hosts that a step of a Launch targets, so that what was approved is what runs.

Before the approval, digests of the hosts' groups and connection variables are recorded. After it the hosts must match
those digests, and any further host is left out.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from troupe_core.api.states import Reason
from troupe_core.launching.approved import check_unchanged
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.digests import digest_of_value
from troupe_core.values.phrases import some_of
from troupe_engine.patches.host_logins import CredentialMatcher
from troupe_engine.playbook.outline import PlaybookOutline
from troupe_engine.playbook.tasks import adds_hosts, to_text
from troupe_engine.protocol import HostScope, PlaybookOptions, Targets
from troupe_engine.versions.templating import evaluate
from troupe_engine.versions.variables import cached_facts

# Credentials do not decide which machine is reached, and they may be rotated while a Launch waits for its approval.
CREDENTIAL = re.compile(r"_(pass|password|passphrase|token|secret|key|key_file|key_pem)$")
# A template that matches this has another value each time.
RANDOM_TEMPLATE = re.compile(r"\|\s*(random|shuffle)\b(?!\(.*seed)|\bnow\(")
# These variables always differ between the Job that records and the Job that runs, so they are blanked.
RUN_VARIABLES = dict.fromkeys(
    ("troupe_job", "troupe_url", "troupe_attempt", "ansible_check_mode", "ansible_diff_mode"), ""
)


class TargetFinder:
    """Reads the inventory and the plays' patterns, before any play has changed them."""

    def __init__(self, outline: PlaybookOutline, options: PlaybookOptions, credentials: CredentialMatcher) -> None:
        self._outline, self._options, self._credentials = outline, options, credentials
        patterns = map(outline.pattern, outline.plays)
        self._by_play = [None if pattern is None else outline.matching(pattern) for pattern in patterns]
        # A play whose pattern is not yet known may match any host.
        matched = (outline.matching(["all"]) or [] if hosts is None else hosts for hosts in self._by_play)
        self.hosts = list(dict.fromkeys(host for hosts in matched for host in hosts))

    def check_all_matched(self, chosen: list[str]) -> None:
        """Fails if no play matches a chosen host. Ansible would skip that host silently, and change the others."""
        unmatched = sorted(set(chosen) - set(self.hosts))
        tasks = (task for play in self._outline.plays for task in self._outline.tasks(play))
        if unmatched and self.hosts and not any(map(adds_hosts, tasks)):
            cause = f"no play matches {some_of(unmatched)} within the inventory and the limit"
            raise PermanentError(Reason.HOST_NOT_MATCHED, f"nothing was run, because {cause}")

    def record(self) -> Targets:
        return Targets(hosts=self._digests(self.hosts), plays=self._play_digests(set(self.hosts)))

    def check_against_approved(self, path: str, scope: HostScope | None) -> list[str]:
        """Fails if an approved host has changed, and returns the hosts that the approval does not cover.

        `scope` is given for a later slice or attempt. Only its own hosts are compared then, because the earlier runs
        may themselves have changed what the inventory says of the hosts that they finished.
        """
        with open(path) as file:
            recorded: Targets = json.load(file)
        names = [host for host in scope["hosts"] if host in recorded["hosts"]] if scope else list(recorded["hosts"])
        present = self._digests(names)
        check_unchanged(_label_hosts(names), _label_hosts(present))
        check_unchanged(_label_digests(names, recorded["hosts"]), _label_digests(names, present))
        if not scope:
            self._check_plays(recorded)
        # An earlier run may have created hosts, which are in the inventory by now.
        admitted = {*recorded["hosts"], *((*scope["hosts"], *scope["succeeded"], *scope["dropped"]) if scope else ())}
        return [host for host in self.hosts if host not in admitted]

    def _check_plays(self, recorded: Targets) -> None:
        """A pattern such as `web[0]` can match another host although each host is unchanged."""
        before, after = {}, {}
        names = (f"the hosts of the play '{play.key}'" for play in self._outline.plays)
        for name, was, now in zip(names, recorded["plays"], self._play_digests(recorded["hosts"]), strict=False):
            if was and now:
                before[name], after[name] = was, now
        check_unchanged(before, after)

    def _play_digests(self, among: Collection[str]) -> list[str | None]:
        return [
            None if hosts is None else digest_of_value(sorted(host for host in hosts if host in among))
            for hosts in self._by_play
        ]

    def _digests(self, names: Iterable[str]) -> dict[str, tuple[str, str]]:
        """Returns digests of the groups and of the connection variables of each of these hosts that still exists."""
        from ansible import constants

        digests = {}
        with self._without_lookups_and_outputs():
            global_names = self._outline.variables.get_vars().keys() | {"ansible_facts"}
            for name in names:
                if host := self._outline.inventory.hosts.get(name):
                    groups = sorted(str(group.name) for group in host.get_groups())
                    connection = self._connection_vars(host, global_names)
                    digests[name] = digest_of_value(groups), digest_of_value(connection)
                elif name in constants.LOCALHOST:  # The implicit localhost has no groups and no inventory variables.
                    digests[name] = "", ""
        return digests

    @contextlib.contextmanager
    def _without_lookups_and_outputs(self) -> Iterator[None]:
        """Fails templates that need a lookup or an earlier Job's output, as those may differ after an approval."""
        from ansible.plugins.loader import lookup_loader
        from ansible.vars.hostvars import HostVars

        def refuse(*_: Any, **__: Any) -> None:
            raise LookupError("lookups are not evaluated")

        manager, inherited = self._outline.variables, set(self._options["target_checks"]["inherited"])
        extra_vars, hostvars = manager._extra_vars, manager._hostvars
        own_vars = {name: value for name, value in extra_vars.items() if name not in inherited}
        manager._extra_vars = own_vars | RUN_VARIABLES
        manager._hostvars = HostVars(self._outline.inventory, manager, self._outline.loader)
        lookup_loader.get = refuse
        try:
            yield
        finally:
            del lookup_loader.get
            manager._extra_vars, manager._hostvars = extra_vars, hostvars

    def _connection_vars(self, host: Any, global_names: Collection[str]) -> list[tuple[str, str]]:
        variables = self._outline.variables.get_vars(host=host)
        facts = cached_facts(self._outline.variables, host.name) or ()
        found = []
        for name in sorted(name for name in variables if str(name).startswith("ansible_")):
            if name in global_names or name in facts or CREDENTIAL.search(name):
                continue
            text = to_text(variables[name])
            # An address is often a template over another of the inventory's variables.
            if ("{{" in text or "{%" in text) and not RANDOM_TEMPLATE.search(text):
                try:
                    text = to_text(evaluate(self._outline.loader, variables, variables[name]))
                except Exception:  # If it needs facts, a lookup or an output, the template's text counts.
                    text = f"not evaluated: {text}"
            found.append((str(name), text.replace(self._options["workspace"], "")))
        # Which Secrets a host is offered counts, and what they hold does not.
        if login := self._credentials.login_of(host.name):
            found.append(("credentials", repr(login["secrets"])))
        return found


def _label_hosts(hosts: Iterable[str]) -> dict[str, str]:
    """The keys here and below are the words with which `check_unchanged` names what has changed."""
    return {f"the host '{host}'": "" for host in hosts}


def _label_digests(names: list[str], digests: dict[str, tuple[str, str]]) -> dict[str, str]:
    return {
        f"the {what} of the host '{host}'": digest
        for host in names
        for what, digest in zip(("groups", "connection variables"), digests[host], strict=True)
    }
