import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_parsers_do_not_crash_on_fuzzed_input_under_memory_limit():
    command = [sys.executable, "-m", "tools.fuzz_door", "1000"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert result.stdout.count("1000 inputs") == 7
