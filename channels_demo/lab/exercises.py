"""Exercises that can stay unsolved without stopping Run All."""

from collections.abc import Callable

from kernel.calls import call
from kernel.extras.safe_text import describe


async def exercise(check: Callable[[], object]) -> None:
    """Run a plain or async function of asserts, and say whether it passes."""
    try:
        await call(check)
    except AssertionError as error:
        print(f"Not yet: {error}" if str(error) else "Not yet.")
    except Exception as error:
        print(f"Not yet: {describe(error)}")
    else:
        print("Solved.")
