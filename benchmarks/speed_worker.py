"""Times the localizer of whichever version is on the path, for `speed.py`. It uses only names that 0.1.0 has too.

Each line of input is a task in JSON, and each line of output has the seconds that its frames took.
"""

import inspect
import json
import sys
import time

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.localization.localizer import Localizer

MODEL = read_model("phantom")
PUBLISHES_EARLY = "publish" in inspect.signature(Localizer.localize).parameters


def timed(clip: str, camera: list, period_ns: int, single_frame: bool, pause_s: float, rehearse: bool) -> dict:
    """With pauses, a frame's time ends when its pose is known. Without, it is that of the whole call."""
    localizer = Localizer(MODEL, CameraModel(*camera[:-1], tuple(camera[-1])), single_frame=single_frame)
    times_s, poses = [], 0
    for number, image in enumerate(np.load(clip)):
        if pause_s:
            time.sleep(pause_s)
        if rehearse and hasattr(localizer, "rehearse"):
            localizer.rehearse()
        # As from a camera, the image has just been written.
        frame, ends_s = Frame(number * period_ns, image.copy()), []
        publish = [lambda _, ends_s=ends_s: ends_s.append(time.perf_counter())] * (PUBLISHES_EARLY and pause_s > 0)
        start_s = time.perf_counter()
        poses += localizer.localize(frame, *publish).fix is not None
        times_s.append(min([*ends_s, time.perf_counter()]) - start_s)
    return {"times_s": times_s, "poses": poses}


for line in sys.stdin:
    print(json.dumps(timed(**json.loads(line))), flush=True)
