"""Makes the `--diff` header of a `template` task name the template file.

Plain Ansible names the temporary file that it rendered the template to, which tells the reader nothing.
"""

import os
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around


def install(workspace: str) -> None:
    from ansible import constants
    from ansible.plugins.action import ActionBase

    # This maps a task's uuid to its template. The template action looks the file up, and then runs the copy action,
    # which makes the diff, on a copy of the task with the same uuid.
    templates: dict[str, str] = {}

    @around(ActionBase, "_find_needle")
    def _(find: Wrapper, action: Any, dirname: str, needle: str) -> Any:
        found = find(action, dirname, needle)
        if dirname == "templates":
            templates[action._task._uuid] = str(found)
        return found

    @around(ActionBase, "_get_diff_data")
    def _(get_diff: Wrapper, action: Any, *args: Any, **kwargs: Any) -> Any:
        diff = get_diff(action, *args, **kwargs)
        template = templates.get(action._task._uuid)
        if template and str(diff.get("after_header")).startswith(constants.DEFAULT_LOCAL_TMP):
            diff["after_header"] = os.path.normpath(template).removeprefix(os.path.join(workspace, "project", ""))
        return diff
