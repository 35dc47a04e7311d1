"""Keeps Ansible from evaluating a Job's inputs as Jinja templates.

The variables come in files that are tagged `!unsafe`. The user name, the limit and the tags come as command-line
options, which Ansible trusts, although they may be from a Secret or from whoever launched the Job.
"""

import sys
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.literals import TEMPLATE_SYNTAX, as_literal, repair_unsafe_marks

# Ansible evaluates the first as a task keyword, and the others as variables such as `ansible_limit`.
LITERAL_OPTIONS = ("remote_user", "subset", "tags", "skip_tags")


def _protect_option(value: Any) -> Any:
    """An option's default comes from the project's ansible.cfg, and remains a template."""
    if isinstance(value, list):
        return [*map(_protect_option, value)]
    is_template = isinstance(value, str) and TEMPLATE_SYNTAX.search(value)
    is_given = is_template and any(value in argument for argument in sys.argv)
    return as_literal(str.__str__(value)) if is_given else value


def install(workspace: str) -> None:
    from ansible import context

    repair_unsafe_marks(workspace)

    @around(context, "_init_global_context")
    def _(store: Wrapper, options: Any) -> None:
        for name in vars(options).keys() & LITERAL_OPTIONS:
            setattr(options, name, _protect_option(getattr(options, name)))
        store(options)
