"""Real-time 6-DoF localization of an endoscopic capsule from its own camera."""
