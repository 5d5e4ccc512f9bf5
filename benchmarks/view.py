"""What the live view costs the pose, and how soon it shows a picture. Takes about a minute, and needs Chromium.

python benchmarks/view.py [cost] [picture] [--model MODEL] [--seconds N]
"""

import argparse
import time
from contextlib import nullcontext

from live_graph import Clip, Probe, TimedCamera, running  # isort: skip

import numpy as np
from browser import is_frame_shown, listening, open_browser, wall_share
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import String

from capsule_pose_ros.formats import topics
from capsule_pose_ros.ros.node import LATCHED

# The wall is meshed once, in the first seconds.
SETTLING_S = 3.0


def view_address(probe: Probe) -> str:
    addresses = probe.listen(String, topics.VIEW_ADDRESS, LATCHED)
    probe.require(lambda: addresses)
    return addresses[0].data


def cost(model: str, seconds: float) -> None:
    """The two graphs take turns, so that a change of the machine's load meets both."""
    clip, delays_ms, shares = Clip("naneye", 199), {False: [], True: []}, []
    frames = round(seconds / clip.period_s)
    for has_view in False, True, True, False:
        with running(camera="none", model=model, view=has_view, view_port=0) as probe:
            camera = TimedCamera(probe, clip)
            with listening(view_address(probe)) if has_view else nullcontext():
                camera.play(round(SETTLING_S / clip.period_s))
                before_s = probe.cpu_s("view_node") if has_view else 0.0
                delays_ms[has_view] += [1e3 * each for each in camera.play(frames) if each]
                if has_view:
                    shares.append((probe.cpu_s("view_node") - before_s) / seconds)
                    memory_mb = probe.memory_mb("view_node", "VmHWM")
    for has_view, each in delays_ms.items():
        median_ms, p99_ms = np.percentile(each, [50, 99])
        name = "with the view" if has_view else "without it"
        counts = f"{len(each)} poses for {2 * frames} frames"
        print(f"Image to pose, {name}: median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms; {counts}")
    print(f"view_node takes {np.mean(shares):.0%} of a core with a page open, and at most {memory_mb:.0f} MB")


def picture(model: str, _: float) -> None:
    """The browser runs already, and opens the address as soon as there is one."""
    with open_browser(800, 500) as browser, running(model=model, view=True, view_port=0) as probe:
        poses = probe.listen(PoseStamped, topics.POSE, keep=lambda pose: pose.header.stamp)
        browser.get(view_address(probe))
        probe.require(lambda: poses)
        # Nothing is received while the page loads, so the pose's own stamp says when it came.
        first_s = poses[0].sec + poses[0].nanosec * 1e-9
        probe.require(lambda: is_frame_shown(browser))
        print(f"After the first pose, the page shows the frame in {time.time() - first_s:.1f} s", end="", flush=True)
        probe.require(lambda: wall_share(browser) > 0.05)
        print(f", and the wall in {time.time() - first_s:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--seconds", type=float, default=8, help="of each of the four graphs")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.model, arguments.seconds)
