"""Turns an ad hoc command into a Job with one task, and that Job's result into the exit code of `ansible`.

The playbook is built as data and written by the YAML library, so no text of the user's can change its structure. The
module's arguments stay one string, which Ansible splits as it does for `ansible -a`.
"""

import contextlib
import json
import re
import shlex
from typing import TYPE_CHECKING, Any

import click
import yaml

from troupe_cli import manifests
from troupe_cli.awx.secret_names import is_secret_name
from troupe_cli.manifests import Body
from troupe_cli.terminal import colourize, print_stderr
from troupe_core import MASK
from troupe_core.api.states import Phase, Reason
from troupe_core.values.ad_hoc import COMMENT, MAX_COMMAND_CHARS

if TYPE_CHECKING:
    from troupe_core.client.session import Execution

MODULE_NAME = re.compile(r"\w[\w-]*(\.\w+)*", re.ASCII)
NEEDS_ARGUMENTS = re.compile(r"(ansible\.\w+\.)?(command|raw|script|shell|win_command|win_shell)")
# In a task, each of these names would be read as a keyword, and so could give the arguments another meaning.
KEYWORDS = ("action", "local_action", "args", "block", "rescue", "always", "async", "poll", "timeout")
# This matches `name=`, `"name":` or `--name`, up to where the value begins.
ARGUMENT_NAME = re.compile(r"""(?<![\w-])(?:([\w-]+)(?:=|["']\s*:\s*)|(--[\w-]+)\s+)""")
ARGUMENT_VALUE = re.compile(
    # As in Ansible's own splitting, a space does not end a value within quotes or within Jinja.
    r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\{[{%].*?(?:[%}]\}|$)|[^\s,}]|[,}](?=[^\s"}]))+""",
    re.DOTALL,
)
URL_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+(?=@)")
# These flags of `ansible` have no field in a Job, so they are passed as Ansible's environment variables.
FLAG_VARIABLES = {
    "timeout": "ANSIBLE_TIMEOUT",
    "module_path": "ANSIBLE_LIBRARY",
    "ssh_common_args": "ANSIBLE_SSH_COMMON_ARGS",
    "ssh_extra_args": "ANSIBLE_SSH_EXTRA_ARGS",
    "scp_extra_args": "ANSIBLE_SCP_EXTRA_ARGS",
    "sftp_extra_args": "ANSIBLE_SFTP_EXTRA_ARGS",
}
# The exit codes of `ansible`.
ERROR, HOST_FAILED, UNREACHABLE, PARSER_ERROR, BAD_OPTIONS, INTERRUPTED, UNEXPECTED = 1, 2, 4, 4, 5, 99, 250


class OptionsError(click.ClickException):
    exit_code = BAD_OPTIONS


def _check(pattern: str, module: str, arguments: str) -> None:
    if not pattern.strip(" ,:"):
        raise OptionsError("the host pattern is empty")
    if not MODULE_NAME.fullmatch(module):
        raise OptionsError("-m takes only the name of a module; give its arguments with -a")
    if module in KEYWORDS or module.rpartition(".")[2] == "import_playbook":
        raise OptionsError(f"'{module}' is not a valid action for ad hoc commands")
    if NEEDS_ARGUMENTS.fullmatch(module) and not arguments:
        hint = "; for a playbook, use troupe run" if pattern.endswith((".yml", ".yaml")) else ""
        raise OptionsError(f"no argument passed to the {module} module{hint}")
    if re.search("[\ud800-\udfff]", pattern + arguments):
        raise OptionsError("the pattern and the arguments must be UTF-8 text")


def _build_action(module: str, arguments: str) -> Body:
    """With `action`, an unknown module fails on each host as it does in `ansible`, so that form is preferred."""
    if arguments.startswith("{") and arguments.endswith("}"):
        with contextlib.suppress(ValueError, RecursionError):
            if mapping := json.loads(arguments):
                return {"action": module, "args": mapping}
    # In an `action`, Ansible would indent each further line, and would unpack an argument that is named `args`.
    if "\n" in arguments or "args=" in arguments or "\\" in arguments:
        return {module: arguments}
    return {"action": f"{module} {arguments}" if arguments else module}


def _mask_secrets(arguments: str) -> str:
    """Replace the value of each argument whose name is that of a secret."""
    parts, copied = [], 0
    for name in ARGUMENT_NAME.finditer(arguments):
        is_secret = name.start() >= copied and is_secret_name(name[1] or name[2])
        if is_secret and (value := ARGUMENT_VALUE.match(arguments, name.end())):
            parts += [arguments[copied : value.start()], MASK]
            copied = value.end()
    return "".join(parts) + arguments[copied:]


def _describe(pattern: str, flags: Body) -> str:
    """Return the command on one line. History keeps it, so values that look like secrets are left out."""
    words = [pattern, "-m", flags["module_name"]]
    if arguments := flags["args"]:
        words += ["-a", URL_PASSWORD.sub(rf"\1{MASK}", _mask_secrets(arguments))]
    words += [word for one in flags["inventory"] for word in ("-i", one)]
    words += ["--limit", flags["limit"]] if flags["limit"] else []
    words += ["--become"] * flags["become"]
    line = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in shlex.join(words))
    return line if len(line) <= MAX_COMMAND_CHARS else f"{line[: MAX_COMMAND_CHARS - 3]}..."


def _build_playbook(pattern: str, flags: Body) -> str:
    task: dict[str, Any] = {"action": "ping"}
    if not flags["list_hosts"]:
        task = _build_action(flags["module_name"], flags["args"])
    if flags["background"]:
        task |= {"async": flags["background"], "poll": flags["poll"]}
    if flags["task_timeout"]:
        task["timeout"] = flags["task_timeout"]
    # The play's user wins over the one in an SSH Secret, so -u always has its effect.
    login = {"remote_user": flags["user"]} if flags["user"] else {}
    play = {"name": "Ansible Ad-Hoc", "hosts": pattern, "gather_facts": False, **login, "tasks": [task]}
    return f"{COMMENT}{_describe(pattern, flags)}\n{yaml.safe_dump([play], sort_keys=False, width=2**20)}"


def build_job(pattern: str, flags: Body) -> list[Body]:
    """Return the Job for the command, followed by the ConfigMap with its files if it needs one."""
    _check(pattern, "ping" if flags["list_hosts"] else flags["module_name"], flags["args"])
    variables = {
        "ANSIBLE_STDOUT_CALLBACK": "oneline" if flags["one_line"] else "minimal",
        # `allowNoHosts` would also let the command run on what is left of a broken inventory.
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
        **{name: flags[flag] for flag, name in FLAG_VARIABLES.items() if flags[flag]},
    }
    given = {name: value for name, value in flags.items() if name != "user"}
    given["env"] = (*(f"{name}={value}" for name, value in variables.items()), *flags["env"])
    given["template_vars"] = bool(flags["extra_vars"])
    prefix = f"adhoc-{flags['module_name'].rpartition('.')[2]}"
    job, *config_maps = manifests.build_inline_job(_build_playbook(pattern, flags), prefix, given)
    # For `ansible`, no matching host is an error only if there is a limit.
    job["spec"] |= {"allowNoHosts": not flags["limit"]} | ({"listHosts": True} if flags["list_hosts"] else {})
    return [job, *config_maps]


def warn_of_no_hosts() -> None:
    print_stderr(colourize("[WARNING]: No hosts matched, nothing to do", "yellow"))


def exit_code(job: "Execution") -> int:
    status = job.status
    if status.phase != Phase.FAILED:
        return {Phase.ABORTED: INTERRUPTED, Phase.ABANDONED: UNEXPECTED}.get(status.phase or Phase.SUCCEEDED, 0)
    if status.reason in (Reason.TASK_FAILED, Reason.HOST_UNREACHABLE):
        return UNREACHABLE if job.body["status"].get("hosts", {}).get("unreachable") else HOST_FAILED
    return PARSER_ERROR if status.reason == Reason.SYNTAX_ERROR else ERROR


def report(job: "Execution") -> int:
    """Warn as `ansible` does if no host has matched, and return the exit code."""
    if job.status.phase == Phase.SUCCEEDED and not job.body["status"].get("hosts", {}).get("total"):
        warn_of_no_hosts()
    if job.status.reason == Reason.NO_HOSTS_MATCHED:
        print_stderr("no host matches both the pattern and --limit")
    return exit_code(job)
