"""Loads the Jinja templates in this directory."""

from functools import cache
from pathlib import Path

import jinja2


@cache
def load_template(name: str) -> jinja2.Template:
    """Load the template file `name`, with autoescaping enabled."""
    source = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
