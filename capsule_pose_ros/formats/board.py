"""The calibration chessboard, and a sheet to print it on.

The board's frame has its origin at the centre, x along the long side, y down the page and z into the paper. The top
left square is black. One side has an odd number of squares, so the board looks different when turned half round.
"""

import numpy as np

SQUARES = (9, 6)
INNER_CORNERS = (SQUARES[0] - 1, SQUARES[1] - 1)
PRINTED_SQUARES_MM = (2, 3, 5, 8)


def corners() -> np.ndarray:
    """(n, 3): the inner corners row by row, in squares."""
    x, y = np.meshgrid(*(np.arange(count) - (count - 1) / 2 for count in INNER_CORNERS))
    return np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])


def format_sheet() -> str:
    """An SVG in true size, which fits on A4 and on Letter paper."""
    columns, rows = SQUARES
    black = "".join(f"M{x} {y}h1v1h-1z" for x in range(columns) for y in range(rows) if (x + y) % 2 == 0)
    lines = ['<text x="10" y="10">Print on matt paper. Cut one board out along its outline and glue it flat.</text>']
    top_mm = 18
    for square_mm in PRINTED_SQUARES_MM:
        lines += [
            f'<g transform="translate(10 {top_mm}) scale({square_mm})"><path transform="translate(2 2)" d="{black}"/>',
            f'<rect width="{columns + 4}" height="{rows + 4}" fill="none" stroke="#999" stroke-width="0.02"/></g>',
            f'<text x="{15 + (columns + 4) * square_mm}" y="{top_mm + 5}">{square_mm} mm squares</text>',
        ]
        top_mm += (rows + 4) * square_mm + 6
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="180mm" height="230mm" viewBox="0 0 180 230" '
        'font-family="sans-serif" font-size="4">\n<rect width="180" height="230" fill="white"/>\n'
        + "\n".join(lines)
        + "\n</svg>\n"
    )
