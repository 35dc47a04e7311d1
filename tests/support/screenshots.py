"""`python -m tests.support.screenshots` takes the manual's pictures of the status page."""

from hack.kubernetes import ROOT
from tests.support import browser
from tests.support.plays import Gate, playbook, say, shell
from tests.support.stack import Stack, own_servers

HOSTS = {"inline": "[web]\nweb[1:3]\n[all:vars]\nansible_connection=local"}
UNHEALTHY = {"fail": {"msg": "/health answered 503"}, "when": "inventory_hostname == 'web2'"}
DEPLOY = playbook(
    shell("sleep 1", name="Unpack the release"),
    UNHEALTHY | {"name": "Check the service"},
    say("{{ inventory_hostname }} is back in rotation", name="Return to the load balancer"),
    name="Deploy the shop",
)

if __name__ == "__main__":
    with own_servers() as servers, Stack.open(servers) as stack:
        stack.start(2, operator={"ALLOW_JOINING": 1}, RTE_STATE_DIR="").add_outbound("dmz")
        for name in ("rotate-certificates", "nightly-report"):
            stack.succeeded(stack.job(shell("true"), name=name, inventory=HOSTS))
        stack.ended(stack.job(name="deploy-shop", playbook=DEPLOY, inventory=HOSTS))
        gate = Gate(stack.folder / "marks")
        gate.starts.parent.mkdir()
        stack.job(
            gate.task | {"when": "inventory_hostname == 'web3'"},
            name="patch-web",
            inventory=HOSTS,
            slices={"size": 1},
            locks=["web"],
        )
        gate.reached()
        stack.wait(stack.job(name="restart-web", locks=["web"]), reason="WaitingForLock")
        stack.wait(stack.job(name="smoke-test", dependsOn=[{"name": "patch-web"}]), phase="Pending")
        stack.wait("dmz", "runners", fingerprint=bool)
        with browser.opened(stack) as page:
            page.get_by_role("link", name="smoke-test").wait_for()
            page.screenshot(path=ROOT / "docs/overview.png")
            page.emulate_media(color_scheme="dark")
            page.set_viewport_size({"width": 1280, "height": 760})
            page.get_by_role("link", name="deploy-shop").click()
            page.get_by_text("PLAY RECAP").wait_for()
            page.keyboard.press("f")
            page.screenshot(path=ROOT / "docs/job.png")
