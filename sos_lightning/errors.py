"""The errors that the command line prints as one line, without a traceback."""


class UserError(ValueError):
    """A wrong option, path, file or combination. The message names the cause."""


class Interrupted(SystemExit):
    """A signal asked the run to stop, and everything needed to resume it has been saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


def require(condition: object, message: str) -> None:
    """Raise a `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def require_chance(name: str, value: object) -> None:
    valid = isinstance(value, int | float) and 0 <= value <= 1
    require(valid, f"{name} must be from 0 to 1, not {value!r}")


def require_whole(name: str, value: object, least: int) -> None:
    valid = type(value) is int and value >= least
    require(valid, f"{name} must be a whole number from {least} up, not {value!r}")
