"""Prints the results as tables."""

from __future__ import annotations

import statistics

from configurations import NAMES
from results import STATES, TUTTI, Point, Results, is_tutti, is_whole, mean_ratio
from rows import LAUNCH, MEMCPY, ROWS, WIRE_EXCHANGE, WIRE_ONE_WAY, Row, size_text


def print_table(title: str, lines: list[list[str]]) -> None:
    """The first line is the heading. The first and last columns are words, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*lines)]
    print(f"\n{title}")
    for first, *numbers, last in lines:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last]).rstrip())


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 100 else f"{value:.0f}"


def title_of(row: Row, state: str) -> str:
    return row.title if state == "any" else f"{row.title}, {state}"


def over_floor(results: Results, row: Row, state: str, point: Point) -> float | None:
    if row.job.transport == "tcp":
        floor = results.floor_us(WIRE_EXCHANGE, point.size, state)
    else:
        copy = results.floor_us(MEMCPY, point.size)
        floor = copy and copy * row.job.ranks / row.job.cores + results.hand_off_ns(state) / 1000
    return point.times[TUTTI] / floor if floor else None


def print_row(results: Results, row: Row, state: str, points: list[Point]) -> None:
    variants = [name for name in points[0].times if is_tutti(name) and name != TUTTI]
    libraries = [name for name in NAMES.values() if points[0].best_peer and name != "Tutti"]
    heading = ["size", "Tutti", "over floor", *(name[len("Tutti ") :] for name in variants), *libraries]
    lines = [heading + (["ratio", "best peer"] if libraries else [""])]
    for point in points:
        own = point.times[TUTTI]
        line = [size_text(point.size), number(own), number(over_floor(results, row, state, point))]
        line += [f"{number(point.times[name])} {own / point.times[name]:.2f}x" for name in variants]
        line += [number(min(us for name, us in point.times.items() if name.startswith(one))) for one in libraries]
        lines.append(line + ([number(point.ratio), point.best_peer] if point.best_peer else [""]))
    if variants:
        gains = [statistics.geometric_mean(one.times[TUTTI] / one.times[name] for one in points) for name in variants]
        line = ["speed-up", "", "", *(f"{gain:.2f}x" for gain in gains)]
        lines.append(line + [""] * (len(lines[0]) - len(line)))
    print_table(f"{title_of(row, state)} (microseconds)", lines)


def print_floors(results: Results) -> None:
    states = [state for state in STATES if results.hand_off_ns(state)]
    lines = [["size", "memcpy", "GB/s", *(f"TCP exchange, {state}" for state in states), ""]]
    for size in sorted({one.size for one in results.samples if one.row in (MEMCPY.name, WIRE_EXCHANGE.name)}):
        copy = results.floor_us(MEMCPY, size)
        wire = [number(results.floor_us(WIRE_EXCHANGE, size, state)) for state in states]
        lines.append([size_text(size), number(copy), number(copy and size / copy / 1000), *wire, ""])
    if len(lines) == 1:
        return
    print_table("The machine's floors, with both cores busy (microseconds)", lines)
    for state in states:
        one_way = results.floor_us(WIRE_ONE_WAY, WIRE_ONE_WAY.sizes[0], state)
        trip = f", and a TCP round trip on loopback takes {2 * one_way:.1f} microseconds" if one_way else ""
        print(f"With {state} cores, a cache line crosses in {results.hand_off_ns(state):.0f} ns{trip}.")
    print(
        '"Over floor" is Tutti\'s time over a hand-off plus a memcpy for each rank of a core, or over a TCP exchange.'
    )


def verdict(results: Results, row: Row, points: list[Point]) -> str:
    if row.target is None or row.least is None:
        return ""
    if results.borrows_peers:
        return "peers from another run"
    faults = ["a size is under"] if min(point.ratio for point in points) < row.least else []
    if not is_whole(row, points):
        return "; ".join([f"incomplete: {len(points)} of {len(row.sizes)} sizes", *faults])
    faults += ["the mean is under"] if mean_ratio(points) < row.target else []
    return f"missed: {' and '.join(faults)}" if faults else "met"


def print_report(results: Results) -> None:
    summary = [["work", "mean", "target", "lowest", "at least", "over floor", ""]]
    losses = [["work", "size", "Tutti", "peer", "ratio", ""]]
    for row in ROWS:
        tables = {state: points for state in STATES if (points := results.points(row, state))}
        if not tables and TUTTI in results.configurations_of.get(row.name, []):
            goals = ["-", number(row.target), "-", number(row.least), "-"]
            summary.append([row.title, *goals, "no size has every configuration in one state"])
        for state, points in tables.items():
            print_row(results, row, state, points)
            if points[0].best_peer is None:
                continue
            distances = [distance for point in points if (distance := over_floor(results, row, state, point))]
            distance = statistics.geometric_mean(distances) if distances and row != LAUNCH else None
            figures = [mean_ratio(points), row.target, min(point.ratio for point in points), row.least, distance]
            summary.append([title_of(row, state), *map(number, figures), verdict(results, row, points)])
            for point in points:
                if point.best_peer and point.ratio < 1:
                    figures = [point.times[TUTTI], point.times[point.best_peer], point.ratio]
                    losses.append([title_of(row, state), size_text(point.size), *map(number, figures), point.best_peer])
    print_floors(results)
    if len(losses) > 1:
        print_table("Where a peer wins (microseconds)", losses)
    if len(summary) > 1:
        print_table(
            f"The best peer's time over Tutti's, on 2 cores of {results.processor} unless a row says otherwise", summary
        )
