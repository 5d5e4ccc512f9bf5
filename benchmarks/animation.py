"""Films the live view of the simulated stomach, for the README. It needs Chromium.

python benchmarks/animation.py docs/images/view.webp [NAME:=VALUE ...]
"""

import argparse
import os
import time
from pathlib import Path

from live_graph import running  # isort: skip

import numpy as np
from browser import open_browser, screenshot_bgr, wall_share
from PIL import Image
from view import view_address

from capsule_pose_ros.formats.atomic import whole

SIZE_PX = 960, 620
FILMED_S, SPEED, MAX_FRAMES = 27.0, 3.0, 90
QUALITY = 62


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="FILE")
    parser.add_argument("arguments", nargs="*", metavar="NAME:=VALUE", help="as for `capsule-pose localize`")
    arguments = parser.parse_args()
    graph = dict(argument.split(":=", 1) for argument in arguments.arguments)
    frames, times_s = [], []
    with running(view=True, view_port=0, **graph) as probe:
        address = view_address(probe)
        # A browser without a GPU would take the cores from the graph that it shows.
        os.nice(10)
        with open_browser(*SIZE_PX) as browser:
            browser.get(address)
            probe.require(lambda: wall_share(browser) > 0.005)
            while not times_s or times_s[-1] < times_s[0] + FILMED_S:
                times_s.append(time.monotonic())
                frames.append(Image.fromarray(screenshot_bgr(browser)[..., ::-1]))
                probe.wait(times_s[-1] + FILMED_S / MAX_FRAMES - time.monotonic())
    durations_ms = np.rint(1e3 * np.diff(times_s) / SPEED).astype(int).tolist()
    with whole(arguments.out, overwrite=True) as draft:
        options = {"duration": durations_ms, "loop": 0, "quality": QUALITY, "kmax": 0}
        frames[0].save(draft, "WEBP", save_all=True, append_images=frames[1:-1], **options)
    print(f"{len(durations_ms)} frames at {SPEED:g} times the speed, {arguments.out.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
