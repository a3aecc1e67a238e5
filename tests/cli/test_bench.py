import sys
from pathlib import Path

import pytest

from edgeface.bench.processes import OpenCvBaseline
from edgeface.common.errors import OperationFailedError
from tests.support import run_json_command


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")
@pytest.mark.slow
def test_bench_reports_every_measurement_with_opencv_baseline(scene, capsys):
    arguments = scene.bundle, scene.member_frames, scene.impostor_frames, "--frames", 3
    rows = {
        row["measure"]: row
        for row in run_json_command(capsys, "bench", *arguments, "--peer", sys.executable)
    }
    assert {name for name, row in rows.items() if row["ratio"]} == {
        "identify, whole process",
        "replay, whole process",
        "visit that unlocks (1 of 2)",
        "empty scene",
        "door's peak resident memory",
        "door's anonymous memory",
    }
    assert all(row["edgeface"] > 0 for name, row in rows.items() if "model" not in name)
    assert {"time to unlock, median", "Pi 4 model: unlocks", "embedding in float"} < rows.keys()
    assert rows["bundle of 6 people"]["edgeface"] == scene.bundle.stat().st_size / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")
@pytest.mark.slow
def test_clip_timer_raises_with_stderr_after_baseline_exits(models, tmp_path):
    baseline = OpenCvBaseline(Path(sys.executable), tmp_path)
    with baseline.open_clip_timer() as time_clip:
        for _ in range(2):  # the second call writes to a closed pipe
            with pytest.raises(OperationFailedError, match=r"(?s)exit status 1.*FileNotFoundError"):
                time_clip(tmp_path / "missing")
