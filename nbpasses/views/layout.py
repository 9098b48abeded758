"""Graphviz in process: pygraphviz's wheel carries it, so no `dot` program is needed."""

import base64
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import graphviz
import pygraphviz
from markupsafe import Markup

from nbpasses.views.markup import tag

FONT = "Arial"  # every system has it, or a font with the same widths
_PIXELS_A_POINT = 4 / 3
_TITLE = "{http://www.w3.org/1999/xlink}title"
_SHAPES = {"path", "polygon", "polyline", "ellipse", "text"}


class Digraph(graphviz.Digraph):
    """A `graphviz.Digraph` that displays, pipes and renders without a system Graphviz."""

    # graphviz starts its subprocesses in these three methods, and nowhere else on those paths.

    def _pipe_lines(self, engine: str, format: str, lines: Iterable[str], **options: Any) -> bytes:
        _load_fonts()
        plugins = filter(None, (format, options.get("renderer"), options.get("formatter")))
        return pygraphviz.AGraph(string="".join(lines)).draw(format=":".join(plugins), prog=engine)

    def _pipe_lines_string(self, *arguments: Any, encoding: str, **options: Any) -> str:
        return self._pipe_lines(*arguments, **options).decode(encoding)

    def _render(self, engine: str, format: str, source: str, **options: Any) -> str:
        target = Path(options.get("outfile") or f"{source}.{format}")
        if options.get("raise_if_result_exists") and target.exists():
            raise graphviz.FileExistsError(f"output file exists: {os.fspath(target)!r}")
        target.write_bytes(self._pipe_lines(engine, format, self, **options))
        return os.fspath(target)


@functools.cache
def _load_fonts() -> None:
    """The bundled Fontconfig grumbles once about newer system files, and a cell would show it."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string=f"digraph {{a [fontname={FONT}]}}").draw(format="svg", prog="dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def embed(graph: Digraph, description: str) -> Markup:
    """The graph as an `<img>`, which an untrusted notebook keeps, with tooltips laid over it."""
    svg = ElementTree.fromstring(graph.pipe(format="svg"))
    width, height = map(float, svg.attrib["viewBox"].split()[2:])
    data = base64.b64encode(_compact(svg)).decode()
    image = Markup(
        '<img src="data:image/svg+xml;base64,{}" alt="{}" width="{}" style="{}">'
    ).format(
        data, description, round(width * _PIXELS_A_POINT), "max-width:100%;display:block;margin:0"
    )
    style = "position:relative;display:inline-block;max-width:100%"
    return tag("div", image, *_tooltips(svg, width, height), style=style)


def _compact(svg: ElementTree.Element) -> bytes:
    """The shapes alone, in a third of the bytes, since notebooks store every picture."""
    font = {"font-family": f"{FONT},Helvetica,sans-serif"}
    small = ElementTree.Element(
        "svg", font, xmlns="http://www.w3.org/2000/svg", viewBox=svg.attrib["viewBox"]
    )
    canvas = ElementTree.SubElement(small, "g", transform=svg[0].attrib["transform"])
    for element in svg.iter():
        kind = element.tag.rpartition("}")[2]
        if kind in _SHAPES:
            attributes = {
                key: value if key.endswith("opacity") else re.sub(r"\.0\d\b|(\.\d)\d", r"\1", value)
                for key, value in element.items()
                if key not in font and value != "start" and not key.startswith("{")
            }
            ElementTree.SubElement(canvas, kind, attributes).text = element.text
    return ElementTree.tostring(small, encoding="utf-8")


def _tooltips(svg: ElementTree.Element, width: float, height: float) -> Iterator[Markup]:
    """An image hears no mouse, so each tooltip is an empty box at its node's place."""
    left, top = _numbers(svg[0].attrib["transform"])[-2:]
    for link in svg.iterfind(".//{*}g[@class='node']//{*}a"):
        outline = _numbers(link[0].get("d") or link[0].attrib["points"])
        xs, ys = outline[::2], outline[1::2]
        yield tag(
            "span",
            title=link.attrib[_TITLE],
            style=f"position:absolute;left:{(min(xs) + left) / width:.0%};"
            f"top:{(min(ys) + top) / height:.0%};width:{(max(xs) - min(xs)) / width:.0%};"
            f"height:{(max(ys) - min(ys)) / height:.0%}",
        )


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]
