"""Converts an AWX project into a Project, with a Secret for its login."""

import re
from functools import cache

from troupe_cli.awx.credentials import KNOWN_HOSTS, SOURCE_CONTROL, CredentialConverter
from troupe_cli.awx.objects import AwxObject, ReportNotes
from troupe_cli.awx.output import ImportOutput, drop_empty, note_if_missing, placeholder
from troupe_core.api.resource import Body

LOGIN_IN_URL = re.compile(r"(?i)(?<=://)(?P<user>[^/:@]*)(?P<password>:[^/]*)?@")


class ProjectConverter:
    """Converts each project once for every namespace that uses it."""

    def __init__(self, out: ImportOutput, credentials: CredentialConverter) -> None:
        self._out, self._credentials = out, credentials
        self.convert = cache(self._convert)

    def reference(self, project: AwxObject, namespace: str, branch: str, notes: ReportNotes) -> Body:
        """Return a `projectRef`. `branch` is the `scm_branch` of the object that `notes` is about."""
        name = self.convert(project, namespace)
        note_if_missing(notes, project, f"the Project `{name}`", namespace)
        if branch and not (project.is_missing or project.flag("allow_override")):
            notes.warn("as in AWX, `scm_branch` has no effect, since the project allows no other branch")
            return {"name": name}
        return drop_empty({"name": name, "ref": branch})

    def _convert(self, project: AwxObject, namespace: str) -> str:
        """Add the Project to the namespace, and return its name."""
        name = self._out.name_of("Project", namespace, project)
        if project.is_missing:
            return name
        spec = {"source": {"git": self._convert_source(project, namespace)}}
        self._out.add_part("Project", namespace, name, project, spec=spec)
        return name

    def _convert_source(self, project: AwxObject, namespace: str) -> Body:
        """Return the Project's `source.git`. What Troupe cannot do becomes the project's error."""
        kind, url = project.text("scm_type") or "manual", project.text("scm_url").strip()
        if kind != "git" or not url:
            problem = "a git project without a URL" if kind == "git" else f"of the type {kind}"
            project.add_error(f"it is {problem}; put it in git")
        if project.flag("scm_track_submodules"):
            project.add_error("it tracks the latest commits of its submodules, but Troupe checks out the recorded ones")
        if project.ref("signature_validation_credential"):
            project.add_error("AWX runs it only with a valid signature, which Troupe does not check")
        if project.text("scm_refspec"):
            project.notes.warn("`scm_refspec` is not used: a Job's `ref` names what to fetch")
        if not project.flag("scm_update_on_launch") and not re.fullmatch("[0-9a-f]{40}", project.text("scm_branch")):
            project.notes.warn("each Launch takes the latest commit, where AWX takes that of its last sync")
        is_ssh, login, owner, suffix = not re.match(r"(?i)(https?|git|file)://|/", url), {}, project, "git"
        # A login in the URL moves to the Secret. Over HTTP, a user name without a password may be a token.
        if (found := LOGIN_IN_URL.search(url)) and (found["password"] or not is_ssh):
            url = LOGIN_IN_URL.sub(lambda _: f"{found['user']}@" if is_ssh else "", url, count=1)
            username = found["user"] if found["password"] else placeholder("username")
            login = {"username": username, "password": placeholder("password")}
        if ref := project.ref("credential", "scm_credential"):
            credential = self._credentials.find(ref._replace(within=ref.within or SOURCE_CONTROL), project)
            if isinstance(credential, str):
                project.add_error(credential)
            else:
                # The Secret is named after the credential, so that the projects which share it share one Secret.
                login, owner, suffix = login | self._credentials.login(credential), credential, "ssh" * is_ssh
        if is_ssh and url:
            login |= {"known_hosts": KNOWN_HOSTS}
        git: Body = {"url": url or placeholder("URL"), "ref": project.text("scm_branch")}
        git |= {"secretRef": self._out.add_secret(namespace, owner, suffix, login)} if login else {}
        return drop_empty(git)
