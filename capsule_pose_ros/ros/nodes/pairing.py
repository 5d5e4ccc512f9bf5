"""Joins the images of two cameras into frames, and lets either carry on when the other fails."""

from typing import Generic, NamedTuple, TypeVar

from capsule_pose_ros.formats.stereo import MAX_SKEW_NS

LEFT, RIGHT = EYES = 0, 1
Picture = TypeVar("Picture")


class Pair(NamedTuple):
    """The stamp is the left image's, if there is one."""

    stamp_ns: int
    left: object | None
    right: object | None


class Pairing(Generic[Picture]):
    """An image waits for its twin only while the twins have been coming. So a failed camera delays one frame."""

    def __init__(self) -> None:
        self.is_in_step = True
        self._held: dict[int, tuple[int, Picture]] = {}
        self._given_ns = -MAX_SKEW_NS - 1
        self._given_eye: int | None = None
        self._rights_since_left = 0

    def offer(self, eye: int, stamp_ns: int, image: Picture) -> Pair | None:
        """A frame that is ready. After None, call `give_up` if no other image comes soon."""
        self._rights_since_left = self._rights_since_left + 1 if eye == RIGHT else 0
        if self._given_eye == 1 - eye and abs(stamp_ns - self._given_ns) <= MAX_SKEW_NS:
            self.is_in_step = True
            return None
        self._held[eye] = stamp_ns, image
        if len(self._held) == 2 and abs(self._held[LEFT][0] - self._held[RIGHT][0]) <= MAX_SKEW_NS:
            (left_ns, left), (_, right) = self._held.pop(LEFT), self._held.pop(RIGHT)
            self.is_in_step, self._given_eye = True, None
            return Pair(left_ns, left, right)
        if not self.is_in_step and (eye == LEFT or self._rights_since_left > 1):
            return self._alone(eye)
        return None

    def give_up(self) -> Pair | None:
        """The image that has waited in vain, if one has. The left one goes first."""
        if not (self.is_in_step and self._held):
            return None
        self.is_in_step = False
        return self._alone(min(self._held))

    def _alone(self, eye: int) -> Pair:
        self._given_ns, image = self._held[eye]
        self._given_eye, self._held = eye, {}
        return Pair(self._given_ns, image, None) if eye == LEFT else Pair(self._given_ns, None, image)
