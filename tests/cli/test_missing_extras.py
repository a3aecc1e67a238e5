import subprocess
import sys

_SCRIPT = """
import sys
sys.modules["flask"] = None  # makes the import raise ModuleNotFoundError
from edgeface.cli.main import main
sys.exit(main(["serve"]))
"""


def test_serve_names_both_of_its_extras():
    result = subprocess.run([sys.executable, "-c", _SCRIPT], capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install '.[train,web]'" in result.stderr
