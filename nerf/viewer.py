"""Shows a field in a browser on this machine, through viser. Frames are rendered here."""

import contextlib
import io
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.checks import check_int
from ..core.optional import import_optional
from ..core.threads import check_workers
from ..files.write.saving import to_bytes
from .mesh.depth_maps import pinhole_rays, upright_frame
from .models.field import Field
from .scene.cameras import Camera
from .viewer_panel import ExportPanel

viser = import_optional("viser", "capture", "the viewer")
websocket_server = import_optional("websockets.asyncio.server", "capture", "the viewer")

_HOST = "127.0.0.1"
_SECONDS_WHILE_MOVING, _SECONDS_AT_REST, _SECONDS_TO_SETTLE = 0.05, 1.5, 0.2
_MIN_PIXELS, _MAX_PIXELS = 64 * 64, 1920 * 1080
_DIMMING = 0.3
_POLICY_VIOLATION = 1008  # WebSocket's code


class _LocalServer(viser.ViserServer):  # type: ignore[name-defined]
    """A viser server that asks for a token, opens no tunnel, and refuses other hosts' pages."""

    def __init__(self, port: int) -> None:
        self.token = secrets.token_hex(24)
        serve = websocket_server.serve

        def serve_with_token(*arguments: Any, process_request: Any, **options: Any) -> Any:
            checked = partial(self._check_token, process_request)
            return serve(*arguments, process_request=checked, **options)

        # viser has no hook for requests. It starts its server before its constructor returns.
        with (
            mock.patch.object(websocket_server, "serve", serve_with_token),
            contextlib.redirect_stdout(io.StringIO()),  # its banner
        ):
            super().__init__(_HOST, port, "smalti", verbose=False)
        self._websock_server.on_client_connect(self._check_origin)

    def _check_token(self, respond: Callable[..., Any], connection: Any, request: Any) -> Any:
        """Pass on a request for the page or the WebSocket, if its query or path is the token.

        The page opens a WebSocket at its own path, with no query, so it is moved to the token's
        path. A cookie would also go to other users' ports on this host.
        """
        path, _, query = request.path.partition("?")
        in_query = parse_qs(query).get("token")
        given = in_query[0] if in_query else path.strip("/")
        if not secrets.compare_digest(given.encode(errors="replace"), self.token.encode()):
            text = "Open the whole address that smalti nerf view printed, with its token.\n"
            return connection.respond(HTTPStatus.FORBIDDEN, text)
        if in_query and "Upgrade" not in request.headers:
            response = connection.respond(HTTPStatus.FOUND, "")
            response.headers["Location"] = f"/{self.token}/"
            return response
        return respond(connection, replace(request, path="/"))

    async def _check_origin(self, client: Any) -> None:
        """A browser lets any site open a WebSocket to loopback, and names that site."""
        connection = self._websock_server._live_connections[client.client_id]
        origin = connection.request.headers.get("Origin", "")
        if urlsplit(origin).hostname not in (_HOST, "localhost"):
            await connection.close(_POLICY_VIOLATION, "only pages from this machine may connect")

    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing: viser would put the page on the internet for any client that asks."""


@dataclass
class _Shown:
    """The last frame that a browser got."""

    view: tuple[float, ...]  # the camera's ten numbers, and then those of any crop box
    since: float
    is_sharp: bool = False


class Viewer:
    """Serves a field on loopback: coarse frames while a view moves, and a sharp one at rest.

    Given the `path` of the field's file, it offers to crop and export it.
    """

    def __init__(
        self, field: Field, port: int = 8080, workers: int | None = None, path: Path | None = None
    ) -> None:
        port = check_int(port, "port", 0, 65535)
        self._field, self._workers = field, check_workers(workers)
        frame, box = upright_frame(field, self._workers)
        # The browser's controls suit a subject of about unit size, at the origin.
        longest = np.ptp(box, axis=0).max()
        frame[:3] /= longest
        self._to_scene, self._shown = np.linalg.inv(frame), dict[int, _Shown]()
        self._pixels_per_second = 2e5
        self._server = server = _LocalServer(port)
        self.url = f"http://{_HOST}:{server.get_port()}/?token={server.token}"
        server.gui.configure_theme(show_share_button=False, show_logo=False)
        server.gui.add_markdown("Drag to turn, right-drag to move, and scroll to zoom.")
        self._panel = (
            ExportPanel(server, box / longest, field, path, self._workers) if path else None
        )
        server.scene.set_up_direction("+y")
        start = field.orbit(1)[0]
        position, _, back = (frame @ start.pose)[:3, [3, 0, 2]].T
        along = max(position @ back / (back @ back), 0.1 / np.linalg.norm(back))
        server.initial_camera.position = position
        server.initial_camera.look_at = position - along * back
        server.initial_camera.fov = float(2 * np.arctan(start.reach[1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    def _dimmed_outside(self, camera: Camera, pose: np.ndarray, box: np.ndarray) -> np.ndarray:
        """A frame in which what lies outside the box is dim. It and `pose` are the viewer's own."""
        image, depths = self._field.render(camera, depth=True, workers=self._workers)
        local = pinhole_rays(camera) * depths[..., None] / np.linalg.norm(self._to_scene[:3, 0])
        points = local @ pose[:3, :3].T + pose[:3, 3]
        image[((points < box[0]) | (points > box[1])).any(axis=2) | (depths == 0)] *= _DIMMING
        return image

    def _render(self, view: tuple[float, ...], seconds: float) -> np.ndarray:
        """The view, with as many pixels as take about this long."""
        pose, (fov, width, height) = np.eye(4), view[7:10]
        # viser's cameras have OpenCV's axes, and quaternions that start with w.
        pose[:3, :3] = Rotation.from_quat(np.roll(view[:4], -1)).as_matrix() * (1, -1, -1)
        pose[:3, 3] = view[4:7]
        pixels = np.clip(self._pixels_per_second * seconds, _MIN_PIXELS, _MAX_PIXELS)
        focal = height / 2 / np.tan(fov / 2)
        factor = min(1, np.sqrt(pixels / (width * height)))
        size = max(1, round(width * factor)), max(1, round(height * factor))
        intrinsics = np.array([focal, focal, width / 2, height / 2])
        intrinsics *= np.tile((size[0] / width, size[1] / height), 2)
        started = time.perf_counter()
        camera = Camera(*size, intrinsics, self._to_scene @ pose)
        if crop := view[10:]:
            image = self._dimmed_outside(camera, pose, np.reshape(crop, (2, 3)))
        else:
            image = self._field.render(camera, workers=self._workers)
        self._pixels_per_second = size[0] * size[1] / (time.perf_counter() - started)
        return to_bytes(image)

    def _update(self, number: int, client: Any) -> bool:
        """Send a browser the frame that it lacks, and return whether there was one."""
        eye, shown = client.camera, self._shown.get(number)
        numbers = *eye.wxyz, *eye.position, eye.fov, eye.image_width, eye.image_height
        corners = self._panel.corners if self._panel else None
        view = tuple(np.append(numbers, () if corners is None else corners).round(4).tolist())
        if not (np.isfinite(view).all() and min(view[7:10]) > 0):  # a hidden window has no size
            return False
        if shown is None or shown.view != view:
            image = self._render(view, _SECONDS_WHILE_MOVING)
            self._shown[number] = _Shown(view, time.perf_counter())
        elif not shown.is_sharp and time.perf_counter() > shown.since + _SECONDS_TO_SETTLE:
            image, shown.is_sharp = self._render(view, _SECONDS_AT_REST), True
        else:
            return False
        client.scene.set_background_image(image, "jpeg", jpeg_quality=90)
        return True

    def serve(self) -> None:
        """Render for the browsers that connect, until interrupted."""
        while True:
            if self._panel:
                self._panel.export_if_asked()
            clients = self._server.get_clients()
            self._shown = {key: shown for key, shown in self._shown.items() if key in clients}
            if not sum(self._update(*item) for item in clients.items()):
                time.sleep(0.01)
