"""Why an event ended as it did. It needs no notebook library, so a server can ask too."""

from channels_demo.why.edits import allow, override, unlist
from channels_demo.why.explanation import Explanation, Suggestion

__all__ = ["Explanation", "Suggestion", "allow", "override", "unlist"]
