"""Numbered pages of a list, for the `render_pagination` macro."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from flask import request

PAGE_SIZE = 50


@dataclass(frozen=True)
class ListPage[Item]:
    """One page of a list. `number` and `first_index` are 1-based."""

    items: Sequence[Item]
    number: int
    page_count: int
    first_index: int
    total_count: int
    parameter_name: str

    def build_url(self, number: int) -> str:
        """Return the relative URL of page `number`, with the request's other query parameters."""
        parameters = request.args.to_dict(flat=False) | {self.parameter_name: [str(number)]}
        return f"?{urlencode(parameters, doseq=True)}"


def paginate_items[Item](
    items: Sequence[Item], page_size: int = PAGE_SIZE, parameter_name: str = "page"
) -> ListPage[Item]:
    """Return the page of `items` whose number is in the query parameter `parameter_name`.

    The number is clamped to the valid range.
    """
    page_count = max(1, math.ceil(len(items) / page_size))
    number = min(max(1, request.args.get(parameter_name, 1, type=int)), page_count)
    offset = (number - 1) * page_size
    page_items = items[offset : offset + page_size]
    return ListPage(page_items, number, page_count, offset + 1, len(items), parameter_name)
