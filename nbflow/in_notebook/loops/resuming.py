"""Applies the reuse policy to a loop's items, from what its earlier attempts left."""

from collections import Counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.in_notebook.tracking.effects import CONSUMED
from nbflow.model.errors import ResumeRefused
from nbflow.model.protocol import KeepItem, LoopState
from nbflow.model.reuse import SKIP, STALE, Action, Decision, Facts, decide
from nbflow.model.values import Unstorable, decode
from nbflow.model.wording import counted

_NO_FACTS = Facts()


class FinishedItem(Struct, frozen=True):
    """A finished item's record."""

    facts: Facts
    encoded: Any
    result: Any


class Resumption:
    def __init__(
        self, state: LoopState, name: str, captures: Captures, *, reuse: bool | None, outer_reuse: bool | None
    ) -> None:
        self._state = state
        self._name = name
        self._captures = captures
        self._reuse = reuse
        self._outer_reuse = outer_reuse
        self._facts = {id: facts for facts, ids in state.facts for id in ids}
        self._left_out = 0  # finished items with results, which the list no longer has
        self._reasons: Counter[str] = Counter()

    def take(self, id: str, position: int) -> FinishedItem | None:
        """The item's record, if it has finished before."""
        if id not in self._state.results:
            return None
        encoded, facts = self._state.results.pop(id), self._facts.get(id, _NO_FACTS)
        if self._state.positions.get(id, position) != position:
            facts = replace(facts, other_inputs="`context.index`")
        try:
            return FinishedItem(facts, encoded, decode(encoded))
        except Unstorable:
            return FinishedItem(replace(facts, incomplete="the class of the stored result has changed"), encoded, None)

    def decide(self, facts: Facts) -> Decision:
        """Decides what to do with a finished item, by its facts and by all that is known of the body so far."""
        captures = self._captures
        if captures.changes or captures.unknown:
            facts = replace(facts, changes=captures.changes or facts.changes, unknown=captures.unknown or facts.unknown)
        decision = decide(facts, self._reuse)
        if decision is SKIP:
            return decision
        if decision.action == Action.ASK:
            decision = decide(facts, self._outer_reuse)
        if decision.action == Action.ASK and runtime().started_by_hand():  # running a cell is asking for its work
            return Decision(Action.FETCH, "it may not be safe to skip them. If it is, pass reuse=True")
        if decision.reason == STALE and runtime().started_by_hand():
            return replace(decision, reason="what the body reads may have changed")
        return decision

    def decide_in_turn(self, id: str, facts: Facts) -> Decision:
        """Decides again at the item's turn: those before it may have changed what it read, or saved where it did."""
        decision = self.decide(facts)
        if decision.action == Action.SKIP and id in self._state.ordered:
            decision = self.decide(replace(facts, overtaken=driver().ask(KeepItem(self._state.id, id))))
        if decision.action != Action.SKIP:
            self.admit({id: decision}, in_turn=True)
        return decision

    def admit(self, again: dict[str, Decision], in_turn: bool = False) -> None:
        """Let these finished items run again. Raises ResumeRefused if that takes the user's word."""
        if questions := [decision.reason for decision in again.values() if decision.action == Action.ASK]:
            many = f" {len(questions):,}" if len(questions) > 1 else ""
            raise ResumeRefused(
                f"The resume has stopped at {self._name}, which has{many} finished items. {questions[0]}"
            )
        only = self._state.only
        if only is not None and not in_turn and (others := [each for id, each in again.items() if id not in only]):
            raise ResumeRefused(
                f"{len(others):,} other items of {self._name} would have to run too, because {others[0].reason}."
                " `nbflow resume` runs them all."
            )
        self._reasons.update(decision.reason for decision in again.values())

    def check_consumed(self) -> None:
        """Call once all items are taken. Refuses if finished ones have left the list by moving their own sources."""
        consumed = [
            id
            for id, result in self._state.results.items()
            if not isinstance(result, int | None) and self._facts.get(id, _NO_FACTS).effect == CONSUMED
        ]
        self._left_out = sum(not isinstance(result, int | None) for result in self._state.results.values())
        if consumed and not (self._reuse or self._outer_reuse):
            raise ResumeRefused(
                f"The list of {self._name} no longer has {len(consumed):,} of its finished items, each of which"
                f" {CONSUMED}, so their results would be left out. Put the files back and pass reuse=False,"
                " or pass reuse=True to go on without them."
            )

    def leaves(self, id: str) -> bool:
        """Whether `nbflow redo` leaves this failed or unstarted item as it is."""
        state = self._state
        if state.only is None or id in state.only:
            return False
        return id in state.failures or not state.starts_new

    def reason(self) -> str:
        sentences = [
            f"{counted(count, 'finished item')} ran again, because {reason}."
            for reason, count in self._reasons.most_common(3)
        ]
        if self._left_out:
            sentences.append(f"The list no longer has {self._left_out:,} of its finished items, nor their results.")
        return " ".join(sentences)
