"""Connects a `troupe` command to the cluster, and turns errors into messages that tell the user what to do."""

import contextlib
import logging
from collections.abc import AsyncIterator

import click

from troupe_cli.errors import CommandError
from troupe_core.client.session import EmptyNameError, Session, strip_policy_preamble
from troupe_core.kube.client import ApiError, Kube
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.runtime.errors import DeclinedError, PermanentError


def explain(error: ApiError) -> str:
    """Words an error of the API server for the user, with advice for the common causes."""
    if error.status == 401:
        return "the cluster does not accept your credentials; log in again"
    if error.status == 404 and "page not found" in str(error):
        return "this cluster does not have Troupe's CRDs; install the chart, or choose another --context"
    message = strip_policy_preamble(error)
    lacks_right = error.status == 403 and "forbidden" in message
    return f"{message}; troupe doctor says how to get the right" if lacks_right else message


@contextlib.asynccontextmanager
async def session(
    namespace: str | None, context: str | None, kubeconfig: str | None, as_user: str | None
) -> AsyncIterator[Session]:
    """Opens the session for one command. An expected error inside the block ends the command without a traceback."""
    logging.disable(logging.CRITICAL)  # The libraries also raise what they log, so the user would see it twice.
    try:
        kube = await Kube.connect(kubeconfig, context, as_user)
    except NoClusterError as error:
        raise CommandError(f"no cluster: {error}") from None
    try:
        yield Session(kube, namespace or kube.namespace)
    except ApiError as error:
        raise CommandError(explain(error)) from None
    except EmptyNameError as error:
        raise click.UsageError(str(error)) from None
    except (DeclinedError, PermanentError) as error:
        raise CommandError(str(error)) from None
    finally:
        await kube.close()
