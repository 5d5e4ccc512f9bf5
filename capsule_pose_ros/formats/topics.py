"""The topics by which the nodes, and the bags that they record, find each other. All are relative."""

IMAGE = "camera/image_raw"
COMPRESSED_IMAGE = f"{IMAGE}/compressed"
CAMERA_INFO = "camera/camera_info"
RIGHT_IMAGE = "camera/right/image_raw"
RIGHT_CAMERA_INFO = "camera/right/camera_info"
# By eye: the left camera, which is the only one of most capsules, and the right one.
IMAGES, CAMERA_INFOS = (IMAGE, RIGHT_IMAGE), (CAMERA_INFO, RIGHT_CAMERA_INFO)
LATENCY = "camera/latency"
READOUT = "camera/readout"
ORIGIN = "camera/origin"
SOURCE_TRUTH = "camera/truth"

POSE = "capsule/pose"
ODOMETRY = "capsule/odometry"
STATUS = "capsule/status"
EVENT = "capsule/event"
PRIOR = "capsule/prior"
CLEARANCE, COVERAGE = "capsule/clearance", "capsule/coverage"
MATCHES = "capsule/image"
MAP, PATCHES, WALL = "capsule/map", "capsule/patches", "capsule/wall"
VIEW_ADDRESS = "view/address"

TRUTH = "mocap/pose"
RAW_BODIES = RAW_CAPSULE, RAW_PHANTOM = "mocap/raw/capsule", "mocap/raw/phantom"
POSITION_ERROR, ROTATION_ERROR = "mocap/position_error", "mocap/rotation_error"

# What each node must be alone in publishing.
OUTPUTS = {
    "camera_node": (IMAGE, CAMERA_INFO, SOURCE_TRUTH),
    "pose_node": (POSE, ODOMETRY),
    "mocap_node": (TRUTH, *RAW_BODIES),
}
