"""A project becomes a Job's git source."""

import re
from functools import cache

from troupe_cli.awx.credentials import KNOWN_HOSTS, Credentials
from troupe_cli.awx.items import Item
from troupe_cli.awx.outcome import Outcome, to_fill
from troupe_core.api.resource import Body

LOGIN_IN_URL = re.compile(r"(?i)(?<=://)(?P<user>[^/:@]*)(?P<password>:[^/]*)?@")


class Projects:
    def __init__(self, out: Outcome, credentials: Credentials) -> None:
        self._out, self._credentials = out, credentials
        self.git = cache(self._git)

    def _git(self, project: Item, namespace: str) -> Body:
        kind, url = project.text("scm_type") or "manual", project.text("scm_url").strip()
        if kind != "git" or not url:
            project.fault(
                f"it is {'a git project without a URL' if kind == 'git' else f'of the type {kind}'}; put it in git"
            )
        if project.flag("scm_track_submodules"):
            project.fault("it takes its submodules at their latest commits, and Troupe at those that are recorded")
        if project.ref("signature_validation_credential"):
            project.fault("AWX runs it only with a valid signature, which Troupe does not check")
        if project.text("scm_refspec"):
            project.notes.differ("`scm_refspec` is not used: a Job's `ref` names what to fetch")
        if not project.flag("scm_update_on_launch") and not re.fullmatch("[0-9a-f]{40}", project.text("scm_branch")):
            project.notes.differ("each Launch takes the latest commit, where AWX takes that of its last sync")
        is_ssh, login, owner, part = not re.match(r"(?i)(https?|git|file)://|/", url), {}, project, "git"
        if (found := LOGIN_IN_URL.search(url)) and (found["password"] or not is_ssh):
            url = LOGIN_IN_URL.sub(lambda _: f"{found['user']}@" if is_ssh else "", url, count=1)
            login = {
                "username": found["user"] if found["password"] else to_fill("username"),
                "password": to_fill("password"),
            }
        if ref := project.ref("credential", "scm_credential"):
            if isinstance(
                credential := self._credentials.find(ref._replace(within=ref.within or "Source Control"), project), str
            ):
                project.fault(credential)
            else:
                login, owner, part = login | self._credentials.login(credential), credential, "ssh" * is_ssh
        if is_ssh and url:
            login |= {"known_hosts": KNOWN_HOSTS}
        git: Body = {"url": url or to_fill("URL"), "ref": project.text("scm_branch")}
        git |= {"secretRef": self._out.add_secret(namespace, owner, part, login)} if login else {}
        if not project.faults:
            project.notes.say("the git source of the Templates that use it")
        return {key: value for key, value in git.items() if value}
