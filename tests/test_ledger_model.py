"""Any order of claims, commits, lapses, cancels and retries ends each job once and rightly."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import own_jobs
from nightmill.storage import dispatch, history, ledger
from nightmill.tasks.flow import STEPS
from nightmill.workers.flows import Flows

picks = st.integers(0, 1000)


def test_the_ledger_keeps_its_promises(any_client):
    db = any_client.store.db

    class Ledger(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.jobs = {
                any_client.submit(kind, n=3).id: kind
                for kind in (own_jobs.total, own_jobs.sequence)
            }
            self.messages, self.claims, self.lapsed, self.pid = [], [], set(), 0
            self.flows = [Flows(any_client.store) for _ in "ab"]
            dispatch.renew(db, "w", ["default"], 3, 3600)

        @rule(pick=picks)
        def deliver_any_message_ever_sent(self, pick):
            with db.write() as session:
                self.messages += dispatch.take(session, "default")
            if self.messages:
                self.pid += 1
                holder = ledger.Holder("w", self.pid, 3600)
                message = self.messages[-1 - pick % len(self.messages)]
                if claim := ledger.claim(db, message.id, "default", holder):
                    self.claims.append((claim, holder))

        @precondition(lambda self: self.claims)
        @rule(pick=picks)
        def finish(self, pick):
            claim, holder = self.claims.pop(pick % len(self.claims))
            try:
                if claim.step == ledger.FLOW:
                    with db.read() as session:
                        job = history.job(session, claim.job_id)
                    sent = self.flows[pick % 2].advance(claim, self.jobs[job.id], job)
                else:
                    result = STEPS[claim.step].run(claim.arguments)
                    flow, sent = ledger.commit(db, claim, holder, result, "v", ledger.Notes())
                    self.claims += [(flow, holder)] if flow else []
            except ledger.Refused:
                ledger.release(db, "w", holder.pid)
            else:
                assert (claim.id, claim.attempt) not in self.lapsed
                self.messages += sent

        @precondition(lambda self: self.claims)
        @rule(pick=picks, final=st.booleans())
        def fail(self, pick, final):
            with db.write() as session:
                ledger.fail(session, self.claims.pop(pick % len(self.claims))[0], "no", final)

        @rule()
        def let_every_deadline_pass(self):
            self.lapsed |= {(claim.id, claim.attempt) for claim, _ in self.claims}
            with db.write() as session:
                session.run("UPDATE chunks SET deadline = 1 WHERE deadline > 0")
            ledger.sweep(db)

        @rule(pick=picks)
        def cancel_or_retry(self, pick):
            handle = any_client.job(list(self.jobs)[pick % 2])
            if handle.state in ("failed", "cancelled"):
                handle.retry()
            elif handle.state != "succeeded":
                handle.cancel()

        @invariant()
        def no_job_is_stranded_and_the_counts_are_true(self):
            with db.read() as session:
                for job_id in self.jobs:
                    job = history.job(session, job_id)
                    states = [
                        s
                        for (s,) in session.all(
                            "SELECT state FROM chunks WHERE job_id = :j", j=job_id
                        )
                    ]
                    pending = {"waiting", "sent", "delayed"} & set(states)
                    assert not pending if job.finished_at else pending or "running" in states
                    assert job.chunks_done == states.count("succeeded")

        def teardown(self):
            ledger.release(db, "w")
            for job_id in self.jobs:
                handle = any_client.job(job_id)
                if handle.state in ("failed", "cancelled"):
                    handle.retry()
                assert handle.wait(20).result == {"total": 5}
                assert [line["message"] for line in handle.logs()].count("Succeeded") == 1

    run_state_machine_as_test(Ledger, settings=settings(max_examples=20, stateful_step_count=40))
