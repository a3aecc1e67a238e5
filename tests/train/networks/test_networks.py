"""Compares the optimised networks with the published files run by OpenCV and onnxruntime."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.embedder_selection import FREQUENCY_COUNT, decode_selection
from edgeface.bundle.manifest import DETECTOR_FILE, EMBEDDER_FILE, FLOAT_PATCH_FILE
from edgeface.model.stages import L2Normalization
from edgeface.recognition.face_pipeline import FacePipeline
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.networks import sources
from edgeface.train.networks.embedder import MAX_WEIGHT_PAIR_SUM, EmbedderBuilder
from edgeface.train.networks.graph import dequantize_model
from edgeface.train.networks.liveness import rewrite_liveness
from edgeface.train.networks.optimized_networks import (
    MAX_COSINE_LOSSES,
    MIN_COSINE_AGREEMENT,
    build_reference_embedder,
    prepare_networks,
)
from edgeface.train.networks.quantization_plan import QuantizationPlan, load_network_profile
from edgeface.train.networks.quantization_search import search_quantization_plan
from edgeface.train.networks.sface import parse_sface
from edgeface.vision.alignment import align_colour_face
from edgeface.vision.image import read_photo
from edgeface.vision.network import OnnxNetwork, apply_graph_patch
from edgeface.vision.synthetic_frames import compose_portrait_frame
from edgeface.vision.yunet import YuNetDetector
from tests.support import require_shared_path


@pytest.fixture(scope="module")
def frames(orl):
    return [
        compose_portrait_frame(read_photo(orl / name / "1.pgm").pixels) for name in SUBJECTS[:8]
    ]


def load_published_network(content):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    model = onnx.load_from_string(content)
    del model.graph.input[1:]  # SFace lists its weights as inputs
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    name = session.get_inputs()[0].name
    return lambda crop: session.run(None, {name: crop.transpose(2, 0, 1)[None].astype("f")})[0]


def test_detector_and_alignment_match_opencv(scene, frames, tmp_path):
    detector = YuNetDetector(read_bundle(scene.bundle).networks[DETECTOR_FILE])
    (tmp_path / "yunet.onnx").write_bytes(dequantize_model(sources.fetch_network(sources.YUNET)))
    opencv_detector = cv2.FaceDetectorYN.create(str(tmp_path / "yunet.onnx"), "", (640, 480), 0.5)
    # Only alignCrop is used.
    aligner = cv2.FaceRecognizerSF.create(str(tmp_path / "yunet.onnx"), "")
    for frame in frames:
        (face,), (expected_row,) = (
            detector.detect_faces_single_pass(frame),
            opencv_detector.detect(frame)[1],
        )
        assert [*face.box, *face.landmarks.ravel(), face.confidence] == pytest.approx(
            expected_row, abs=0.02
        )
        small_frame = cv2.resize(frame, None, fx=0.5, fy=0.5)[:224]
        (face,) = detector.detect_faces_single_pass(small_frame)
        expected_crop = aligner.alignCrop(
            small_frame, np.array([[*face.box, *face.landmarks.ravel(), 1]], "f")
        )
        assert cv2.absdiff(align_colour_face(small_frame, face), expected_crop).mean() < 0.5


@pytest.mark.parametrize(
    ("precision", "is_patched"), [("int8", False), ("int8", True), ("float", False)]
)
@pytest.mark.slow
def test_optimized_embedder_matches_published_network(models, frames, precision, is_patched):
    networks = prepare_networks(precision, SearchSettings(), MAX_COSINE_LOSSES[0]).networks
    if is_patched:
        assert len(networks[FLOAT_PATCH_FILE]) < len(networks[EMBEDDER_FILE]) / 10
        networks[EMBEDDER_FILE] = apply_graph_patch(
            networks[EMBEDDER_FILE], networks[FLOAT_PATCH_FILE]
        )
        assert b"QLinearConv" not in networks[EMBEDDER_FILE]
    optimized_pipeline = FacePipeline(networks, None)
    reference_pipeline = FacePipeline({**networks, EMBEDDER_FILE: build_reference_embedder()}, None)
    run_published = load_published_network(sources.fetch_network(sources.SFACE))
    crops = [
        optimized_pipeline.crop_face(optimized_pipeline.extract_samples(frame)[0])
        for frame in frames
    ]
    expected_embeddings = [L2Normalization()(run_published(crop[:, :, ::-1]))[0] for crop in crops]
    assert (
        min(
            map(
                np.dot,
                map(reference_pipeline.compute_embedding, crops),
                expected_embeddings,
                strict=False,
            )
        )
        > 0.9999
    )
    assert (
        np.mean(
            list(
                map(
                    np.dot,
                    map(optimized_pipeline.compute_embedding, crops),
                    expected_embeddings,
                    strict=False,
                )
            )
        )
        > 0.98
        > MIN_COSINE_AGREEMENT
    )


def test_no_int8_layer_can_saturate_without_vnni(scene):
    graph = onnx.load_from_string(read_bundle(scene.bundle).networks[EMBEDDER_FILE]).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kernels = [weights[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"]
    non_depthwise_kernels = [kernel for kernel in kernels if kernel.shape[1] > 1]
    assert non_depthwise_kernels
    for kernel in non_depthwise_kernels:
        rows = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1).astype(int)
        assert np.abs(rows[:, 1:] + rows[:, :-1]).max() <= MAX_WEIGHT_PAIR_SUM


@pytest.fixture(scope="module")
def sface(models):
    return parse_sface((models / sources.SFACE.file).read_bytes())


def test_quantization_plan_is_deterministic_and_depends_on_max_cosine_loss(sface):
    def search_plan(max_cosine_loss):
        settings = SearchSettings(max_evaluations=2400, seed=1)
        return search_quantization_plan(sface, settings, max_cosine_loss).plan

    default_plan, careful_plan = map(search_plan, (MAX_COSINE_LOSSES[0], MAX_COSINE_LOSSES[-1]))
    assert default_plan == search_plan(MAX_COSINE_LOSSES[0])
    assert sum(careful_plan.int8) < sum(default_plan.int8)
    assert sum(careful_plan.pruned_counts) < sum(default_plan.pruned_counts)
    assert len(default_plan.frequencies) < FREQUENCY_COUNT


def test_search_settings_steer_the_plan_search(sface):
    baseline, random, default = (
        search_quantization_plan(sface, SearchSettings(strategy, 2400), MAX_COSINE_LOSSES[0])
        for strategy in ("none", "random", "native")
    )
    assert baseline.histories == {}
    assert not any(baseline.plan.pruned_counts)
    assert list(default.histories) == ["GA: network", "BPSO: DCT frequencies"]
    assert len(default.histories["GA: network"]) == 40
    assert (
        default.histories["BPSO: DCT frequencies"][-1]
        < random.histories["Random search: DCT frequencies"][-1]
    )


def test_refitted_layers_compensate_for_removed_channels(sface, frames):
    crops = [cv2.resize(frame[100:380, 180:460], (112, 112)) for frame in frames[:3]]

    def build_embedder(pruned_counts):
        plan = QuantizationPlan((False,) * len(sface.layers), None, pruned_counts=pruned_counts)
        graph = EmbedderBuilder(sface, plan, load_network_profile()).build_model()
        network = OnnxNetwork(graph)
        embeddings = L2Normalization()(np.vstack([network(crop[None])[0] for crop in crops]))
        return decode_selection(graph), embeddings

    (selection, embeddings), (_, expected) = map(build_embedder, [(0, 16, 32), ()])
    assert selection.channel_counts[:8] == (32, 32, 48, 48, 96, 96, 128, 128)
    assert np.vecdot(embeddings, expected).min() > 0.97


@pytest.mark.parametrize(
    "graph", [b"", b"\x32", b"\x08\x08\x3a", b"\x32\x82\x00\xff{", b"\x32\x82\x00{}"]
)
def test_embedder_without_valid_selection_has_none(graph):
    assert decode_selection(graph) is None


@pytest.mark.parametrize("source", [sources.LIVENESS_NEAR, sources.LIVENESS_WIDE])
def test_optimized_liveness_network_matches_published_network(frames, source):
    content = require_shared_path(f"models/{source.file}").read_bytes()
    run_optimized, run_published = (
        OnnxNetwork(rewrite_liveness(content)),
        load_published_network(content),
    )
    for frame in frames:
        crop = cv2.resize(frame, (80, 80))
        exponentials = np.exp(run_published(crop))
        assert run_optimized(crop[None])[0] == pytest.approx(
            exponentials / exponentials.sum(), abs=0.02
        )
