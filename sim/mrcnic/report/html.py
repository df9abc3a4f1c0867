"""A page that holds all that it needs. Whatever is not `Html` is escaped."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mrcnic.report.text import escape
from mrcnic.run.results import FORMAT

_GENERATOR = '<meta name="generator" content="mrcnic">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white; max-width: 900px;
  margin: 0 auto; padding: 8px 16px 48px; overflow-wrap: anywhere }
h1 { margin: .5em 0 0; font-size: 1.6em }
h2 { margin: 1.4em 0 .3em; font-size: 1.2em; border-bottom: 1px solid #ddd }
p, ul { margin: .4em 0 }
svg { display: block; width: 100%; height: auto; min-width: 620px }
.wide { overflow-x: auto }
.note { color: #555; font-size: .9em }
.verdict { margin: .8em 0; padding: .4em 1em; border-left: 6px solid #1b7f4b; background: #eaf6ef }
.verdict.failed { border-color: #c0272d; background: #fcecec }
.verdict > :first-child { font-size: 1.2em; font-weight: bold }
table { border-collapse: collapse; margin: .6em 0; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: 2px 10px; text-align: right; border-bottom: 1px solid #e4e4e4; overflow-wrap: normal }
:is(th, td):first-child { text-align: left }
td:first-child { white-space: nowrap }
summary { margin-top: 1em; cursor: pointer }
"""


class Html(str):
    """Markup."""


def tag(name: str, *contents: object, css: str = "") -> Html:
    inner = "".join(part if isinstance(part, Html) else escape(part) for part in contents)
    return Html(f'<{name} class="{css}">{inner}</{name}>' if css else f"<{name}>{inner}</{name}>")


def note(words: str) -> Html:
    return tag("p", words, css="note")


def bullets(items: Iterable[object]) -> Html:
    return tag("ul", *(tag("li", item) for item in items))


def picture(svg: str) -> Html:
    return tag("div", Html(svg), css="wide")


def table(titles: Sequence[object], rows: Iterable[Iterable[object]]) -> Html:
    head = tag("tr", *(tag("th", title) for title in titles))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body), css="wide")


def is_our_page(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _GENERATOR.encode() in file.read(1024)
    except OSError:
        return False


def page(title: str, parts: Iterable[Html]) -> str:
    head = (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _GENERATOR,
        f'<meta name="format" content="{FORMAT}">',
    )
    return "\n".join(
        [*head, tag("title", title), f"<style>{_STYLE}</style>", tag("h1", title), *parts, "</html>\n"]
    )
