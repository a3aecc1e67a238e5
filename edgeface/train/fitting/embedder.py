"""The shipped texture embedder for recipes without networks, fitted by tools/derive_texture.py."""

import msgspec

from edgeface.model.texture import TextureModel
from edgeface.train.statistics import load_statistics

STATISTICS_NAME = "lean_embedder"
type ParetoPoint = tuple[int, float]  # (size in bytes, true accept rate)


class PretrainedTextureEmbedder(msgspec.Struct, frozen=True, eq=False):
    """The shipped texture model, and the size-accuracy Pareto front that it was selected from."""

    texture: TextureModel
    pareto_front: list[ParetoPoint] = msgspec.field(name="front")
    selected_point: ParetoPoint = msgspec.field(name="chosen")


def load_texture_model() -> TextureModel:
    """Load the shipped texture model."""
    return load_statistics(STATISTICS_NAME, PretrainedTextureEmbedder).texture


def load_pareto_front() -> tuple[list[ParetoPoint], ParetoPoint]:
    """Return the Pareto front in ascending order of size, and the shipped embedder's point."""
    embedder = load_statistics(STATISTICS_NAME, PretrainedTextureEmbedder)
    return embedder.pareto_front, embedder.selected_point
