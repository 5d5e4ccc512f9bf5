"""From posed frames to a map of textured wall patches."""
