"""Progress bars on stderr, shown only on a terminal and after a delay of 0.5 seconds."""

from collections.abc import Iterable


def show_progress[Item](
    items: Iterable[Item], label: str, total: int | None = None
) -> Iterable[Item]:
    """Wrap `items` in a progress bar. Pass `total` if `items` has no length."""
    import multiprocessing

    from tqdm import tqdm

    # A worker process's bar would overwrite its parent's. None makes tqdm check for a terminal.
    is_disabled = multiprocessing.current_process().name != "MainProcess" or None
    return tqdm(items, desc=label, total=total, disable=is_disabled, delay=0.5, leave=False)
