"""Drains a source in a thread of its own, so that frames never queue and a failed source never blocks the caller."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.address import cause_without_secrets
from capsule_pose_ros.devices.capture import SILENCE_S, Capture, Source
from capsule_pose_ros.formats.image import deinterlaced

FIRST_RETRY_S, LAST_RETRY_S = 0.1, 1.0
# A driver may block for seconds after an unplug. The thread is a daemon, so closing need not wait that out.
CLOSE_WAIT_S = 1.0


class Grabber:
    """Keeps the newest frame only, and opens a live source again whenever it fails.

    `finished` means that a recording has ended, or has failed with the `problem` given. `on_capture` is called from
    the thread when there is a frame to take.
    """

    def __init__(self, source: Source, on_capture: Callable[[], None] = lambda: None) -> None:
        self.source, self._on_capture = source, on_capture
        self.received = 0
        self.finished = False
        self._overwritten = 0
        self._error = ""
        self._newest: Capture | None = None
        self._newest_s = time.monotonic()
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="grabber", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        """Whole frames that a newer one replaced, or whose age is unknown."""
        return self._overwritten + self.source.dropped + self.source.withheld

    @property
    def damaged(self) -> int:
        return self.source.damaged

    @property
    def problem(self) -> str:
        """What is wrong, with the remedy. Empty while all is well."""
        if warning := self.source.delay_warning:
            return warning
        if not self._error and self.source.is_live and time.monotonic() - self._newest_s > SILENCE_S:
            return "The camera gives no whole frames. Check its cable and power."
        return self._error or self.source.warning

    def take(self, timeout_s: float) -> Capture | None:
        """The newest frame that has not been taken, waiting at most `timeout_s` for one."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest, timeout_s)
            capture, self._newest = self._newest, None
        return capture

    def close(self) -> None:
        self._stop.set()
        self._thread.join(CLOSE_WAIT_S)

    def _run(self) -> None:
        retry_s = FIRST_RETRY_S
        while True:
            try:
                for capture in self.source.captures(self._stop):
                    self._offer(capture)
                    retry_s = FIRST_RETRY_S
            except (InputError, OSError) as error:
                self._error = str(error)
            except Exception as error:
                # Nothing else would tell of this thread's end, and the next frame may be sound.
                self._error = f"Reading the source failed ({cause_without_secrets(error)}). Check it and its format."
            if not self.source.is_live or self._stop.wait(retry_s):
                self.finished = True
                return
            retry_s = min(2 * retry_s, LAST_RETRY_S)

    def _offer(self, capture: Capture) -> None:
        if self.source.deinterlace:
            capture = replace(capture, image_bgr=deinterlaced(capture.image_bgr), jpeg=None)
        with self._changed:
            self._overwritten += self._newest is not None
            self._newest, self._newest_s, self._error = capture, time.monotonic(), ""
            self.received += 1
            self._changed.notify()
        if not self._stop.is_set():
            self._on_capture()
