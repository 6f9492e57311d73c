"""Adapters that are broken on purpose: a packaged one, and a few lines of a common mistake.

Try `await check_adapter(broken("TrustsTheEventId"))`. GALLERY maps each class to the check
that names its fault.
"""

from channels_demo.checks.gallery import fidelity, receiving, replying  # noqa: F401 (they fill GALLERY)
from channels_demo.checks.gallery.index import GALLERY, broken

__all__ = ["GALLERY", "broken"]
