"""A bundle's model as named arrays, from which both export formats are written."""

import numpy as np

from edgeface.bundle.manifest import Manifest
from edgeface.common.arrays import Array
from edgeface.common.errors import InvalidFileError
from edgeface.model.gallery import GalleryMatcher
from edgeface.model.heads import GeneticMatcherHead, KernelMachineHead
from edgeface.model.machines import CalibratedMachines
from edgeface.model.stages import AffineProjection, FeatureSelection
from edgeface.model.textons import TextonHistogram
from edgeface.model.texture import TextureModel
from edgeface.vision.alignment import COLOUR_CROP_PIXELS, GREY_CROP_SIZE_PIXELS

METADATA_KEYS = ("names", "thresholds", "margin", "requires_second_factor", "input_shape")
UNREACHABLE_THRESHOLD = 1e9  # finite, because JSON metadata has no infinity


def collect_model_arrays(manifest: Manifest) -> dict[str, Array]:
    """Return `manifest`'s metadata, head and any texture embedder (keys: docs/training.md).

    A person who is not active in `manifest.access` gets `UNREACHABLE_THRESHOLD`. Their row is kept,
    so that their face still outscores a similar member's.
    """
    active_ids = {member.id for member in manifest.access.members if member.status == "active"}
    is_active = [person.id in active_ids for person in manifest.people]
    gallery, person_count = manifest.gallery, len(manifest.people)
    matcher, owners = GalleryMatcher(gallery), gallery.get_all_templates()[1]
    requires_second_factor = np.zeros(person_count, bool)
    requires_second_factor[owners[matcher.requires_second_factor]] = True
    arrays = {
        "names": np.array([person.name for person in manifest.people]),
        "thresholds": np.where(
            is_active, matcher.admission_thresholds[:person_count], UNREACHABLE_THRESHOLD
        ),
        "margin": np.array(gallery.margin),
        "requires_second_factor": requires_second_factor,
        "input_shape": np.array(
            (1, *GREY_CROP_SIZE_PIXELS[::-1])
            if manifest.texture
            else (1, COLOUR_CROP_PIXELS, COLOUR_CROP_PIXELS, 3)
        ),
    }
    if gallery.machines:
        arrays |= _collect_machine_arrays(gallery.machines)
    else:
        arrays |= {
            "templates": matcher.templates,
            "owners": owners,
            "template_offsets": matcher.thresholds[owners] - matcher.thresholds,
        }
    return arrays | (_collect_embedder_arrays(manifest.texture) if manifest.texture else {})


def _collect_machine_arrays(machines: CalibratedMachines) -> dict[str, Array]:
    head = machines.head
    vectors = head.vectors.dequantize_vectors()
    if isinstance(head, KernelMachineHead):
        return {
            "vectors": vectors,
            "width": np.array(head.width, np.float32),
            "terms": head.terms.astype(np.int64),
            "weights": head.weights.astype(np.float32) * head.gain[:, None],
            "bias": head.bias,
        }
    assert machines.calibration is not None
    shape = (head.person_count, -1, vectors.shape[1])
    gain, bias = machines.calibration
    arrays = {"populations": vectors.reshape(shape), "gain": gain, "bias": bias}
    if isinstance(head, GeneticMatcherHead):
        if not (head.swap_whole_genes and head.selection):
            raise InvalidFileError(
                "a GA matcher can be exported only with swap_whole_genes and selection, "
                f"got {head.swap_whole_genes} and {head.selection}"
            )
        arrays["quantization"] = np.array([head.vectors.low, head.vectors.step], np.float32)
        arrays |= head.draw_schedule()._asdict()
    return arrays


def _collect_embedder_arrays(texture: TextureModel) -> dict[str, Array]:
    match texture.embedder:
        case (
            TextonHistogram() as textons,
            FeatureSelection() as selection,
            AffineProjection() as affine,
        ):
            return {
                "filters": textons.filters.astype(np.float32),
                "grid_shape": np.array([textons.rows, textons.columns]),
                "selected_indices": selection.indices.astype(np.int64),
                "projection": affine.scale[:, None].astype(np.float32) * affine.matrix,
                "projection_offset": affine.offset,
            }
    stage_names = ", ".join(type(stage).__name__ for stage in texture.embedder[:8])
    raise InvalidFileError(
        f"the embedder of release 0.1.0 cannot be exported; train again "
        f"(texture.embedder has stages {stage_names})"
    )
