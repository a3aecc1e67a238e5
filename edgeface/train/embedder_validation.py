"""Creates a recipe's face extractor, and validates the quantised embedder on the site's faces."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from edgeface.bundle.manifest import EMBEDDER_FILE
from edgeface.common.arrays import Array
from edgeface.common.errors import OperationFailedError, UsageError
from edgeface.recognition.face_pipeline import FacePipeline
from edgeface.train.dataset.cache import (
    get_person_cache_directory,
    load_cache_entry,
    save_cache_entry,
)
from edgeface.train.dataset.faces import FaceExtractor, read_images
from edgeface.train.dataset.subjects import compute_file_fingerprint
from edgeface.train.fitting.embedder import load_texture_model
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.networks.optimized_networks import (
    MAX_COSINE_LOSSES,
    MIN_COSINE_AGREEMENT,
    Precision,
    PreparedNetworks,
    build_reference_embedder,
    prepare_networks,
)
from edgeface.train.recipes import RECIPES
from edgeface.train.size_budget import check_bundle_size
from edgeface.vision.image import ImageError, walk_files

ALL_RECIPES = ("deep", *RECIPES)
_VALIDATION_PERSON_COUNT = 16


@dataclass(frozen=True)
class EmbedderValidation:
    """An optimised embedder and its agreement with the published network."""

    extractor: FaceExtractor
    prepared_networks: PreparedNetworks
    agreement: float | None  # mean cosine to the published network; None if no face was usable


def validate_recipe(recipe: str) -> None:
    """Raise UsageError if `recipe` is not in ALL_RECIPES."""
    if recipe not in ALL_RECIPES:
        raise UsageError(
            f"unknown recipe {str(recipe)[:40]!r}; choose from {', '.join(ALL_RECIPES)}",
            recipe=recipe,
        )


def create_face_extractor(recipe: str, cropped: bool = False) -> FaceExtractor:
    """Create the extractor for `recipe`, with the default networks and no validation."""
    validate_recipe(recipe)
    if recipe != "deep":
        return FaceExtractor({}, load_texture_model(), cropped)
    prepared_networks = prepare_networks("int8", SearchSettings(), MAX_COSINE_LOSSES[0])
    return FaceExtractor(prepared_networks.networks, None, cropped)


def select_validated_embedder(
    directories_by_id: Mapping[str, Path],
    settings: SearchSettings,
    cropped: bool,
    max_bundle_bytes: int | None = None,
    reserved_bytes: int = 0,
) -> EmbedderValidation:
    """Return the fastest embedder that reaches MIN_COSINE_AGREEMENT with the published network.

    Agreement is measured on one face each of up to `_VALIDATION_PERSON_COUNT` people. Raises
    OperationFailedError if the float embedder also fails, and LimitExceededError if the networks
    plus `reserved_bytes` (all other bundle content) exceed `max_bundle_bytes`.
    """
    # An atypical face can exceed the range of any int8 layer, so the last attempt uses float only.
    precisions: tuple[Precision, ...] = ("int8", "int8", "float")
    for precision, max_cosine_loss in zip(precisions, MAX_COSINE_LOSSES, strict=True):
        max_network_bytes = (max_bundle_bytes or math.inf) - reserved_bytes
        prepared_networks = prepare_networks(
            precision, settings, max_cosine_loss, max_network_bytes
        )
        if max_bundle_bytes:
            check_bundle_size(prepared_networks.size_bytes + reserved_bytes, max_bundle_bytes)
        extractor = FaceExtractor(prepared_networks.networks, None, cropped)
        cosines = _measure_agreements(directories_by_id, extractor, prepared_networks)
        agreement = float(np.mean(cosines)) if cosines else None
        if agreement is None or agreement >= MIN_COSINE_AGREEMENT:
            return EmbedderValidation(extractor, prepared_networks, agreement)
    raise OperationFailedError(
        f"cosine agreement between the optimised and the original network is {agreement:.4f} on "
        f"these photos and this processor, expected at least {MIN_COSINE_AGREEMENT}; "
        "train with --recipe lean",
        agreement=agreement,
        minimum=MIN_COSINE_AGREEMENT,
    )


def _measure_agreements(
    directories_by_id: Mapping[str, Path],
    extractor: FaceExtractor,
    prepared_networks: PreparedNetworks,
) -> list[float]:
    @cache
    def get_reference_pipeline() -> FacePipeline:
        return FacePipeline(
            {**prepared_networks.networks, EMBEDDER_FILE: build_reference_embedder()}, None
        )

    def measure_agreement(path: Path) -> list[float]:
        crop = _find_first_usable_crop(path, extractor)
        return (
            []
            if crop is None
            else [
                float(
                    extractor.face_pipeline.compute_embedding(crop)
                    @ get_reference_pipeline().compute_embedding(crop)
                )
            ]
        )

    cosines = []
    # Sort by ID, so that the validation sample is mostly stable across enrolments.
    for person_id in sorted(directories_by_id)[:_VALIDATION_PERSON_COUNT]:
        cache_path = get_person_cache_directory(person_id) / f"{extractor.fingerprint}.agreement"
        cosines_by_fingerprint = load_cache_entry(cache_path, dict[str, list[float]]) or {}
        for path in filter(Path.is_file, walk_files(directories_by_id[person_id])):
            if (fingerprint := compute_file_fingerprint(path)) not in cosines_by_fingerprint:
                cosines_by_fingerprint[fingerprint] = measure_agreement(path)
                save_cache_entry(cache_path, cosines_by_fingerprint)
            if cosines_by_fingerprint[fingerprint]:
                cosines += cosines_by_fingerprint[fingerprint]
                break
    return cosines


def _find_first_usable_crop(path: Path, extractor: FaceExtractor) -> Array | None:
    try:
        for pixels in read_images(path):
            for sample in extractor.face_pipeline.extract_samples(pixels, extractor.cropped):
                if sample.quality.defect is None:
                    return extractor.face_pipeline.crop_face(sample)
    except ImageError:
        pass  # face selection reports the file as skipped
    return None
