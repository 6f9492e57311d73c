"""The object that a notebook talks to."""

from channels_demo.lab.chat import transcript
from channels_demo.lab.look import Html, Shown, View
from channels_demo.lab.results import Results
from channels_demo.rig import Rig


class Lab(Rig, Shown):
    """A simulator, an adapter, the kernel, an echo agent and a small cast."""

    @property
    def results(self) -> Results:
        """One result for each thing that somebody did. `lab.step(result)` has twins and echoes."""
        return Results(step.result for step in self.steps if step.results)

    def chat(self) -> View:
        """The conversation so far, with each message's admission."""
        return transcript(self.steps)

    def html(self) -> Html:
        return self.chat().markup

    def text(self) -> str:
        return self.chat().plain
