"""`capsule/prior`: another localizer's poses of `capsule_link`."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.serialization import deserialize_message

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import pose_from_message, stamp_ns
from capsule_pose_ros.formats.world_frame import REPLAY_PREFIX, SIMULATED_WORLD_FRAME_ID, choose_world_frame, is_untied
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.node import Inbox, best_effort
from capsule_pose_ros.ros.nodes.graph_node import GraphNode
from capsule_pose_ros.ros.nodes.mounting import Mounting

# Of a fast localizer's poses, each frame takes the newest few. More would cost time and tell little.
QUEUE = 4
CONTRADICTS = "capsule/prior contradicts the images. Check its frame, its stamps and its covariance"


class PriorInput:
    """`problem` says why the last prior was left out."""

    def __init__(self, node: GraphNode[Any]) -> None:
        self.rate, self.problem = Rate(), ""
        self._mounting, self._wanted_frame_id = Mounting(node.settings), node.settings.world_frame_id
        self._inbox = Inbox(node, PoseWithCovarianceStamped, topics.PRIOR, best_effort(QUEUE))

    def feed(self, localizer: Localizer, world_frame_id: str) -> None:
        """`world_frame_id` is the name under which the localizer's poses are published."""
        for cdr, _ in self._inbox.take():
            self.rate.count()
            try:
                self._add(deserialize_message(cdr, PoseWithCovarianceStamped), localizer, world_frame_id)
                self.problem = ""
            except InputError as error:
                self.problem = f"capsule/prior is left out. {error}"

    def _add(self, prior: PoseWithCovarianceStamped, localizer: Localizer, world_frame_id: str) -> None:
        frame_id, own_frame_id = prior.header.frame_id.lstrip("/"), localizer.world_frame_id
        if not frame_id or is_untied(frame_id):
            raise InputError(f"Its frame is `{frame_id}`. Give it the frame of the lab.")
        if not is_untied(own_frame_id):
            if frame_id not in (own_frame_id, world_frame_id):
                raise InputError(f"It is in {frame_id}, and the poses are in {world_frame_id}. Publish it in theirs.")
            frame_id = own_frame_id
        elif not (localizer.model and frame_id == localizer.model.card.world_frame_id):
            check_keeps_its_name(frame_id, self._wanted_frame_id)
        if (world_T_link := pose_from_message(prior.pose.pose)) is None:
            raise InputError("It needs a finite position and a unit quaternion, even for axes that it does not know.")
        covariance = np.reshape(prior.pose.covariance, (6, 6))
        localizer.add_prior(stamp_ns(prior.header.stamp), *self._mounting.camera(world_T_link, covariance), frame_id)


def check_keeps_its_name(frame_id: str, wanted: str) -> None:
    """A map that is tied to a prior has its coordinates, which must not pass for the `wanted` frame's."""
    name = choose_world_frame(wanted, frame_id)
    if name not in (frame_id, SIMULATED_WORLD_FRAME_ID) and not name.startswith(REPLAY_PREFIX):
        raise InputError(f"It is in {frame_id}, and world_frame_id is {wanted}. Publish it in that frame.")
