"""A live view: Python draws it as HTML, and app.js shows that and reports what people do."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from traceback import format_tb
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, publish_display_data

from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, Shown, div, tag
from channels_demo.toolkit.simulator import UnsupportedError
from kernel import Policy, Result
from kernel.calls import call
from kernel.extras.safe_text import describe, redact

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Reopened without its kernel, a widget is the words "model not found". This hides those.
_HIDE_DEAD_WIDGET = Html(
    "<style>.jp-OutputArea-child:has(.ck-stored) + :has(> .jupyter-widgets){display:none}</style>"
)


class _Page(anywidget.AnyWidget):
    _esm = (files(__package__) / "app.js").read_text(encoding="utf-8")
    _css = (files(__package__) / "app.css").read_text(encoding="utf-8")
    html = traitlets.Unicode().tag(sync=True)


class Interactive(Shown):
    """`render` is the live form. `html` and `text` are the forms that a stored notebook keeps."""

    can_pair = False  # Does `variable` lead to a kernel, in which a pairing code can be approved?

    def __init__(self) -> None:
        self.notice = Html()
        self._page: _Page | None = None
        self._actions: dict[tuple[Any, ...], int] = {}  # Each call that an element can ask for.
        self._tasks: set[asyncio.Task[None]] = set()
        self._outputs: list[Any] = []

    def render(self) -> Html:
        raise NotImplementedError

    def policy_for(self, result: Result) -> Policy:
        """The policy that the suggestions for a result change."""
        return result.policy

    def variable(self) -> str:
        """What suggested code calls the object that has that policy. Without one, it is TOML."""
        return ""

    @property
    def widget(self) -> Any:
        """The ipywidget, to put in a layout of your own."""
        if self._page is None:
            self._page = _Page()
            self._page.on_msg(lambda _, message, buffers: self.receive(message, buffers))
            self.draw()
        return self._page

    def on(self, method: Callable[..., object], *arguments: object) -> str:
        """An element's `data_on`. The method gets these arguments, then the element's own value."""
        number = self._actions.setdefault((method, *arguments), len(self._actions))
        return f"ck{id(self):x}-{number}"

    def receive(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """Somebody used an element."""
        self.notice = Html()
        method, *arguments = list(self._actions)[int(message["action"].partition("-")[2])]
        self.start(partial(method, *arguments, *message["values"], *buffers))
        # After the action's first step, and before any work that it starts can block the kernel.
        asyncio.get_running_loop().call_soon(self._acknowledge, message["id"])

    def _acknowledge(self, id: object) -> None:
        self.draw()
        self.widget.send({"taken": id})

    def draw(self) -> None:
        if self._page is None:
            return
        try:
            body = self.render()
        except Exception as error:
            body = div(error_view(error), class_="ck-pad")
        close = tag("button", "×", data_on=self.on(self.tell, ""), title="Close", class_="ck-plain")
        notice = div(div(self.notice), close, class_="ck-notice", role="alert", data_key="notice")
        self._page.html = str(look.join([body, notice if self.notice else ""]))

    def tell(self, *words: object) -> None:
        self.notice = look.join(words)

    def start(self, action: Callable[[], object]) -> None:
        """Do something in the background, and then draw."""
        task = asyncio.create_task(self._guard(action))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _guard(self, action: Callable[[], object]) -> None:
        try:
            await call(action)
        except UnsupportedError as error:
            self.tell(f"Not here: {error}.")
        except Exception as error:  # Jupyter would put it in a log that nobody opens.
            self.tell(error_view(error))
        self.draw()

    async def idle(self) -> None:
        """Wait until everything that the view has started is done."""
        while running := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(running)

    def _ipython_display_(self) -> None:
        """Two outputs: the stored form, and the live one, which hides the first while it exists."""
        output: Any = DisplayHandle()  # type: ignore[no-untyped-call]
        output.display(self._stored(), raw=True)
        self._outputs.append(output)
        self.draw()
        view = self.widget._repr_mimebundle_()[0][WIDGET_VIEW]
        publish_display_data({WIDGET_VIEW: view, "text/plain": ""})  # type: ignore[no-untyped-call]

    def store(self) -> None:
        """Bring the stored form up to date, so that saving the notebook keeps it."""
        for output in self._outputs:
            output.update(self._stored(), raw=True)

    def _stored(self) -> dict[str, str]:
        hint = div(look.muted("Run this cell to use the live view."), style="margin-bottom:4px")
        markup = div(_HIDE_DEAD_WIDGET, look.root(hint, self.html()), class_="ck-stored")
        return {"text/html": str(markup), "text/plain": repr(self)}


def error_view(error: BaseException) -> Html:
    where = redact("".join(format_tb(error.__traceback__)))
    title = div(look.badge("failed", "error"), " ", describe(error))
    return look.card("failed", title, look.fold("Traceback", look.code(where)))


def variable_for(thing: object, default: str) -> str:
    """What the notebook calls an object, so that code which a view offers changes that one."""
    shell = get_ipython()
    names = [name for name, value in (shell.user_ns if shell else {}).items() if value is thing]
    own = [name for name in names if not name.startswith("_")]
    outputs = [f"Out[{name[1:]}]" for name in names if name[0] == "_" and name[1:].isdigit()]
    return default if default in own else [*own, *outputs, default][0]
