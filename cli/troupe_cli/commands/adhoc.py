"""`troupe adhoc`, which runs one module on some hosts, with the flags and the output of `ansible`."""

from typing import Any

import click

from troupe_cli import options
from troupe_cli.commands.job_flags import forks_option, has_source, job_flags, refused_option, submit
from troupe_cli.commands.start import Body, follow_flags, start
from troupe_cli.options import Session
from troupe_cli.terminal import write

SECONDS = click.IntRange(0)


@click.command("adhoc")
@click.argument("pattern")
@click.option("-m", "--module-name", default="command", metavar="MODULE", help="The module. The default is command.")
@click.option("-a", "--args", default="", help="The module's arguments: KEY=VALUE words or JSON. Not for secrets.")
@click.option("-o", "--one-line", is_flag=True, help="Print each host's result on one line.")
@click.option("--list-hosts", is_flag=True, help="List the matching hosts, and run nothing.")
@click.option("-B", "--background", type=SECONDS, metavar="SECONDS", help="Run asynchronously, for at most this long.")
@click.option("-P", "--poll", type=SECONDS, default=15, metavar="SECONDS", help="With -B, how often to check.")
@click.option("--task-timeout", type=SECONDS, metavar="SECONDS", help="Fail a host whose task takes longer.")
@forks_option("-f", "--forks")
@click.option("-u", "--user", help="Log in as this user.")
@click.option("-T", "--timeout", type=SECONDS, metavar="SECONDS", help="The connection's timeout.")
@click.option("-M", "--module-path", metavar="PATH", help="Folders of the source that hold modules.")
@click.option("--ssh-common-args", metavar="ARGS", help="Further arguments for ssh, scp and sftp.")
@click.option("--ssh-extra-args", metavar="ARGS", help="Further arguments for ssh.")
@click.option("--scp-extra-args", metavar="ARGS", help="Further arguments for scp.")
@click.option("--sftp-extra-args", metavar="ARGS", help="Further arguments for sftp.")
@refused_option("the command runs in the cluster, so --tree has no folder: use troupe logs -o json", "-t", "--tree")
@refused_option("the command runs in the cluster: send the folder with --project", "--playbook-dir")
@job_flags
@follow_flags
@options.cluster_flags
def command(pattern: str, **flags: Any) -> None:
    """Run one module on the hosts that match PATTERN, as the ansible command does.

    The exit codes are also those of ansible: 2 if a host fails, 4 if one is unreachable, and 1 for another error.
    Ctrl-C and SIGTERM detach, unless --abort-on-exit is given.
    """
    from troupe_cli import ad_hoc

    flags["output"] = None
    bodies = ad_hoc.build_job(pattern, flags)
    # Such a Job would have the RTE itself as its only host, and `all` would match it.
    if not has_source(flags) and not flags["inventory"] and pattern != "localhost":
        raise click.UsageError("name the hosts' inventory with -i")
    if flags["list_hosts"]:
        submit(bodies, flags, lambda session: _list_hosts(session, bodies))
    else:
        submit(bodies, flags, lambda session: start(session, bodies, flags, ad_hoc.report))


async def _list_hosts(session: Session, bodies: list[Body]) -> int:
    from troupe_cli import ad_hoc, inventory

    job, hosts = await inventory.run_listing_job(session, bodies)
    if hosts is not None:
        if not hosts:
            ad_hoc.warn_of_no_hosts()
        write(f"  hosts ({len(hosts)}):\n" + "".join(f"    {host}\n" for host in hosts))
    return ad_hoc.exit_code(job)
