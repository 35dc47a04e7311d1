"""Runs generated playbooks whole, sliced, retried, rerun and aborted, and compares each with plain ansible-playbook.

The playbooks' tasks leave marks in a file, which show what really ran. Some tasks fail only during an "outage", which the
test ends before a retry. SEEDS=100-200 chooses other playbooks.
"""

import os
import re
from collections import Counter

import pytest

from tests.support.generated import PlaybookGenerator, reset_hosts, take_marks
from tests.support.job_harness import plain, recap_of
from tests.support.marked import RETRY

QUICK = (1, 6, 11)
# Few playbooks have both a failed and an unreachable host, as that of 498 does.
SLOW = {
    seed: pytest.mark.long if seed in (4, 5, 498) else pytest.mark.endurance
    for seed in (*range(40), 498)
    if seed not in QUICK
}
# Troupe must run these playbooks in slices. Otherwise the comparison would pass if it refused every playbook.
MUST_RUN_IN_SLICES = {1, 4, 5, 6, 7, 498}
if chosen := os.environ.get("SEEDS"):
    QUICK, SLOW = range(*map(int, chosen.split("-"))), {}


class Trial:
    """One playbook, with what plain Ansible does with it during the outage and after it (the `fixed_` attributes)."""

    def __init__(self, harness, folder, seed):
        self.harness, self.folder, self.seed = harness, folder, seed
        files = PlaybookGenerator(seed).project()
        print(files["site.yml"])
        self.spec = harness.project(f"generated-{seed}", files) | {"vars": {"marks": str(folder)}}
        self.has_transient_failures = "transient" in files["site.yml"]
        self.is_racy = "strategy: free" in files["site.yml"]
        self.set_outage(True)
        self.code, self.recap, self.marks = self.plain()
        self.set_outage(False)
        fixed = self.plain() if self.has_transient_failures else (self.code, self.recap, self.marks)
        self.fixed_code, recap, self.fixed_marks = fixed
        self.fails_permanently = any(counts["failed"] or counts["unreachable"] for counts in recap.values())

    def set_outage(self, is_there):
        path = self.folder / "outage"
        path.touch() if is_there else path.unlink(missing_ok=True)

    def plain(self):
        reset_hosts(self.folder)
        project = self.harness.projects / self.spec["source"]["local"]["path"]
        code, output = plain(project, "-i", "hosts", "-e", f"marks={self.folder}", "site.yml")
        return code, recap_of(output), take_marks(self.folder)

    def first_job(self, *, outage, spec=None, **options):
        self.set_outage(outage)
        reset_hosts(self.folder)
        return self.harness.run(self.spec | (spec or {}), **options)

    def whole(self):
        job = self.first_job(outage=True)
        assert work(take_marks(self.folder)) == work(self.marks), job.log
        assert (job.phase == "Succeeded") == (self.code == 0) or job.reason == "NoHostsMatched", job.log
        for host, counts in self.recap.items():
            assert {name: job.rows[host][name] for name in counts} == counts, job.log
            expected = "unreachable" if counts["unreachable"] else "failed" if counts["failed"] else None
            assert job.results[host] == expected or (not expected and job.results[host] in ("ok", "incomplete"))
        results = Counter(job.results.values())
        if results["failed"] and results["unreachable"]:
            assert re.match(rf"{results['failed']} hosts? failed and {results['unreachable']} \w+ unreach", job.message)
        self.check_untouched(job, self.marks)
        return job

    def check_untouched(self, job, marks):
        touched = {mark.host for mark in marks}
        assert touched <= {host for host, result in job.results.items() if result != "untouched"}, job.log
        assert not {"pending", "running"} & set(job.results.values())

    def check_finished(self, job, results_before, marks_before, marks_after):
        """Checks that a later run has finished what an earlier one left, and has repeated nothing."""
        done = {host for host, result in results_before.items() if result == "ok"}
        repeated = {mark.work for mark in marks_before} & {mark.work for mark in marks_after if mark.host in done}
        assert not {work for work in repeated if work[0] != "*"}, f"a host that was ok ran again\n{job.log}"
        all_marks = marks_before + marks_after
        once = Counter(mark.task for mark in all_marks if mark.is_once and not mark.failed)
        most = Counter(mark.task for mark in self.fixed_marks if mark.is_once)
        if job.phase == "Succeeded":
            # After a rescue under any_errors_fatal, Ansible may exit with 2 although no host has failed.
            assert not self.fails_permanently, f"Succeeded, where plain Ansible fails\n{job.log}"
            assert not {mark.work for mark in self.fixed_marks} - {mark.work for mark in all_marks}, job.log
            if not self.is_racy:
                seen, expected = (
                    {(mark.work, mark.value) for mark in marks} for marks in (marks_after, self.fixed_marks)
                )
                assert not seen - expected, f"it computed with other values\n{job.log}"
            assert all(count <= most[task] for task, count in once.items()), f"run_once ran again\n{job.log}"
        else:
            assert self.fixed_code or job.reason == "Incomplete", f"{job.message}\n{job.log}"

    def check_restarts(self, job, marks):
        """Checks that no handler has run a second time for one change."""
        counts = Counter(mark.work for mark in marks if mark.task.startswith("restart"))
        assert max(counts.values(), default=1) == 1, job.log

    def rerun(self, earlier):
        self.set_outage(False)
        job = self.harness.rerun_failed(earlier)
        self.check_finished(job, earlier.results, self.marks, marks := take_marks(self.folder))
        self.check_restarts(job, self.marks + marks)

    def rerun_whole(self, earlier):
        self.set_outage(False)
        job = self.harness.run(self.spec | {"changesFrom": {"name": "job", "uid": earlier.uid}})
        marks = self.marks + take_marks(self.folder)
        assert (job.phase == "Succeeded") == (self.fixed_code == 0) or job.reason == "Incomplete", job.log
        assert job.phase != "Succeeded" or {mark.work for mark in self.fixed_marks} <= {mark.work for mark in marks}
        self.check_restarts(job, marks)

    def retried(self):
        first = []

        def after_run(results):
            first.append((results, take_marks(self.folder)))
            self.set_outage(False)

        job = self.first_job(outage=True, spec=RETRY, after_run=after_run)
        assert len(first) == 2, job.log
        self.check_finished(job, *first[0], first[1][1])
        self.check_restarts(job, first[0][1] + first[1][1])

    def sliced(self, size):
        job = self.first_job(outage=False, spec={"slices": {"size": size}})
        marks = take_marks(self.folder)
        if job.reason in ("NotSliceable", "NoHostsMatched"):
            assert self.seed not in MUST_RUN_IN_SLICES, job.message
        else:
            assert (job.phase == "Succeeded") == (self.fixed_code == 0), f"{job.message}\n{job.log}"
        if job.phase == "Succeeded":
            assert work(marks, values=True) == work(self.fixed_marks, values=True), job.log
            assert set(job.results.values()) == {"ok"}
        self.check_untouched(job, marks)

    def aborted(self):
        interrupted_mark = self.fixed_marks[self.seed * 7 % len(self.fixed_marks)]
        (stop := self.folder / f"stop-{interrupted_mark.host}-{interrupted_mark.task}").touch()
        job = self.first_job(outage=False, abort_when=(self.folder / "stopped").exists)
        stop.unlink()
        marks = take_marks(self.folder)
        row = job.rows[interrupted_mark.host]
        assert (row["result"], row["task"]) == ("interrupted", interrupted_mark.task) or row["result"] == "failed", (
            job.log
        )
        self.check_untouched(job, marks)
        again = self.harness.rerun_failed(job)
        # The task that was cut off may or may not have done its work.
        self.check_finished(
            again, job.results, [mark for mark in marks if mark != interrupted_mark], take_marks(self.folder)
        )


def work(marks, values=False):
    return Counter((mark.host, mark.task, mark.failed, values and mark.value) for mark in marks)


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(seed, marks=tier) for seed, tier in SLOW.items())])
def test_every_kind_of_run_agrees_with_plain_ansible_or_is_refused(harness, tmp_path, seed):
    trial = Trial(harness, tmp_path, seed)
    job = trial.whole()
    if trial.code:
        trial.rerun(job) if seed % 3 else trial.rerun_whole(job)
        trial.retried()
    trial.sliced(size=1 + seed % 3)
    if trial.fixed_marks:
        trial.aborted()
