"""`troupe runners` and `troupe join-token`.

An RTE is the program that runs Ansible, and a Runner describes a pool of RTE replicas. A join token lets a remote RTE
connect to the operator without someone approving it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.options import Duration, Session, all_namespaces_option, output_option, selector_option, with_session
from troupe_cli.terminal import colourize, print_line, print_stderr
from troupe_core.api.states import Reason
from troupe_core.values.durations import format_duration

if TYPE_CHECKING:
    from troupe_core.api.runner import ReplicaStatus

HEADER = ("NAMESPACE", "RUNNER", "MODE", "STATE", "QUEUED", "RTE", "VERSION", "ANSIBLE", "PYTHON", "SLOTS", "HEARTBEAT")


@click.command("runners")
@all_namespaces_option
@selector_option
@output_option
@with_session
async def command(session: Session, all_namespaces: bool, selector: str | None, output: str | None) -> None:
    """List runners and each of their RTEs."""
    from troupe_core.api.runner import Runner

    found = await session.list(Runner, everywhere=all_namespaces, selector=selector)
    if output:
        render.print_resources([runner.body for runner in found], output)
        return
    if not found:
        print_stderr("no Runners" + ("" if all_namespaces else f" in the namespace '{session.namespace}'; try -A"))
        return
    rows = []
    for runner in found:
        state = runner.state[0]
        name = runner.name + (" (default)" if runner.spec.default else "")
        members: Sequence[ReplicaStatus | None] = runner.status.members or [None]
        for member in members:
            # A replica that takes no runs shows its own reason in place of the Runner's state.
            shown = (member and member.unavailable_reason) or state
            colour = "green" if shown == Reason.READY else "yellow"
            pool = runner.namespace, name, runner.spec.mode, colourize(shown, colour)
            rows.append((*pool, runner.status.queued, *_replica_columns(member))[not all_namespaces :])
    render.print_table(HEADER[not all_namespaces :], rows)


def _replica_columns(member: "ReplicaStatus | None") -> tuple[object, ...]:
    """Return the columns from RTE to HEARTBEAT for one replica. They are empty for a Runner that has none."""
    if not member:
        return (None,) * 6
    # The status rounds a heartbeat down to the minute, so only an upper bound can be shown.
    minutes = int((datetime.now(UTC) - member.heartbeat_time).total_seconds() // 60) + 1
    slots = f"{member.running}/{member.slots or 'any'}"
    heartbeat = f"<{format_duration(60 * max(minutes, 1))} ago"
    return member.id, member.version, member.ansible or None, member.python, slots, heartbeat


@click.command("join-token")
@click.option("--for-namespace", metavar="NAMESPACE", help="The namespace of the Runners; by default the operator's.")
@click.option("--ttl", type=Duration(), default="24h", show_default=True, help="How long it is valid; 0 is forever.")
@click.option(
    "--uses", type=click.IntRange(0), default=1, show_default=True, help="How many RTEs may join; 0 is no limit."
)
@with_session
async def join_token(session: Session, for_namespace: str | None, ttl: float, uses: int) -> None:
    """Print a token that lets RTEs join without approval. -n must be the operator's namespace."""
    from troupe_core.security.join_tokens import new_token

    expiration = (datetime.now(UTC) + timedelta(seconds=ttl)).isoformat(timespec="seconds") if ttl else None
    token, secret = new_token(for_namespace or session.namespace, expiration, uses)
    await session.create(secret)
    print_line(token)
    revoke = f"kubectl -n {session.namespace} delete secret {secret['metadata']['name']}"
    print_stderr(f"Give it to the RTE as RTE_JOIN_TOKEN. To revoke it: {revoke}")
