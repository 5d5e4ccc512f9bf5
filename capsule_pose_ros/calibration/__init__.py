"""Calibration of the camera and of the rig."""
