import socket
import threading
from contextlib import closing, suppress

import cv2
import numpy as np
import pytest

from capsule_pose_ros import InputError, localize_frames, localize_image, read_model
from capsule_pose_ros.simulation.capsule import SimulatedCapsule


@pytest.fixture(scope="module")
def scene():
    """The model, six images at 44 frames/s, and the first one's true position."""
    capsule = SimulatedCapsule(seed=900)
    stamps_ns = capsule.stamps_ns(6, 44.0)
    images = [frame.image_bgr for frame in capsule.frames(stamps_ns)]
    return read_model("phantom"), images, capsule.path.trajectory(stamps_ns).positions_m


def test_a_grey_image_and_a_list_of_images_are_localized(scene):
    model, images, true_m = scene
    fix = localize_image(cv2.cvtColor(images[0], cv2.COLOR_BGR2GRAY), model).fix
    assert fix.world_T_camera.position_m == pytest.approx(true_m[0], abs=1e-3)
    *_, last = localize_frames(images, model, rate_hz=44)
    assert last.reason.value == "tracked" and last.fix.world_T_camera.position_m == pytest.approx(true_m[-1], abs=5e-4)


def test_a_live_camera_is_localized(scene):
    model, images, true_m = scene
    done = threading.Event()

    def relay():
        with suppress(OSError), server.accept()[0] as link:
            for image_bgr in images * 200:
                link.sendall(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2BGRA).tobytes())
                if done.wait(1 / 30):
                    return

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        threading.Thread(target=relay, daemon=True).start()
        with closing(localize_frames(f"tcp://127.0.0.1:{server.getsockname()[1]}", model)) as results:
            fix = next(result.fix for result in results if result.fix)
        done.set()
    assert np.linalg.norm(true_m - fix.world_T_camera.position_m, axis=1).min() < 1e-3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, image: localize_image(image / 255, model), "float64"),
        (lambda model, image: localize_image(image, None), "without a model"),
        (lambda model, image: localize_image(image, 3), "`model` is of type int"),
        (lambda model, image: localize_image(image, model, np.eye(3)), "`calibration` is of type ndarray"),
        (lambda model, image: localize_frames(image, model), "call `localize_image`"),
        (lambda model, image: localize_frames(0, model), "is one int"),
        (lambda model, image: localize_frames([image], None), "`calibration` is missing"),
        (lambda model, image: list(localize_frames([image], model)), "Give `rate_hz`"),
        (lambda model, image: localize_frames("no.mp4", model), "`no.mp4` does not exist"),
    ],
)
def test_a_wrong_argument_is_named(scene, call, cause):
    with pytest.raises(InputError, match=cause):
        call(scene[0], scene[1][0])
