"""What a real capsule meets and an ideal one does not: the faults of its sensor, and dirt."""

from dataclasses import dataclass, fields, replace


@dataclass(frozen=True)
class Conditions:
    """Zero turns each off."""

    # A rolling shutter's time from the top row to the bottom one. The calibration is not told.
    readout_s: float = 0.0
    # Each pixel measures one colour, and the others are interpolated.
    bayer: bool = False
    # The deviation of each column's offset, in grey levels. Each pixel's own offset and gain scale with it.
    fixed_pattern: float = 0.0
    # The deviation of the red and the blue gain, as a share.
    white_drift: float = 0.0
    # Two lamps, this far to either side of the lens, replace the one at the lens.
    lamp_offset_m: float = 0.0
    # The share of green light that the fluid takes from each metre of its way.
    turbidity_per_m: float = 0.0
    # Specks and clusters of bubbles in the whole stomach, and smears on the dome.
    specks: int = 0
    bubbles: int = 0
    smears: int = 0

    def __or__(self, other: "Conditions") -> "Conditions":
        """Both at once. Where both set a value, `other` holds."""
        return replace(self, **{each.name: value for each in fields(other) if (value := getattr(other, each.name))})


IDEAL = Conditions()
SENSOR = Conditions(readout_s=0.022, bayer=True, fixed_pattern=1.2, white_drift=0.08, lamp_offset_m=0.004)
DIRTY = Conditions(turbidity_per_m=14.0, specks=1400, bubbles=70, smears=4)
