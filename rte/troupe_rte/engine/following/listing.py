"""The first run of a sliced Job. It plays what comes first on localhost, which may make the groups, and then lists."""

import re

from troupe_rte.engine.following.lessons import Listing
from troupe_rte.engine.following.share import Share
from troupe_rte.engine.following.slicing import NotSliceableError, Plan, is_local
from troupe_rte.engine.following.survey import Play, Survey, regroups_before, text_of
from troupe_rte.engine.protocol import PlannedSlice, Slicing

ANOTHER_HOSTS_VARIABLES = re.compile(r"\bhostvars\b(?!\W+(localhost|127\.0\.0\.1))")


def plan_at(play: Play, survey: Survey, share: Share, slicing: Slicing) -> tuple[list[PlannedSlice], Listing] | None:
    """The slices for this play and the later ones; or None, if the listing run is to play it."""
    if play.number == 0 and not any(survey.may_gain_hosts(one, 0) for one in survey.plays):
        plan = Plan(survey, 0, slicing, share.takes)
        if plan.hosts and plan.is_one_slice:
            return _finished(plan, survey, 0)
    if is_local(survey.hosts(play)):
        first = next((one for one in survey.plays if not is_local(survey.hosts(one) or ())), None)
        if play.number == 0 and first:  # Whatever is already sure to be refused is refused before localhost's turn.
            Plan(survey, first.number, slicing, share.takes).slices(survey.outline(first.number, included=True))
            survey.inventory_changed()
        return None
    return _finished(Plan(survey, play.number, slicing, share.takes), survey, play.number)


def _finished(plan: Plan, survey: Survey, first: int) -> tuple[list[PlannedSlice], Listing]:
    outline = survey.outline(first, included=not plan.is_one_slice)
    if plan.unknown:
        raise NotSliceableError(plan.unknown[0], "its hosts are not known until earlier plays have run")
    for play in survey.plays[first + 1 :] if not plan.is_one_slice else ():
        text = text_of(play.pattern)
        regrouped = regroups_before(outline, play)
        if ANOTHER_HOSTS_VARIABLES.search(text) or (regrouped and re.search(r"\{\{.*\bgroups\b", text)):
            raise NotSliceableError(play, "its hosts depend on what other hosts learn in earlier plays")
    patterns = {play.key: survey.pattern(play) for play in survey.plays[first:]}
    return plan.slices(outline), Listing(kind="listing", patterns=patterns, outline=outline)
