"""A private JupyterLab on the loopback interface, and a Chromium that looks at it."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

PATIENCE = 120  # seconds; only a failure waits this long


@contextlib.contextmanager
def browser_page():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        program = next(filter(None, installed), driver.chromium.executable_path)
        if not Path(program).exists():
            pytest.skip("no browser: install Chromium, or run `playwright install chromium`")
        with driver.chromium.launch(executable_path=program) as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 2000})
            page.set_default_timeout(PATIENCE * 1000)
            yield page


@contextlib.contextmanager
def jupyterlab(folder):
    """Serve the folder, and yield a function that opens one of its notebooks in a page."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    homes = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"
    private = {name: str(folder / ".jupyter" / name) for name in homes}
    settings = Path(
        private["JUPYTER_CONFIG_DIR"], "lab/user-settings/@jupyterlab/apputils-extension"
    )
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    command = [
        *(
            sys.executable,
            "-m",
            "jupyterlab",
            "--no-browser",
            "--allow-root",
            "--expose-app-in-browser",
        ),
        *("--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"),
        *("--LabApp.news_url=", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | private | {"JUPYTER_TOKEN": token}

    def open_notebook(page, name):
        page.goto(f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}&reset")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )

    with (
        open(folder / ".server.log", "wb") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            _wait_for(port, server, folder / ".server.log")
            yield open_notebook
        finally:
            server.terminate()


def _wait_for(port, server, log):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    pytest.fail(f"JupyterLab did not start:\n{log.read_text()}")


def command(page, name, **arguments):
    page.evaluate(
        "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
        [name, arguments],
    )
