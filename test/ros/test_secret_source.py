import base64
import json
from pathlib import Path

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import Log, ParameterEvent
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import CameraInfo

SECRET = "sesame4711"


@pytest.mark.parametrize("way", ["localize", "record", "node", "node's file"])
def test_a_password_reaches_the_camera_and_nobody_else(lab, live_camera, way):
    source = f"http://lab:{SECRET}@{live_camera.address}/stream?token={SECRET}"
    kinds = {ParameterEvent: "/parameter_events", DiagnosticArray: "/diagnostics", Log: "/rosout"}
    heard = [lab.listen(kind, topic) for kind, topic in kinds.items()]
    infos, diagnostics = lab.listen(CameraInfo, "camera/camera_info"), lab.diagnostics("camera_node")
    arguments = live_camera.arguments | {"source": source}
    if way == "node":
        process = lab.start("camera_node", **arguments)
    elif way == "node's file":
        (lab.folder / "p.yaml").write_text(json.dumps({"/**": {"ros__parameters": {"source": source}}}))
        process = lab.run(*lab.node_command("camera_node"), "--params-file", lab.folder / "p.yaml")
    else:
        process = lab.command(way, *([lab.folder / "bag"] if way == "record" else []), **arguments)
    lab.wait(lambda: infos and diagnostics["message"])
    reply = lab.call(GetParameters, "camera_node/get_parameters", names=["source"])

    assert base64.b64encode(f"lab:{SECRET}".encode()) in live_camera.requests[0]
    assert f"token={SECRET}".encode() in live_camera.requests[0]
    assert reply.values[0].string_value == f"http://{live_camera.address}/stream"
    logs = [path.read_text() for path in lab.folder.rglob("*.log")]
    assert SECRET not in str([heard, Path(f"/proc/{process.pid}/cmdline").read_text(), process.children, logs])


@pytest.mark.parametrize(
    "word", [f"source:=tcp://a:{SECRET}@127.0.0.1", f"source=rtsp://a:{SECRET}@127.0.0.1/", f"sorce:=a:{SECRET}@b"]
)
def test_a_refusal_quotes_no_password(lab, word):
    process = lab.command("localize", word)
    assert process.wait() != 0
    assert SECRET not in process.output
