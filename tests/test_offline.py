"""Nothing phones home, and a plain install needs no torch."""

import os
import shutil
import subprocess
import sys

import pytest

WATCHED = """
import atexit, sys
calls = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and calls.append(event))
heavy = {"torch", "timm", "onnx"}
atexit.register(lambda: print("socket calls:", calls, "training imports:", sorted(heavy & set(sys.modules))))
from berryscout.cli import main
main()
"""


@pytest.fixture
def bare_home(leaf, tmp_path):
    """A user's environment: an empty home, and none of the variables that libraries take for an opt-out."""
    (tmp_path / "home").mkdir()
    (tmp_path / "photos/healthy").mkdir(parents=True)
    leaf.save(tmp_path / "photos/healthy/leaf.jpg")
    home = str(tmp_path / "home")
    return {"cwd": tmp_path, "env": {"HOME": home, "TMPDIR": home, "PATH": os.environ["PATH"]}, "text": True}


@pytest.mark.parametrize("verb", ["diagnose", "evaluate"])
def test_no_socket_no_torch_and_no_file_outside_out(bare_home, tmp_path, verb):
    output = subprocess.check_output([sys.executable, "-c", WATCHED, verb, "photos", "--out", "out"], **bare_home)
    assert output.splitlines()[-1] == "socket calls: [] training imports: []"
    assert not list((tmp_path / "home").iterdir())
    assert {path.name for path in tmp_path.iterdir()} == {"home", "photos", "out"}


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace, to see what native libraries do")
def test_native_code_opens_no_socket_and_creates_no_file(bare_home, command, tmp_path):
    trace = ["strace", "-f", "-o", "trace", "-e", "trace=socket,connect,openat,mkdir"]
    subprocess.run([*trace, *command, "diagnose", "photos"], check=True, **bare_home)
    calls = (tmp_path / "trace").read_text().splitlines()
    assert any("detector.onnx" in call for call in calls)
    assert not [call for call in calls if "socket(" in call or "connect(" in call]
    assert not [call for call in calls if ("O_CREAT" in call or "mkdir(" in call) and "__pycache__" not in call]


def test_training_without_the_extra_says_how_to_install_it(tmp_path):
    (tmp_path / "recipe.toml").touch()
    script = "import sys; sys.modules['torch'] = None; from berryscout.cli import main; main()"
    arguments = [sys.executable, "-c", script, "train", "recipe.toml", "--out", "model"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert 'pip install ".[train]"' in done.stderr
