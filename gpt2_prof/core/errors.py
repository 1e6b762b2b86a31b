"""The errors that reach the user as one line, and the exit status of each."""


class Gpt2profError(Exception):
    exit_code: int


class CheckFailed(Gpt2profError):
    """The tool did its work and the verdict is no."""

    exit_code = 1


class InputError(Gpt2profError):
    """Input or set-up that can't be used. The message gives the cause, then the remedy."""

    exit_code = 2


class OutOfTime(InputError):
    """A job's deadline came before the work was done."""

    def __init__(self) -> None:
        super().__init__("the job's time ran out")
