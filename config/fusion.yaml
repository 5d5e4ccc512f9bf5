# pose_node, and robot_localization's ekf_node behind it. docs/controller.md has the commands.

/**/pose_node:
  ros__parameters:
    # The filter publishes phantom -> capsule_link. The camera's static transform stays on /tf_static.
    publish_pose_tf: false
    # Successive poses share the map's error, which a filter would average away. These floors keep it from that.
    position_sigma_floor_m: 0.0003
    rotation_sigma_floor_rad: 0.005

/**/ekf_filter_node:
  ros__parameters:
    frequency: 50.0
    two_d_mode: false
    # With world_frame equal to odom_frame, the filter publishes the capsule's own transform. Poses in any other frame,
    # such as those of a replay, find no transform to it and are dropped.
    world_frame: phantom
    odom_frame: phantom
    map_frame: unused_map
    base_link_frame: capsule_link
    publish_tf: true
    # After this long without a pose, the filter goes on by prediction alone.
    sensor_timeout: 0.1
    # Poses are stamped at capture, so they can be older than the filter's state. This rewinds it for them.
    smooth_lagged_data: true
    history_length: 0.5

    odom0: capsule/odometry
    # x y z, roll pitch yaw, their six velocities, and three accelerations. The twist is the difference of two poses,
    # so fusing it as well would count them twice.
    odom0_config: [true, true, true, true, true, true, false, false, false, false, false, false, false, false, false]
    odom0_differential: false
    odom0_relative: false
    odom0_queue_size: 5

    # The diagonals, in the same order. Process noise is variance a second; the defaults suit a car, not a capsule.
    process_noise_covariance:
      [1.0e-6, 1.0e-6, 1.0e-6, 1.0e-3, 1.0e-3, 1.0e-3, 1.0e-3, 1.0e-3, 1.0e-3, 1.0, 1.0, 1.0, 1.0e-3, 1.0e-3, 1.0e-3]
    initial_estimate_covariance:
      [1.0e-2, 1.0e-2, 1.0e-2, 1.0, 1.0, 1.0, 1.0e-3, 1.0e-3, 1.0e-3, 1.0, 1.0, 1.0, 1.0e-3, 1.0e-3, 1.0e-3]
