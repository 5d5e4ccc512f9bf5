"""A simulated stomach, capsule and motion-capture rig."""
