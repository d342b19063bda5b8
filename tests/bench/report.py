"""Results as Markdown tables, and the side-by-side ratios as an SVG chart."""

import math
from html import escape

BARS = {"ClickHouse": "#1f6feb", "ClickHouse, no fsync": "#9aa4b2"}
LEFT, PLOT_WIDTH, TOP, LINE_HEIGHT, BAR_HEIGHT = 250, 460, 64, 42, 15


def markdown(rows: list[dict]) -> str:
    """Lay rows out as a table. Fields that start with an underscore are for the JSON file alone."""
    names = list(dict.fromkeys(name for row in rows for name in row if name[0] != "_"))
    lines = [names, ["---"] * len(names)]
    lines += [[_spell(row.get(name)) for name in names] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _spell(value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return value or ""


def chart(rows: list[dict]) -> str:
    ratios = {
        (row["load"], row["server"]): row["rowgate's ratio"]
        for row in rows
        if row["server"] in BARS
    }
    loads = list(dict.fromkeys(load for load, _ in ratios))
    ticks = math.ceil(max(1, *ratios.values()))
    unit, bottom = PLOT_WIDTH / ticks, TOP + LINE_HEIGHT * len(loads)
    width, height = LEFT + PLOT_WIDTH + 60, bottom + 30
    title = "rowgate's throughput as a multiple of"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
        f"<title>{title} ClickHouse's</title>",
        _box(0, 0, width, height, "white"),
        _text(LEFT, 22, title),
    ]
    for number, (server, colour) in enumerate(BARS.items()):
        x = LEFT + 130 * number
        parts += [_box(x, 33, 12, 12, colour), _text(x + 18, 44, server)]
    for tick in range(ticks + 1):
        x = LEFT + tick * unit
        parts.append(_box(x, TOP - 6, 1, bottom - TOP + 6, "#444" if tick == 1 else "#ddd"))
        parts.append(_text(x, bottom + 18, str(tick), "middle"))
    for line, load in enumerate(loads):
        top = TOP + line * LINE_HEIGHT
        parts.append(_text(LEFT - 10, top + BAR_HEIGHT + 5, load, "end"))
        for number, (server, colour) in enumerate(BARS.items()):
            y, ratio = top + number * (BAR_HEIGHT + 1), ratios[load, server]
            parts.append(_box(LEFT, y, ratio * unit, BAR_HEIGHT, colour))
            parts.append(_text(LEFT + ratio * unit + 6, y + 12, f"{ratio:.2f}"))
    return "\n".join([*parts, "</svg>\n"])


def _box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x, y, text, anchor="start"):
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
