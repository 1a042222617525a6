"""The exception for errors that a user can fix, and hints for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class VmmrError(Exception):
    """An error that the user can fix, such as an invalid argument or a corrupt bundle.

    The message states the cause and the fix. The `vmmr` command prints it without a traceback and
    exits with status 1.
    """


def suggest_alternative(value: str, choices: Iterable[str], fallback: str = "") -> str:
    """Return a hint for a `value` that is not in `choices`.

    The hint names the closest choice, ignoring case. If none is close, it is `fallback`, or by
    default a list of all the choices.
    """
    choices_by_lower_case = {choice.lower(): choice for choice in choices}
    if matches := get_close_matches(value.lower(), choices_by_lower_case, n=1):
        return f"Did you mean '{choices_by_lower_case[matches[0]]}'?"
    return fallback or f"Choose from: {', '.join(choices_by_lower_case.values())}."
