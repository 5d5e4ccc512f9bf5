"""Films the live view of the simulated stomach, for the README. It needs Chromium.

python benchmarks/animation.py docs/images/view.webp

The localizer feeds the view's own scene and panel one step at a time, so a browser without a GPU misses no picture.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from browser import open_browser, screenshot_bgr, wall_share
from PIL import Image

from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.ros.nodes.display import _annotated
from capsule_pose_ros.ros.view.live_wall import LiveMap, LiveWall, Source
from capsule_pose_ros.ros.view.panel import Figures, Panel
from capsule_pose_ros.ros.view.scene import Scene
from capsule_pose_ros.ros.view.server import LocalServer
from capsule_pose_ros.ros.view.trails import Trail
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.wall.colours import texture_colours
from capsule_pose_ros.wall.surfels import Surfels

SIZE_PX, QUALITY = (960, 620), 70
PICTURES, FRAMES_EACH, SPEED = 72, 11, 2.5
NEXT_DRAWING = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"


def steps(server: LocalServer, capsule: SimulatedCapsule, model: str) -> Iterator[None]:
    """Yields whenever the page has the next picture."""
    localizer, camera = Localizer(read_model(model), capsule.camera), capsule.camera
    scene, panel, trail, truth, frame_id = Scene(server), Panel(server), Trail(), Trail(), localizer.world_frame_id
    wall, errors, bounds, times_s = LiveWall(scene), [], [], []
    snapshot, stored_rgb = localizer.current_map(), localizer.model.arrays.colours_rgb
    colours_rgb = stored_rgb if len(stored_rgb) else texture_colours(snapshot.patches)
    wall.map = LiveMap(frame_id, Surfels.of(snapshot.patches, colours_rgb), snapshot.depth_m)
    wall.source = Source(model, False, camera, 0)
    scene.show_field(2 * math.atan(camera.height / 2 / camera.fy), camera.width / camera.height)
    for frame in capsule.frames(capsule.stamps_ns(PICTURES * FRAMES_EACH)):
        start_s = time.process_time()
        estimate = localizer.localize(frame)
        times_s.append(time.process_time() - start_s)
        now_s, fix = frame.stamp_ns * 1e-9, estimate.fix
        true = capsule.path.pose(now_s)
        truth.add(frame.stamp_ns, frame_id, true.position_m)
        if fix:
            miss = true.inverse() @ fix.world_T_camera
            errors.append((now_s, np.linalg.norm(miss.position_m), np.linalg.norm(miss.rotvec_rad)))
            bounds.append((now_s, *error_bounds(fix.covariance)))
            trail.add(frame.stamp_ns, frame_id, fix.world_T_camera.position_m)
            wall.poses.append((frame_id, fix.world_T_camera))
            last = fix.world_T_camera
        if len(times_s) % FRAMES_EACH or not errors:
            continue
        wall.update()
        scene.show_capsule(last, fix.covariance[:3, :3] if fix else None)
        scene.show_trails(trail.segments_m(), truth.beside(trail)[0])
        panel.show_frame(_annotated(frame.image_bgr, camera, fix))
        figures = Figures("tracking" if fix else "lost", estimate.reason.value, frame_id, has_truth=True)
        figures.errors, figures.bounds = (np.array(rows) * (-1, 1, 1) + (now_s, 0, 0) for rows in (errors, bounds))
        figures.rate_hz, figures.seen_share = len(errors) / len(times_s) * capsule.rate_hz, wall.seen_share
        figures.processing_ms = 1e3 * np.median(times_s[-round(capsule.rate_hz) :])
        panel.show(figures)
        server.flush()
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="FILE")
    parser.add_argument("--model", default="phantom")
    arguments = parser.parse_args()
    server, capsule, pictures = LocalServer(0, "Capsule"), SimulatedCapsule(seed=1000), []
    with open_browser(*SIZE_PX) as browser:
        for _ in steps(server, capsule, arguments.model):
            if not pictures:
                browser.get(server.address)
                while wall_share(browser) < 0.05:
                    time.sleep(0.5)
            browser.execute_async_script(NEXT_DRAWING)
            pictures.append(Image.fromarray(screenshot_bgr(browser)[..., ::-1]))
    options = {"duration": round(1e3 * FRAMES_EACH / capsule.rate_hz / SPEED), "loop": 0, "quality": QUALITY, "kmax": 0}
    with whole(arguments.out, overwrite=True) as draft:
        pictures[0].save(draft, "WEBP", save_all=True, append_images=pictures[1:], **options)
    print(f"{len(pictures)} pictures at {SPEED:g} times the speed, {arguments.out.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
