"""Tests when the output of an earlier step may set a parameter, and which values a resumed Launch may be given."""

import pytest

from tests.support.database import resource
from tests.support.templates import template
from troupe_core import MASK
from troupe_core.api.launch import Launch
from troupe_core.launching.plan import PlannedStep
from troupe_core.runtime.errors import ErrorWithReason
from troupe_operator.jobs.outputs import JobOutputs
from troupe_operator.launches import resume
from troupe_operator.launches.step_outputs import InheritedOutputs


def parameters_after(values, shown=None, cut=(), use="var", choices=None):
    """Returns the parameters that these outputs of the step `find` set in a step that declares `site`."""
    replaceable = [{"declared": {"name": "site", "as": use}, "choices": choices}]
    planned = PlannedStep(name="next", join="All", continue_on_failure=False, approval=None, replaceable=replaceable)
    inherited = InheritedOutputs()
    inherited.add("find", JobOutputs(values, [], set(cut), shown or values))
    return inherited.parameters_for(planned)


def test_an_output_sets_the_parameter_of_its_name_and_stays_masked():
    assert parameters_after({"site": "oslo", "other": 1}) == {"site": "oslo"}
    assert parameters_after({"site": "oslo"}, shown={"site": MASK}) == {"site": MASK}
    assert parameters_after({"other": 1}) == {}


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"use": "ref"}, "cannot choose the git ref"),
        ({"use": "hosts", "shown": {"site": MASK}}, "holds a secret, so it cannot set the hosts"),
        ({"use": "hosts", "cut": ["site"]}, "of the step 'find' was too large to pass on"),
        ({"choices": ["rome"]}, "takes the place of that parameter's default"),
    ],
)
def test_an_output_that_cannot_set_its_parameter_fails_the_step(given, problem):
    with pytest.raises(ErrorWithReason, match=problem):
        parameters_after({"site": "oslo"}, **given)


def launch_of(name, **status):
    return Launch(resource(Launch, "earlier", templateRef={"name": name}, by="sam").body | {"status": status})


@pytest.mark.parametrize(("name", "problem"), [("other", "it ran the Template 'other'"), ("it", "it has not ended")])
def test_only_a_finished_launch_of_the_same_template_can_be_resumed(name, problem):
    with pytest.raises(ErrorWithReason, match=f"cannot resume the Launch 'earlier': {problem}"):
        resume.check_resumable(launch_of(name, phase="Running"), launch_of("it"))


def test_a_resumed_launch_may_add_a_value_but_not_change_one():
    it = template(parameters=[{"name": "site", "default": "rome"}, {"name": "ticket", "optional": True}])
    earlier = launch_of("it", parameters={"site": "oslo"})
    assert resume.merge_values(earlier, it, {"ticket": "T1"}, {}) == {"site": "oslo", "ticket": "T1"}
    with pytest.raises(ErrorWithReason, match="it had another value for the parameter 'site'"):
        resume.merge_values(earlier, it, {"site": "rome"}, {})
