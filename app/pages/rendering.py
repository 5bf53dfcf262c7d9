"""The template environment that every page shares."""

import base64
import functools
import hashlib
import re
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from steelyard.programs.judging.items import shorten

FEWEST_SECTIONS = 3  # for a contents list

# Judged text is escaped, so only a template can write these.
_CONTENTS = "<nav></nav>"
_HEADING = re.compile(r'<h2 id="([\w-]+)"[^>]*>(.*?)</h2>', re.DOTALL)


def render_page(template: str, **values: Any) -> str:
    """A page that extends base.html gets a contents list of its `<h2 id>` headings."""
    page = _environment().get_template(template).render(values)
    if not template.endswith(".html") or len(headings := _HEADING.findall(page)) < FEWEST_SECTIONS:
        return page.replace(_CONTENTS, "")
    links = [(name, Markup(title).striptags()) for name, title in headings]
    return page.replace(_CONTENTS, _environment().get_template("contents.html").render(links=links), 1)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("steelyard.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shorten"] = shorten
    environment.globals |= {"script": _script, "script_hash": _script_hash}
    return environment


def _script(name: str) -> Markup:
    return Markup(resources.files("steelyard.pages").joinpath("templates", name).read_text(encoding="utf-8"))


def _script_hash(name: str) -> str:
    """For a page's content security policy, so that no other script can run in it."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(_script(name).encode()).digest()).decode()}'"
