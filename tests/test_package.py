import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(sysconfig.get_path("scripts"))


def run(*command, cwd=ROOT, **environment):
    finished = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def test_folders_import_only_from_the_layers_below():
    assert "0 broken" in run(SCRIPTS / "lint-imports", "--no-cache")


def test_importing_loads_neither_the_zoo_nor_plotting_and_the_zoo_may_come_second():
    script = """
import sys, sb3_ext
print(sorted({"rl_zoo3", "matplotlib", "seaborn", "optuna"} & sys.modules.keys()))
from rl_zoo3 import ALGOS
print(ALGOS["rainbow"] is sb3_ext.Rainbow)
"""
    assert run(sys.executable, "-c", script).split()[:2] == ["[]", "True"]


def test_the_hook_loads_nothing_at_start_up():
    script = "import sys; print('_sb3_ext_zoo_hook' in sys.modules, {'sb3_ext', 'torch'} & sys.modules.keys())"
    assert run(sys.executable, "-c", script).strip() == "True set()"


def test_the_hook_can_be_turned_off():
    script = "import rl_zoo3; print('rainbow' in rl_zoo3.ALGOS)"
    assert run(sys.executable, "-c", script, SB3_EXT_NO_ZOO_HOOK="1").startswith("False")


def test_a_broken_install_leaves_the_zoo_working():
    output = run(
        sys.executable,
        "-c",
        "import sys; sys.modules['llvmlite'] = None; import rl_zoo3; print(rl_zoo3.ALGOS['ppo'].__name__)",
    )
    assert output.startswith("PPO") and "sb3_ext could not add its algorithms" in output


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_stock_command_trains_from_an_install_outside_the_checkout(source, tmp_path):
    copy = tmp_path / "source"
    for name in ("sb3_ext", "hyperparams", "zoo_hook"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test"],
        ):
            run("git", *arguments, cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    # The new venv borrows the dependencies by path, which does not run this one's .pth files.
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
        cwd=tmp_path,
    )
    shutil.rmtree(copy)

    assert (site_packages / "sb3_ext" / "py.typed").exists()
    names = "--algo", "dueling_dqn", "--env", "CartPole-v1"
    assert str(site_packages) in run(python, SCRIPTS / "rl_zoo3", "train", *names, "-n", "1500", cwd=tmp_path)
    briefly = "-n", "10", "--env-kwargs", "max_episode_steps:5"  # It renders in real time.
    assert "Mean reward" in run(python, SCRIPTS / "rl_zoo3", "enjoy", *names, "-f", "logs", *briefly, cwd=tmp_path)


TRAINING = "import sb3_ext; print(sb3_ext.Rainbow('MlpPolicy', 'CartPole-v1', learning_starts=9).learn(30)._n_updates)"


def test_training_needs_none_of_torchs_private_names():
    script = f"import torch, torch._dynamo; del torch._foreach_lerp_; {TRAINING}"
    assert int(run(sys.executable, "-c", script).split()[0]) > 0


@pytest.mark.slow
def test_training_needs_nowhere_to_cache_its_kernels():
    script = f"import numba.core.caching as caching; caching.CacheImpl._locator_classes = []; {TRAINING}"
    assert int(run(sys.executable, "-c", script).split()[0]) > 0
