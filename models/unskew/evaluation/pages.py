"""Rendering self-contained HTML and Markdown pages. Everything a user wrote is escaped."""

import re
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from unskew.evaluation.metrics import percent


def render_page(package: str, template: str, **values: Any) -> str:
    """Render a template of `package`, which may extend the core's `page.html`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("unskew.evaluation")])
    environment = Environment(
        loader=loader,
        autoescape=not template.endswith(".md"),
        finalize=_as_markdown if template.endswith(".md") else None,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = percent
    return environment.get_template(template).render(values)


def _as_markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|#&~$!]", r"\\\g<0>", " ".join(str(value).split()))
