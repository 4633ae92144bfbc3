"""Renders a page as one HTML file that needs no network."""

from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2

FRAME = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src 'self' data: file:">
<link rel="icon" href="data:,">
<title>{% block title %}{% endblock %}</title>
<style>{{ style|safe }}</style>
</head>
<body>
{% block body %}{% endblock %}
<script type="application/json" id="data">{{ data|tojson }}</script>
<script>const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
// Children that are strings become text, so no name can turn into markup.
function make(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "g", "path", "rect", "line", "text", "circle", "polygon", "image"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
function download(name, text) {
  make("a", { href: URL.createObjectURL(new Blob([text])), download: name }).click();
}
{{ script|safe }}</script>
</body>
</html>
"""


def render_page(
    package: str | None,
    name: str,
    data: object,
    filters: Mapping[str, Callable[..., str]] | None = None,
    scripts: Sequence[str] = (),
    **values: Any,
) -> str:
    """Fill in a package's NAME.html, with its NAME.css and NAME.js or other `scripts`, which get `data`."""

    def asset(file: str) -> str:
        return files(package).joinpath(file).read_text("utf-8")

    loader = jinja2.DictLoader({"frame": FRAME})
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= filters or {}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join(map(asset, scripts or [f"{name}.js"]))
    return environment.from_string(asset(f"{name}.html")).render(
        values, data=data, script=script, style=asset(f"{name}.css")
    )
