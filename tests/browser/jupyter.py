"""A real JupyterLab on loopback, and a notebook open in it."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import nbformat

PATIENCE = (
    180  # Seconds. Nothing waits this long unless it has failed, or the machine is very busy.
)
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    # Or cells outside the window would not be in the page.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
# The outputs that have to be scrolled sideways, and the pictures that are shrunk past reading.
CLIPPED = """[...document.querySelectorAll(".jp-OutputArea-output, .jp-OutputArea-output div")]
    .filter(each => each.checkVisibility() && getComputedStyle(each).overflowX != "visible")
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => each.innerText.slice(0, 80))
    .concat([...document.querySelectorAll(".jp-RenderedHTML img[style*=width]")]
        .filter(each => each.checkVisibility() && each.width < 0.85 * parseInt(each.style.width))
        .map(each => each.alt.slice(0, 80)))"""


class Server:
    def __init__(self, home):
        self.folder, self.token = home / "notebooks", secrets.token_hex(16)
        self.folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"


@contextmanager
def serve(home):
    """Run JupyterLab with all of its state under `home`."""
    server = Server(home)
    for name, values in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    env = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        f"--port={server.port}",
        "--ServerApp.port_retries=0",
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = home / "server.log"
    with log.open("w") as output:
        env["JUPYTER_TOKEN"] = server.token
        process = subprocess.Popen(
            command, cwd=server.folder, env=env, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _answers(server.url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        yield server
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


def _answers(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/api", timeout=5):
        return True
    return False


class Notebook:
    """One notebook, beside the file browser. Requests to other servers are refused, and listed."""

    def __init__(self, page, server, notebook):
        self.page, self.outside = page, []
        name = f"n{secrets.token_hex(4)}"
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, server.folder / f"{name}.ipynb")
        page.set_default_timeout(PATIENCE * 1000)
        page.route(lambda url: urlsplit(url).netloc != f"127.0.0.1:{server.port}", self._refuse)
        page.goto(f"{server.url}/lab/workspaces/{name}/tree/{name}.ipynb?token={server.token}")
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        self.page.evaluate("jupyterapp.restored.then(() => null)")

    def reopen(self):
        """Save, and load the page again."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        self.page.reload()
        self._wait_for_kernel()

    def _refuse(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def command(self, name, **arguments):
        script = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        """Run every cell, and fail on an error or a warning in any output."""
        self.command("notebook:run-all-cells")
        problems = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert not (texts := problems.all_inner_texts()), texts
        return self

    def close(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.context.close()


def from_cells(*sources):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in sources])
