"""A viser server that this machine alone can reach, and only through its own page."""

import contextlib
import io
import re
from functools import partial
from unittest.mock import patch

import viser
import websockets.asyncio.server

LOOPBACK = "127.0.0.1"
# A browser lets any site open a socket to loopback, but says which site it is. Any port, for the sake of SSH tunnels.
OWN_ORIGINS = [re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")]


class LocalServer(viser.ViserServer):
    """Takes the first free port from `port` on, or any for 0."""

    def __init__(self, port: int, label: str) -> None:
        # viser has no option for either its sockets' origins or its banner.
        serve = partial(websockets.asyncio.server.serve, origins=OWN_ORIGINS)
        with patch.object(websockets.asyncio.server, "serve", serve), contextlib.redirect_stdout(io.StringIO()):
            super().__init__(LOOPBACK, port, label, verbose=False)

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.get_port()}"

    @property
    def is_watched(self) -> bool:
        """viser counts a page only once it has drawn, and a browser without a GPU takes seconds for that."""
        return bool(self._websock_server._client_state_from_id)

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a tunnel to a public relay for any page that asks."""

    def stop(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            super().stop()
