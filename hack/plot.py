"""Draws the first table of docs/reference/performance.md as a bar chart that compares Troupe with each alternative."""

import re
from html import escape

ROW = re.compile(r"^\| (.+), ([^,|]+) \| ([\d.,]+) \| ([\d.,]+) \((.+?)\) \|", re.MULTILINE)
WIDTH, BAR, STEP = 760, 480, 62


def plot(page: str) -> str:
    rows = ROW.findall(page.split("\n## ")[1])
    shapes = []
    for place, (measure, unit, ours, theirs, peer) in enumerate(rows):
        top = 12 + place * STEP
        better = "more" if unit == "per s" else "less"
        shapes.append(f'<text x="16" y="{top + 12}" font-weight="bold">{escape(measure)} ({better} is better)</text>')
        values = [float(text.replace(",", "")) for text in (ours, theirs)]
        labels = f"{ours} {unit}, Troupe", f"{theirs} {unit}, {peer}"
        for offset, value, label, colour in zip((19, 36), values, labels, ("#1d59cc", "#aab2bf"), strict=True):
            length = round(BAR * value / max(values))
            shapes.append(f'<rect x="16" y="{top + offset}" width="{length}" height="14" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{length + 24}" y="{top + offset + 11}">{escape(label)}</text>')
    size = f'width="{WIDTH}" height="{len(rows) * STEP + 16}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1b2029">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
