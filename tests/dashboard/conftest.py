import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import sync_playwright

from bdi_adapters.registry import Registry
from bdi_dashboard.server import make_app
from bdi_plugin import Store
from tests.conftest import unavailable


@pytest.fixture
def serve():
    """Starts the dashboard on loopback, and gives its address."""
    running = []

    def start(store=None, token=None):
        app = make_app(store or Store(), Registry(), token)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        listener = socket.create_server(("127.0.0.1", 0))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        running.append((server, thread, listener))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    yield start
    for server, thread, listener in running:
        server.should_exit = True
        thread.join()
        listener.close()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


@pytest.fixture
def page(browser, serve):
    """A tab on the dashboard. It fails its test on a script's error or a request elsewhere."""
    url, faults = serve(), []
    tab = browser.new_page(base_url=url)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []
