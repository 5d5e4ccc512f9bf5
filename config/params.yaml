# Every parameter, at its default. Copy this file, keep what you change, and pass it as params_file:=FILE.
# A NAME:=VALUE on the command line wins over the file.

/**:
  ros__parameters:
    # The frame of a live camera's poses. Empty: the model's. It renames no replay and no simulation.
    world_frame_id: ""
    # The capsule's body: x forward, z up. A namespace prefixes the default.
    link_frame_id: "capsule_link"
    # The camera: x right, y down, z forward.
    optical_frame_id: "camera_optical_frame"
    # Where the lens sits in capsule_link, in metres.
    camera_xyz_m: [0.0, 0.0, 0.0]
    # The camera's roll, pitch and yaw in capsule_link, in radians. Zero looks along x, upright.
    camera_rpy_rad: [0.0, 0.0, 0.0]
    # Whether the pose, the mounting and the truth go to TF as well.
    publish_tf: true
    # The file from `capsule-pose calibrate rig`: marker offset, phantom and camera latency.
    rig: ""
    # The capsule's rigid body: Motive's name or id, or a TF frame. Empty: the only one.
    body: ""

/**/camera_node:
  ros__parameters:
    # The kind of camera; none when another node publishes the images.
    camera: "naneye"
    # sim, a device, a URL, tcp://HOST:PORT, a pipe, a video file, a run or a bag.
    source: "sim"
    # The right camera of a stereo capsule, if it is a live source of its own.
    right_source: ""
    # Whether the source has two cameras side by side. The simulator gains a second.
    stereo: false
    # The camera's calibration. Empty: the source's own, else ~/.ros/camera_info/CAMERA.yaml.
    calibration: ""
    # The images of a bag that has several.
    image_topic: ""
    # The ground truth of a bag that has several pose topics.
    pose_topic: ""
    # Whether a video, run or bag starts again at its end.
    loop: false
    # Whether a recording waits for mocap_node. The launch files set it.
    wait_for_mocap: false
    # The image's width in pixels. 0: the camera's usual.
    width: 0
    # The image's height in pixels. 0: the camera's usual.
    height: 0
    # The frame rate that a live camera should have. 0: the camera's usual.
    rate_hz: 0.0
    # What a device or raw stream sends: mjpeg, yuyv, bgra8, bayer_rggb10 and so on. Empty: its usual.
    pixel_format: ""
    # Whether to keep one field only. auto: for voyager.
    deinterlace: "auto"
    # Subtracted from a raw stream's pixels, in the sensor's counts.
    black_level: 0
    # A raw stream's white balance.
    gains_rgb: [1.0, 1.0, 1.0]
    # Picks the simulated path. The shipped models were not trained on this one.
    seed: 1000
    # Picks the simulated stomach. The shipped models know only number 0.
    stomach: 0
    # Whether the simulated capsule lies on the wall, and has a real sensor's faults.
    realistic: false
    # The loopback port on which the simulator serves NatNet. 0: any free one.
    natnet_port: 0

/**/pose_node:
  ros__parameters:
    # A folder from `capsule-pose train`, a shipped model's name, or none to build a map.
    model: "phantom"
    # Whether the model's map grows. Its files never change.
    explore: false
    # Where capsule/save_model and the node's end save a grown map. Empty: a dated folder, for the service alone.
    save_to: ""
    # The largest 95% position bound to publish. 0: the model's.
    position_tolerance_m: 0.0
    # The largest 95% rotation bound to publish. 0: the model's.
    rotation_tolerance_rad: 0.0
    # No pose goes out for an image stamped longer ago than this. 0: any age.
    max_age_s: 0.5
    # How late the stamps of a live camera without a measured latency may be. 0: its driver stamps at capture.
    unmeasured_latency_s: 0.2
    # The QoS deadline offered with the pose. A slow camera lengthens it. 0: none.
    deadline_s: 0.1
    # While exploring, the TF frame in which the pose never jumps.
    odom_frame_id: "capsule_odom"
    # False leaves the pose's transform to a filter, and keeps the mounting's.
    publish_pose_tf: true
    # For a filter: its square is added to the position's variances.
    position_sigma_floor_m: 0.0
    # For a filter: its square is added to the rotation's variances.
    rotation_sigma_floor_rad: 0.0
    # Whether to warm the caches just before each frame, which spends CPU to cut the latency.
    rehearse: true
    # Which images to take. auto: compressed ones if nobody publishes raw ones.
    image_transport: "auto"

/**/mocap_node:
  ros__parameters:
    # The ground truth: none, natnet://HOST, a PoseStamped topic, or /tf. auto: the source's own, if any.
    mocap: "auto"
    # The phantom's rigid body, TF frame or topic, if it has markers.
    phantom_body: ""
    # The up axis that Motive streams.
    up_axis: "y"
    # This machine's IP address on Motive's network. Empty: that of the route to Motive.
    interface: ""
    # The TF frame of the true capsule_link.
    truth_frame_id: "capsule_truth"

/**/view_node:
  ros__parameters:
    # The live view's port on 127.0.0.1, or the next free one. 0: any free one.
    view_port: 8080
