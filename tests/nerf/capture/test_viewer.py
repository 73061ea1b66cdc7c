import contextlib
import io
import re
import shutil
import signal
import subprocess
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

viser = pytest.importorskip("viser")

from smalti.nerf.viewer import Viewer  # noqa: E402

_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def test_it_listens_on_loopback_and_for_local_pages_only(field, monkeypatch):
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.client import connect

    hosts, serve = [], sys.modules["websockets.asyncio.server"].serve

    def noting_host(handler, host, *rest, **options):
        hosts.append(host)
        return serve(handler, host, *rest, **options)

    monkeypatch.setattr("websockets.asyncio.server.serve", noting_host)
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("it opened a tunnel"))
    with Viewer(field, 0) as viewer:
        address, protocols = viewer.url.replace("http", "ws"), [f"viser-v{viser.__version__}"]
        with connect(
            address, origin="http://127.0.0.1", subprotocols=protocols, proxy=None
        ) as socket:
            assert socket.recv(30)
        for origin in ("http://site.test", "null"):
            with (
                connect(address, origin=origin, subprotocols=protocols, proxy=None) as socket,
                pytest.raises(ConnectionClosed, match="from this machine"),
            ):
                socket.recv(30)
        assert viewer._server.request_share_url() is None
    assert hosts == ["127.0.0.1"]


@contextlib.contextmanager
def viewing(path):
    command = [sys.executable, "-m", "smalti", "nerf", "view", path, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process.stdout.readline().split()[1]
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("", "") and process.returncode == 0
        finally:
            process.kill()


def status_of(address, path):
    with contextlib.closing(HTTPConnection(address.hostname, address.port)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


@pytest.mark.usefixtures("ctrl_c")
def test_the_page_and_the_websocket_need_the_printed_token(field, tmp_path):
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import connect

    field.save(tmp_path / "field.npz")
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None}
    with viewing(tmp_path) as earlier:
        stale = urlsplit(earlier).query
    with viewing(tmp_path) as url:
        address = urlsplit(url)
        token = address.query.removeprefix("token=")
        socket_address, origin = f"ws://{address.netloc}", f"http://{address.netloc}"
        assert status_of(address, f"/?token={token}") == 302
        assert status_of(address, f"/{token}/") == 200
        with connect(f"{socket_address}/{token}", origin=origin, **options) as socket:
            assert socket.recv(30)
        for path in (
            "/",
            "/index.html",
            "/?token=",
            "/?token=%C3%A9",
            f"/?{stale}",
            f"/{token[:-1]}",
        ):
            assert status_of(address, path) == 403
            with pytest.raises(InvalidStatus, match="403"):
                connect(socket_address + path, origin=origin, **options)


def wait_for(page, is_wanted):
    """Take screenshots until one is wanted."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        shot = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255
        if is_wanted(shot):
            return shot
        time.sleep(0.3)
    pytest.fail("the page never showed it")


def colorful(image):
    return np.ptp(image, axis=2) > 0.25


@pytest.mark.usefixtures("ctrl_c")
def test_a_browser_shows_the_field_and_turns_it(field, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    field.save(tmp_path / "field.npz")
    # The first view is the orbit's, and the balls lie clear of the panel on the right.
    expected, middle = field.render(field.orbit(1)[0].resized(300, 300)), np.s_[:, 300:600]
    with viewing(tmp_path) as url, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page, asked = browser.new_page(viewport={"width": 900, "height": 300}), []
        page.on("request", lambda request: asked.append(request.url))
        page.on("websocket", lambda socket: asked.append(socket.url))
        page.goto(url)
        is_ball = colorful(expected)
        first = wait_for(page, lambda shot: abs(shot[middle] - expected)[is_ball].mean() < 0.05)
        page.mouse.move(400, 250)
        page.mouse.down()
        page.mouse.move(480, 250)
        page.mouse.up()
        wait_for(
            page,
            lambda shot: (
                abs(shot - first)[middle][is_ball].mean() > 0.1
                and colorful(shot[middle]).sum() > is_ball.sum() / 2
            ),
        )
        page.screenshot(path=tmp_path / "turned.png")
        browser.close()
    hosts = {urlsplit(url).hostname for url in asked if url.startswith(("http", "ws"))}
    assert hosts == {"127.0.0.1"}


def test_a_browser_crops_and_exports(field, tmp_path, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    asked = []

    def export_model(field, path, output, **options):
        asked.append((output, options["crop"], options["closed"]))
        raise FileExistsError("it was edited")

    monkeypatch.setattr("smalti.nerf.viewer_panel.export_model", export_model)
    with Viewer(field, 0, 1, tmp_path / "field.npz") as viewer, playwright.sync_playwright() as run:
        browser = run.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page(viewport={"width": 800, "height": 450})
        page.goto(viewer.url)
        page.get_by_text("Crop", exact=True).click()
        bottom = page.locator(".multi-slider-thumb").nth(2)
        bottom.drag_to(page.get_by_text("Closed"), force=True)
        page.get_by_role("button", name="Export").click()
        assert viewer._panel._is_asked.wait(30)
        viewer._panel.export_if_asked()
        playwright.expect(page.locator("textarea:visible")).to_have_value(
            re.compile("it was edited.*--crop 0 -0.5 0 1 1 1", re.DOTALL), timeout=30_000
        )
        browser.close()
    assert asked == [(tmp_path / "model.glb", [0, -0.5, 0, 1, 1, 1], None)]
