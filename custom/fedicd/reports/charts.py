"""Two kinds of chart, as inline SVG.

Not by matplotlib: each site draws its own report, so every hospital would have to install and vet
about 100 MB of libraries, and load them in each job, to save about 60 lines here.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

Estimate = Sequence[float]
"""A value, and its deviation if it has one."""

# They differ in lightness and shape too, for readers who confuse hues.
_LOOKS = (("#1763a6", "●"), ("#d9730d", "■"), ("#77808c", "▲"))
_LONGEST_LABEL = 44


def _ticks(values: Iterable[float]) -> list[float]:
    """Round numbers that span the values."""
    found = list(values)
    low, high = min(found), max(found)
    rough = (high - low or abs(high) or 1) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 2.5, 5, 10) if power * times >= rough)
    first = math.floor(low / step + 1e-9)
    return [step * n for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def _scale(ticks: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(
        start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0] or 1), 1
    )


def _text(x: float, y: float, anchor: str, words: object) -> Markup:
    return Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>').format(x, y, anchor, words)


def _line(x1: float, y1: float, x2: float, y2: float, look: str) -> Markup:
    paint = Markup('stroke="{}"' if look.startswith("#") else 'class="{}"').format(look)
    return Markup('<line x1="{}" y1="{}" x2="{}" y2="{}" {}/>').format(x1, y1, x2, y2, paint)


def _mark(x: float, y: float, number: int, hint: str) -> Markup:
    shape = (
        '<circle r="4.5"/>',
        '<rect x="-4" y="-4" width="8" height="8"/>',
        '<path d="M0,-5L5,4H-5Z"/>',
    )[number]
    return Markup('<g transform="translate({},{})" fill="{}"><title>{}</title>{}</g>').format(
        x, y, _LOOKS[number][0], hint, Markup(shape)
    )


def _figure(
    title: str, names: Sequence[str], size: tuple[int, float], parts: list[Markup]
) -> Markup:
    legend = Markup().join(
        Markup('<span><span style="color: {}">{}</span> {}</span> ').format(*look, name)
        for look, name in zip(_LOOKS, names if len(names) > 1 else (), strict=False)
    )
    return Markup(
        '<figure class="{0}"><figcaption>{1}<div>{2}</div></figcaption>'
        '<svg viewBox="0 0 {3} {4}" role="img" aria-label="{1}">{5}</svg></figure>'
    ).format("wide" * (size[0] > 500), title, legend, *size, Markup().join(parts))


@dataclass(frozen=True)
class Charts:
    """In one language."""

    gettext: Callable[[str], str]
    decimal: Callable[[str], str]
    """Gives a number its decimal mark."""

    def curves(
        self, title: str, series: Mapping[str, Sequence[Sequence[float]]], marked: int | None = None
    ) -> Markup:
        """A line through each series' pairs of a round and a value."""
        rounds = sorted({int(number) for points in series.values() for number, _ in points})
        ticks = _ticks(value for points in series.values() for _, value in points)
        x, y = _scale(rounds, 55, 460), _scale(ticks, 170, 12)
        axis = self.gettext("round")
        parts = [_text(258, 204, "middle", axis)]
        for tick in ticks:
            parts += [
                _line(55, y(tick), 460, y(tick), "grid"),
                _text(48, y(tick) + 4, "end", self.decimal(f"{tick:.3g}")),
            ]
        parts += [_text(x(n), 188, "middle", n) for n in rounds[:: math.ceil(len(rounds) / 15)]]
        for look, (name, points) in enumerate(series.items()):
            path = " ".join(f"{x(number)},{y(value)}" for number, value in points)
            parts.append(
                Markup('<polyline stroke="{}" points="{}"/>').format(_LOOKS[look][0], path)
            )
            number, value = next((point for point in points if point[0] == marked), points[-1])
            hint = f"{name}, {axis} {number}: " + self.decimal(f"{value:.4g}")
            parts.append(_mark(x(number), y(value), look, hint))
        return _figure(title, list(series), (480, 210), parts)

    def dots(
        self, title: str, rows: Mapping[str, Mapping[str, Estimate]], *, percent: bool = False
    ) -> Markup:
        """A row for each label, with a mark for each series and a bar for its deviation."""
        names = list(dict.fromkeys(name for row in rows.values() for name in row))
        estimates = [(own[0], sum(own[1:])) for row in rows.values() for own in row.values()]
        reach = [value + sign * spread for value, spread in estimates for sign in (-1, 1)]
        # One series is judged against zero, and several against each other.
        ticks = _ticks(reach + [0.0] * (len(names) == 1))
        left = 14 + round(6.6 * min(max(map(len, rows)), _LONGEST_LABEL))
        width, pitch = (480 if left < 170 else 760), 10 + 9 * len(names)
        x, bottom = _scale(ticks, left, width - 24), 4 + pitch * len(rows)

        def shown(value: float) -> str:
            return self.decimal(f"{100 * value:.3g}%" if percent else f"{value:.3g}")

        parts = []
        for tick in ticks:
            parts.append(_line(x(tick), 0, x(tick), bottom, "grid" if tick else "zero"))
            parts.append(_text(x(tick), bottom + 16, "middle", shown(tick)))
        for position, (label, row) in enumerate(rows.items()):
            middle = 4 + pitch * (position + 0.5)
            short = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
            parts.append(_text(left - 8, middle + 4, "end", short))
            if len(names) > 1:
                parts.append(
                    _line(left, middle + pitch / 2, width - 24, middle + pitch / 2, "grid")
                )
            for name, (value, *deviation) in row.items():
                look, spread = names.index(name), sum(deviation)
                y = middle + 9 * (look - (len(names) - 1) / 2)
                parts.append(_line(x(value - spread), y, x(value + spread), y, _LOOKS[look][0]))
                parts.append(_mark(x(value), y, look, f"{label}, {name}: {shown(value)}"))
        return _figure(title, names, (width, bottom + 22), parts)
