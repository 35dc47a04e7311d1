"""Finds the hosts that a Launch's step targets, and checks them before its first task.

Before an approval they are recorded. After it they must be as recorded, and any further host is left out.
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
from troupe_core.values.wording import some_of
from troupe_rte.engine.following.survey import GROWS_INVENTORY, Survey, action_of, text_of
from troupe_rte.engine.protocol import PlaybookOptions, Targets

# These only sign in, and may be rotated while a Launch waits.
CREDENTIAL = re.compile(r"_(pass|password|passphrase|token|secret|key|key_file|key_pem)$")
# A template with one of these has another value each time.
BY_CHANCE = re.compile(r"\|\s*(random|shuffle)\b(?!\(.*seed)|\bnow\(")
# These differ between the Job that records and the Job that runs, whatever the inventory says.
OF_THE_RUN = dict.fromkeys(
    ("troupe_job", "troupe_url", "troupe_attempt", "ansible_check_mode", "ansible_diff_mode"), ""
)


class TargetFinder:
    """Reads the inventory and the plays' patterns, before any play has changed them."""

    def __init__(self, survey: Survey, executor: Any, options: PlaybookOptions) -> None:
        self._survey, self._options = survey, options
        self._variables, self._loader = executor._variable_manager, executor._loader
        patterns = map(survey.pattern, survey.plays)
        self._by_play = [None if pattern is None else survey.matching(pattern) for pattern in patterns]
        # A play whose pattern is not yet known may match any host.
        matched = (survey.matching(["all"]) or [] if hosts is None else hosts for hosts in self._by_play)
        self.hosts = list(dict.fromkeys(host for hosts in matched for host in hosts))

    def check_all_matched(self, chosen: list[str]) -> None:
        """Ansible would pass over such a host in silence, after changing the others."""
        unmatched = sorted(set(chosen) - set(self.hosts))
        tasks = (task for play in self._survey.plays for task in self._survey.tasks(play))
        if unmatched and self.hosts and not any(action_of(task) in GROWS_INVENTORY for task in tasks):
            message = (
                f"nothing was run, because no play matches {some_of(unmatched)} within the inventory and the limit"
            )
            raise PermanentError(Reason.HOST_NOT_MATCHED, message)

    def record(self) -> Targets:
        return Targets(hosts=self._digests(self.hosts), plays=self._play_digests(set(self.hosts)))

    def check_as_recorded(self, path: str, *, is_first_run: bool) -> list[str]:
        """Returns the hosts to leave out."""
        with open(path) as file:
            recorded: Targets = json.load(file)
        # An earlier slice or attempt may itself have changed what the inventory says of the hosts that it finished.
        part = None if is_first_run else self._options["part"]
        names = [host for host in part["hosts"] if host in recorded["hosts"]] if part else list(recorded["hosts"])
        present = self._digests(names)
        check_unchanged(_named(names), _named(present))
        check_unchanged(_by_input(names, recorded["hosts"]), _by_input(names, present))
        if not part:
            self._check_plays(recorded)
        # An earlier run may have created hosts, which are in the inventory by now.
        admitted = {*recorded["hosts"], *((*part["hosts"], *part["succeeded"], *part["dropped"]) if part else ())}
        return [host for host in self.hosts if host not in admitted]

    def _check_plays(self, recorded: Targets) -> None:
        """A pattern such as `web[0]` can match another host although each host is unchanged."""
        before, after = {}, {}
        for play, was, now in zip(
            self._survey.plays, recorded["plays"], self._play_digests(recorded["hosts"]), strict=False
        ):
            if was and now:
                name = f"the hosts of the play '{play.key}'"
                before[name], after[name] = was, now
        check_unchanged(before, after)

    def _play_digests(self, among: Collection[str]) -> list[str | None]:
        return [
            None if hosts is None else digest_of_value(sorted(host for host in hosts if host in among))
            for hosts in self._by_play
        ]

    def _digests(self, names: Iterable[str]) -> dict[str, tuple[str, str]]:
        """Of the groups and the connection variables of each of these hosts that still exists."""
        from ansible import constants

        digests = {}
        with self._without_lookups_and_outputs():
            not_of_a_host = self._variables.get_vars().keys() | {"ansible_facts"}
            for name in names:
                if host := self._survey.inventory.hosts.get(name):
                    groups = sorted(str(group.name) for group in host.get_groups())
                    digests[name] = digest_of_value(groups), digest_of_value(self._connection(host, not_of_a_host))
                elif name in constants.LOCALHOST:  # The implicit localhost has no groups and no inventory variables.
                    digests[name] = "", ""
        return digests

    @contextlib.contextmanager
    def _without_lookups_and_outputs(self) -> Iterator[None]:
        """Both are read anew after an approval, so a template that needs one of them fails to evaluate here."""
        from ansible.plugins.loader import lookup_loader
        from ansible.vars.hostvars import HostVars

        def refuse(*_: Any, **__: Any) -> None:
            raise LookupError("lookups are not evaluated")

        manager, inherited = self._variables, set(self._options["target_checks"]["inherited"])
        extra_vars, hostvars = manager._extra_vars, manager._hostvars
        manager._extra_vars = {name: value for name, value in extra_vars.items() if name not in inherited} | OF_THE_RUN
        manager._hostvars = HostVars(self._survey.inventory, manager, self._loader)
        lookup_loader.get = refuse
        try:
            yield
        finally:
            del lookup_loader.get
            manager._extra_vars, manager._hostvars = extra_vars, hostvars

    def _connection(self, host: Any, not_of_a_host: Collection[str]) -> list[tuple[str, str]]:
        from ansible.template import Templar

        variables, cache = self._variables.get_vars(host=host), self._variables._fact_cache
        facts = cache.get(host.name) if cache.contains(host.name) else ()
        found = []
        for name in sorted(name for name in variables if str(name).startswith("ansible_")):
            if name in not_of_a_host or name in facts or CREDENTIAL.search(name):
                continue
            text = text_of(variables[name])
            # An address is often a template over another of the inventory's variables.
            if ("{{" in text or "{%" in text) and not BY_CHANCE.search(text):
                try:
                    text = text_of(Templar(self._loader, variables).template(variables[name]))
                except Exception:  # It may need facts, a lookup or an output, so its own text has to stand for it.
                    text = f"not evaluated: {text}"
            found.append((str(name), text.replace(self._options["workspace"], "")))
        return found


def _named(hosts: Iterable[str]) -> dict[str, str]:
    return {f"the host '{host}'": "" for host in hosts}


def _by_input(names: list[str], digests: dict[str, tuple[str, str]]) -> dict[str, str]:
    return {
        f"the {what} of the host '{host}'": digest
        for host in names
        for what, digest in zip(("groups", "connection variables"), digests[host], strict=True)
    }
