"""The first process of a job across nodes: it announces each step, and gathers the results as they arrive."""

import sys
import time
from dataclasses import dataclass, field, replace

from skubench.cluster.mailbox import Mailbox
from skubench.cluster.member import Member, Step, Update
from skubench.cluster.nodes import Nodes
from skubench.cluster.teams import Team, plan_rounds
from skubench.config.prepare import Job
from skubench.errors import Unsupported
from skubench.measure.blame import RankState, cause_of, some, who_held_up
from skubench.measure.dispatch import Task, finish_task
from skubench.measure.hangs import describe_hang, not_tried_after
from skubench.measure.ledger import Ledger
from skubench.measure.plan import Launch, plan_launches
from skubench.measure.processes import noting_interrupts
from skubench.measure.supervisor import INTERRUPTED, POLL_S, GapStatus, gaps_for
from skubench.results import Outcome, Results
from skubench.system import cuda
from skubench.system.description import System
from skubench.text.labels import plural

_GRACE_S = 8  # past the time limit or an interruption, for the members' last messages
_GONE = "its process died or froze, or its node is cut off. See the launcher's log."


@dataclass
class _Stage:
    """One benchmark of the job. Each of its steps is the index of a launch, and the teams that run it."""

    task: Task
    steps: list[tuple[int, list[Team]]] = field(default_factory=list)
    rounds: int = 1


@dataclass
class _Progress:
    """What the leader has heard from one team during a step."""

    team: Team
    cases_ended: int = 0
    states: dict[int, list[RankState]] = field(default_factory=dict)  # by member
    stalled: dict[int, bool] = field(default_factory=dict)  # by member
    called_off: bool = False
    hung: bool = False


class Leader:
    def __init__(self, job: Job, box: Mailbox, member: Member, nodes: Nodes) -> None:
        self._job, self._box, self._member, self._nodes = job, box, member, nodes
        self._stages: list[_Stage] = []
        self._steps_announced = 0
        self._ended = False
        self._outcomes: dict[str, Outcome] = {}

    def plan(self) -> Job:
        """Plan for the ranks that have met. Returns the job, with what they cannot run marked as skipped."""
        for task in self._job.tasks:
            try:
                self._stages.append(_Stage(task) if task.skipped else self._stage(task))
            except Unsupported as error:
                self._stages.append(_Stage(replace(task, skipped=str(error))))
        return replace(self._job, tasks=[stage.task for stage in self._stages])

    def _stage(self, task: Task) -> _Stage:
        rounds = plan_rounds(task.config, self._nodes.ranks(), self._nodes.rails(self._job.settings.sku))
        count = min(len(self._launches(task, team)) for teams in rounds for team in teams)
        return _Stage(task, [(launch, teams) for teams in rounds for launch in range(count)], len(rounds))

    def _launches(self, task: Task, team: Team) -> list[Launch]:
        return plan_launches(task.config, replace(self._job.machine, span=team.span))

    def measure(self, _: Job, ledger: Ledger) -> None:
        where = f"{plural(len(self._nodes.ranks()), 'rank')} on {plural(self._box.process.nodes, 'node')}"
        with noting_interrupts(self._member.interrupted):
            for stage in self._stages:
                if stage.steps and not self._member.interrupted.is_set():
                    # The last outcome is held back until every node has been read again.
                    ledger.results.benchmarks |= self._outcomes
                    print(f"Measuring {stage.task.name}: {where}", file=sys.stderr)
                    self._outcomes[stage.task.name] = self._run_stage(stage, ledger)
                    ledger.save()
        if self._member.interrupted.is_set():
            raise KeyboardInterrupt

    def end(self) -> None:
        """Tell the members that no step follows."""
        if not self._ended:
            self._ended = True
            self._announce(Step(number=self._steps_announced))

    def describe_again(self, results: Results) -> None:
        """Have every node read again, since a weak GPU or link fails only under load."""
        self.end()
        if not self._outcomes:
            return
        patience = _GRACE_S if self._member.interrupted.is_set() else cuda.TIMEOUT_S + _GRACE_S
        deadline = time.monotonic() + patience
        self._member.describe_again()
        arrived = self._box.collect("system", System, range(self._box.members), deadline)
        results.system, silent = self._nodes.after_run(arrived)
        if silent:
            last = [*self._outcomes.values()][-1]
            sentence = (
                f"{some(silent, ', ')} could not be read again after the run, so a fault that arose under "
                "load would have gone unseen. Run `doctor` there."
            )
            if last.status in ("ok", "skipped"):
                last.status, last.reason = "error", ""
            last.reason = f"{last.reason} {sentence}".strip()
        results.benchmarks |= self._outcomes

    def _announce(self, step: Step) -> None:
        self._box.post(step.key(), step)
        self._steps_announced += 1

    def _run_stage(self, stage: _Stage, ledger: Ledger) -> Outcome:
        task, began, pending = stage.task, time.monotonic(), list(stage.steps)
        deadline = began + task.time_limit_s
        while pending and not self._member.interrupted.is_set() and (left := deadline - time.monotonic()) > 0:
            # A team that hangs must leave the later rounds their share of the time.
            seconds = left / len(pending) if stage.rounds > 1 else left
            self._run_step(task, *pending.pop(0), seconds, ledger)
        status: GapStatus = "error" if self._member.interrupted.is_set() else "timeout"
        for launch, teams in pending:
            for team in teams:
                cases = self._launches(task, _blameless(team))[launch].cases
                reason = INTERRUPTED if status == "error" else task.overdue
                ledger.results.gaps += gaps_for(task.name, cases, team.label, status, reason)
        return finish_task(task, ledger, time.monotonic() - began)

    def _run_step(self, task: Task, launch: int, teams: list[Team], seconds: float, ledger: Ledger) -> None:
        box, deadline = self._box, time.monotonic() + seconds + _GRACE_S
        hangs = {gap.device: gap for gap in ledger.results.gaps if gap.hung and gap.benchmark != task.name}
        for team in teams:
            if hang := hangs.get(team.label):
                cases = self._launches(task, team)[launch].cases
                ledger.results.gaps += gaps_for(
                    task.name, cases, team.label, "timeout", not_tried_after(hang)
                )
        everyone = [_Progress(team) for team in teams if team.label not in hangs]
        running = [progress for progress in everyone if not any(map(box.gone, progress.team.members))]
        present = [progress.team for progress in running]
        step = Step(
            number=self._steps_announced, benchmark=task.name, launch=launch, teams=present, seconds=seconds
        )
        self._announce(step)
        with self._member.taking_part(step, lambda: self._listen(step, running, ledger)):
            while (awaited := self._listen(step, running, ledger)) and time.monotonic() < deadline:
                if self._member.interrupted.is_set():
                    deadline = min(deadline, time.monotonic() + _GRACE_S)
                time.sleep(POLL_S / 2)
            box.post(step.key("over"), True)
        for member in awaited:
            box.give_up_on(member)
        for progress in everyone:
            self._explain_gaps(replace(task, time_limit_s=round(seconds)), launch, progress, ledger)
        ledger.save()

    def _listen(self, step: Step, running: list[_Progress], ledger: Ledger) -> set[int]:
        """Record the members' updates, and call off teams that cannot finish. Returns who is not through."""
        box, awaited = self._box, set[int]()
        for member in {member for progress in running for member in progress.team.members}:
            while update := box.take(step.key("update", member), Update):
                for entries in (update.interim, update.measurements, update.gaps):
                    for entry in entries:
                        ledger.record(entry)
                for index, count in update.cases_ended.items():
                    running[index].cases_ended = count
                for index, stalled in update.stalled.items():
                    running[index].stalled[member] = stalled
                for index, states in update.states.items():
                    running[index].states[member] = states
        for index, progress in enumerate(running):
            members = progress.team.members
            busy = [member for member in members if member not in progress.states and not box.gone(member)]
            awaited.update(busy)
            if progress.called_off:
                continue
            progress.hung = bool(busy) and all(progress.stalled.get(member) for member in busy)
            if progress.hung or self._member.interrupted.is_set() or any(map(box.gone, members)):
                progress.called_off = True
                box.post(step.key("stop", index), True)
        ledger.save_if_due()
        return awaited

    def _explain_gaps(self, task: Task, launch: int, progress: _Progress, ledger: Ledger) -> None:
        """Give each case that a team did not end a gap, which names the rank that is the cause."""
        team, interrupted = progress.team, self._member.interrupted.is_set()
        states = [state for member in sorted(progress.states) for state in progress.states[member]]
        if interrupted:  # a launcher signals the workers too, so how they ended says nothing
            states = []
        for member in team.members:
            if member not in progress.states and self._box.gone(member):
                number, rank = next((n, rank) for n, rank in enumerate(team.ranks) if rank.member == member)
                name = f"Rank {number} ({rank.device})"
                states.append(RankState(name, trouble=f"{name} is gone: {_GONE}", lost=True))
        status: GapStatus = "error"
        if not (reason := cause_of(states) or INTERRUPTED * interrupted):
            status = "timeout"
            reason = describe_hang(states) if progress.hung else f"{task.overdue} {who_held_up(states)}"
        cases = self._launches(task, _blameless(team) if interrupted else team)[launch].cases
        rest = cases[progress.cases_ended :]
        ledger.results.gaps += gaps_for(task.name, rest, team.label, status, reason, hung=progress.hung)


def _blameless(team: Team) -> Team:
    """The judge blames a pair for its gaps, so those that are not its fault leave the pair's name out."""
    return Team(team.ranks, replace(team.span, pair="", ports=""))
