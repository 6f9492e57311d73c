"""The pane that shows a kept test, to copy or to save."""

from collections.abc import Callable
from pathlib import Path

from channels_demo.lab.keeping import Kept
from channels_demo.lab.views.look import Html, div, muted
from channels_demo.lab.widgets.elements import Saver, copy_button, row
from channels_demo.lab.widgets.widget import Interactive


class Keeper:
    def __init__(self, owner: Interactive, keep: Callable[[str], Kept], file: str) -> None:
        """`keep` is given the test's name."""
        self.keep = keep
        self.name = Path(file).stem
        self.saver = Saver(owner, file, self._write)

    def render(self) -> Html:
        try:
            kept = self.keep(self.name)
        except ValueError as error:
            return div(muted(f"No test: {error}."), class_="ck-empty")
        return div(row(self.saver.render("Save test"), copy_button(kept.source)), kept.html())

    def _write(self, path: Path) -> str:
        kept = self.keep(self.name)
        kept.save(path, overwrite=True)
        return " ".join(kept.problems) or f"Run it with pytest {path.name}"
