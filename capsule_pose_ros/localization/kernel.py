"""The one way in which this package compiles its per-pixel loops."""

import numba

# Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
