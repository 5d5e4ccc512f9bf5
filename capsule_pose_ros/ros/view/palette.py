"""The colours that the scene and its legend share, as RGB."""

BACKGROUND = (15, 19, 27)
TEXT = (235, 240, 245)
MUTED = (150, 160, 175)
ESTIMATE = (40, 225, 255)
TRUTH = (255, 255, 255)
BOUND = (255, 205, 50)
LANDMARK = (110, 235, 150)
SEEN = (214, 122, 112)
UNSEEN = (92, 118, 158)
OK, WARNING, ERROR = (70, 210, 130), (255, 175, 50), (255, 85, 85)
