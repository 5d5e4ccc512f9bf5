"""A headless Chromium, for the tests and pictures of pages."""

import json
import os
import shutil
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from selenium import webdriver

# It talks to nothing but the page, and draws WebGL without a GPU.
OPTIONS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",
]
MISSING = "needs chromium and chromedriver on the PATH (`sudo apt install chromium chromium-driver`)"


def is_installed() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def open_browser(width: int = 1100, height: int = 680) -> webdriver.Chrome:
    """Use it in a `with`. The size is the page's."""
    if not is_installed():
        raise OSError(f"This {MISSING}.")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Chromium refuses to start its sandbox as root.
    for option in [*OPTIONS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
    # Without a GPU, a busy machine draws a page of the live view only every few seconds.
    browser.set_script_timeout(120)
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    return browser


@contextmanager
def listening(address: str) -> Iterator[None]:
    """Stands in for an open page of the live view: it takes the whole stream, and draws nothing."""
    import viser
    from websockets.sync.client import connect

    options = {"origin": address, "subprotocols": [f"viser-v{viser.__version__}"], "max_size": None, "proxy": None}
    with connect(address.replace("http", "ws"), **options) as stream:
        threading.Thread(target=deque, args=(stream, 0), daemon=True).start()
        yield


def requested_addresses(browser: webdriver.Chrome) -> set[str]:
    """All that pages have asked for since the last call, whether or not it could be reached."""
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    return {
        event["params"].get("request", event["params"])["url"]
        for event in events
        if event["method"] in ("Network.requestWillBeSent", "Network.webSocketCreated")
    }


def screenshot_bgr(browser: webdriver.Chrome) -> np.ndarray:
    """Without the notice that WebGL has no GPU here."""
    browser.execute_script("document.querySelectorAll('.mantine-Notification-root').forEach(e => e.style.opacity = 0)")
    return cv2.imdecode(np.frombuffer(browser.get_screenshot_as_png(), np.uint8), cv2.IMREAD_COLOR)


def is_frame_shown(browser: webdriver.Chrome) -> bool:
    """Whether the live view shows a picture from the camera."""
    return browser.execute_script("return [...document.images].some(each => each.naturalWidth > 100)")


def wall_share(browser: webdriver.Chrome) -> float:
    """The share of the page's left half that has the colours of the wall, seen or unseen."""
    image = screenshot_bgr(browser).astype(int)
    blue, _, red = image[:, : image.shape[1] // 2].T
    return float(np.mean(np.abs(red - blue) > 25))
