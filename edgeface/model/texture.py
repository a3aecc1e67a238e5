"""The texture model, which replaces the neural networks in the non-neural recipes."""

from typing import Annotated

import msgspec

from edgeface.model.pipeline import Stage
from edgeface.model.stages import FeatureSelection

Stages = Annotated[tuple[Stage, ...], msgspec.Meta(max_length=8)]


class TextureModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    """Linear projections of greyscale features, trained on a population, not on enrolled people."""

    # Each regressor predicts the offsets (x, y, x, y) of the eyes from their reference positions,
    # in crop pixels.
    eye_regressors: Annotated[tuple[Stages, ...], msgspec.Meta(max_length=4)] = msgspec.field(
        name="eye_steps"
    )
    embedder: Stages

    @property
    def selected_indices(self) -> list[int]:
        """The indices of the coefficients that the embedder selects; empty if it uses all."""
        selections = (stage for stage in self.embedder if isinstance(stage, FeatureSelection))
        return [index for selection in selections for index in selection.indices.tolist()]
