"""The walker's loops."""

from functools import partial

from stackshake.analysis import containers, nodes
from stackshake.analysis.expressions import LONGEST_LOOP
from stackshake.analysis.flow import Exit
from stackshake.analysis.guards import Guards
from stackshake.analysis.values import (
    UNKNOWN,
    Frame,
    Raised,
    truth,
)


class Loops(Guards):
    """The layer that unrolls a loop as far as its values are known."""

    def _loop(self, node: nodes.Loop, frame: Frame) -> Exit:
        condition, left_before = self.condition, frame.may_leave
        frame.may_leave = frozenset()
        try:
            how = self._turns(node, frame)
        except Raised as raised:
            if "break" not in frame.may_leave and "continue" not in frame.may_leave:
                raise
            self.pass_over(raised)
            how = "break"
        finally:
            leaving, frame.may_leave = frame.may_leave, left_before | (frame.may_leave & {"return"})
        if leaving - {"return"}:
            self._forget(node, frame)
        if "return" not in leaving:
            self.condition = condition
        if how == "return" and not leaving - {"return"}:
            return how
        if how == "return":
            frame.may_leave |= {"return"}
            self.condition = self.new_condition()
        if how == "break" or not node.otherwise:
            return None
        if "break" in leaving or how == "return":
            return self.undecided(frame, partial(self.block, node.otherwise, frame), lambda: None)
        return self.block(node.otherwise, frame)

    def _turns(self, node: nodes.Loop, frame: Frame) -> Exit:
        """Read the turns that are known one by one, and one more for all others."""
        head = self.value(node.head, frame)
        values, is_whole = containers.elements(head) if node.target else ([None] * 20, False)
        if node.target and (not is_whole or len(values) > LONGEST_LOOP):
            values, is_whole = [], False
        condition = self.condition
        for value in values:
            if not node.target and not truth(head):
                is_whole = truth(head) is False
                break
            if self.steps > self.allowance or frame.may_leave - {"continue"}:
                is_whole = False
                break
            self.step()
            if node.target:
                self.assign(node.target, value, frame)
            how = self._turn(node, frame)
            if how in ("break", "return"):
                return how
            if frame.may_leave == {"continue"}:
                self._forget(node, frame)
                self.condition, frame.may_leave = condition, frozenset()
            if not node.target:
                head = self.value(node.head, frame)
        if not is_whole:
            self._forget(node, frame)
            self.undecided(frame, partial(self.block, node.body, frame), lambda: None)
            self._forget(node, frame)
        return None

    def _turn(self, node: nodes.Loop, frame: Frame) -> Exit:
        try:
            how = self.block(node.body, frame)
        except Raised as raised:
            if "continue" not in frame.may_leave:
                raise
            self.pass_over(raised)
            return None
        if how in ("break", "return") and "continue" in frame.may_leave:
            frame.may_leave |= {how}
            return None
        return how

    def _forget(self, node: nodes.Loop, frame: Frame) -> None:
        for name in node.binds:
            self.bind(name, UNKNOWN, frame)
