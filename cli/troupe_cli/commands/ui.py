"""`troupe ui`, which serves the web console on the user's own machine, for clusters that do not run the console."""

import click

from troupe_cli.options import Session, all_namespaces_option, selector_option, with_session


@click.command("ui")
@all_namespaces_option
@selector_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on loopback; by default a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@with_session
async def command(session: Session, all_namespaces: bool, selector: str | None, port: int, no_browser: bool) -> None:
    """Serve the web console on this machine, with your own rights."""
    from troupe_cli.local_console import serve

    await serve(session, None if all_namespaces else session.namespace, selector, port, open_browser=not no_browser)
