"""Human-readable summaries of a bundle."""

from edgeface.bundle.archive import Bundle
from edgeface.bundle.codec import compute_encoded_size
from edgeface.bundle.embedder_selection import FREQUENCY_COUNT
from edgeface.bundle.signing import compute_fingerprint
from edgeface.bundle.slot_index import format_release


def describe_bundle(bundle: Bundle) -> dict[str, str]:
    """Return the formatted properties of `bundle`, keyed by display label."""
    manifest, access_list = bundle.manifest, bundle.manifest.access
    component_sizes = {
        name.removesuffix(".onnx"): len(graph) for name, graph in bundle.networks.items()
    }
    component_sizes |= {
        name: compute_encoded_size(component)
        for name in ("texture", "gallery", "ranker")
        if (component := getattr(manifest, name))
    }
    return {
        "recipe": f"{manifest.recipe}, seed {manifest.seed}",
        "target": manifest.target or "the machine that trained it",
        "people": str(len(manifest.people)),
        "false accepts": f"at most {manifest.false_accept:g} of impostors",
        "threshold": f"{manifest.gallery.admission_threshold:.3f}",
        "head": format_head(bundle),
        "ranker": format_ranker(bundle) or "none",
        "coefficients": _format_coefficients(bundle),
        "liveness": "checked" if bundle.checks_liveness else "not checked",
        "release": f"{manifest.release} ({format_release(manifest.release)})",
        "site": f"{access_list.site}, revision {access_list.number}"
        if access_list.site
        else f"none (format {bundle.format})",
        "signed by": compute_fingerprint(bundle.signer),
        "size": format_size(bundle.size_bytes),
        "unpacked": ", ".join(
            f"{name} {format_size(size_bytes)}" for name, size_bytes in component_sizes.items()
        ),
    }


def _format_coefficients(bundle: Bundle) -> str:
    if not (indices := bundle.selected_indices):
        return "all"
    if bundle.manifest.texture:
        return f"{len(indices):,} selected"
    return f"{len(indices)} of {FREQUENCY_COUNT} DCT frequencies: {' '.join(map(str, indices))}"


def describe_head(bundle: Bundle) -> dict[str, str | int]:
    """Return the `type`, `vector_count` and `size_bytes` of the decision head in `bundle`."""
    gallery = bundle.manifest.gallery
    if machines := gallery.machines:
        return {
            "type": machines.type,
            "vector_count": len(machines.head.vectors.codes),
            "size_bytes": compute_encoded_size(machines),
        }
    templates = gallery.get_all_templates()[0]
    return {"type": "templates", "vector_count": len(templates), "size_bytes": templates.nbytes}


def format_head(bundle: Bundle) -> str:
    """Return a one-line description of the head in `bundle`."""
    head = describe_head(bundle)
    return (
        f"{head['type']}, {head['vector_count']:,} vectors, {format_size(int(head['size_bytes']))}"
    )


def format_ranker(bundle: Bundle) -> str | None:
    """Return the ranker of `bundle` as "stage > head", or None if it has no ranker."""
    ranker = bundle.manifest.ranker
    if ranker is None:
        return None
    return " > ".join(
        str(component.__struct_config__.tag) for component in (*ranker.stages, ranker.head)
    )


def format_size(size_bytes: int) -> str:
    """Format `size_bytes` in decimal KB or MB."""
    return f"{size_bytes / 1e6:.1f} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:.1f} KB"
