"""Render the Jinja templates. Users' text is escaped, and a page can load no resource."""

import base64
import hashlib
from importlib import resources

import jinja2

from tellapart.evaluation.intervals import UNDEFINED, format_percent
from tellapart.utils.text import format_count, format_list

_SCRIPTS = ("sort.js", "enlarge.js")


def render_template(template_name: str, **values: object) -> str:
    """Render a file of templates/, whose only script is allowed by its hash."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tellapart.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = format_percent
    environment.filters["number"] = "{:,}".format
    environment.filters["format_count"] = format_count
    environment.filters["format_list"] = format_list
    environment.globals["UNDEFINED"] = UNDEFINED
    templates = resources.files("tellapart.reporting") / "templates"
    script = "".join((templates / name).read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template_name).render(
        values, script=script, script_digest=digest
    )
