"""What a Job with `listHosts` or `listPlaybooks` has found. Each finding is one event in the Job's output."""

from dataclasses import dataclass, field

# These are kinds of events, like `LISTED_HOST`. An event's text is the finding, followed by a newline.
LISTED_PLAYBOOK = "listed_playbook"
UNMATCHED_PATTERN = "unmatched_pattern"
# This comes before the pattern in the text of an `UNMATCHED_PATTERN` event.
UNMATCHED_PREFIX = "No host matches this pattern in credentials: "


@dataclass
class Listing:
    hosts: dict[str, list[str]] = field(default_factory=dict)
    """Maps each host to its groups, without `all` and `ungrouped`."""
    unmatched_patterns: list[str] = field(default_factory=list)
    """The patterns in the Inventories' `credentials` that match no host."""
    playbooks: list[str] = field(default_factory=list)
    """The paths of the source's playbooks, from its `directory`."""
