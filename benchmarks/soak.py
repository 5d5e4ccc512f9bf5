"""An hour's worth of frames through pose_node and mocap_node, each sent as soon as the last is answered.

python benchmarks/soak.py [--frames 160000] [--model MODEL]
"""

import argparse

from live_graph import Clip, TimedCamera, running  # isort: skip

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path

from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.ros.messages import pose_message

STRETCHES = 10
CLIP_FRAMES = 1999
# A frame that has no pose by then is taken to have none.
TIMEOUT_S = 0.05


def soak(frames: int, model: str) -> None:
    clip, rows = Clip("naneye", CLIP_FRAMES), []
    # The stamps advance at the camera's rate, far ahead of the clock.
    with running(camera="none", mocap="tracker", model=model, max_age_s=0) as probe:
        camera, tracker = TimedCamera(probe, clip), probe.publisher(PoseStamped, "tracker")
        trail_bytes = [0]
        probe.subscribe(Path, "capsule/path", lambda cdr: trail_bytes.append(len(cdr)), 1, raw=True)
        print("  frames   poses  median ms  p99 ms  pose_node MB  mocap_node MB  path kB")
        for stretch in np.array_split(np.arange(1, frames + 1), STRETCHES):
            delays_s = []
            for stamp in np.rint(stretch * clip.period_s * 1e9).astype(int).tolist():
                index = next(clip.order)
                delays_s.append(camera.send(stamp, clip.images[index], TIMEOUT_S))
                tracker.publish(pose_message(stamp, "", clip.truth[index] @ LINK_T_OPTICAL.inverse()))
            answered_ms = [delay_s * 1e3 for delay_s in delays_s if delay_s]
            rows.append([*np.percentile(answered_ms, [50, 99]), *map(probe.memory_mb, ("pose_node", "mocap_node"))])
            figures = "{:10.2f} {:7.2f} {:13.1f} {:14.1f}".format(*rows[-1])
            print(
                f"{stretch[-1]:8} {len(answered_ms) / len(stretch):7.1%} {figures} {trail_bytes[-1] / 1e3:8.1f}",
                flush=True,
            )
    print(
        "Last against first: median {:+.1%}, p99 {:+.1%}, memory {:+.1%} and {:+.1%}".format(
            *np.divide(rows[-1], rows[0]) - 1
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=160_000)
    parser.add_argument("--model", default="phantom")
    soak(**vars(parser.parse_args()))
