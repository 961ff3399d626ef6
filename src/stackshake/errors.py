"""Errors that reach the user as one message and an exit code, never as a traceback."""


class StackshakeError(Exception):
    """The message names the cause, the place and what to do next."""

    exit_code = 3


class InputError(StackshakeError):
    """A file or an argument is wrong."""

    exit_code = 2


class RunnerError(StackshakeError):
    """This machine, its engine or its index is at fault. Says nothing about any stack."""

    exit_code = 3


class Unbuildable(StackshakeError):
    """A stack's versions do not resolve or install."""

    exit_code = 1

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class Untestable(StackshakeError):
    """A stack cannot be had or run here, and that is nobody's fault."""

    exit_code = 3
