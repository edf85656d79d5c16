"""The manual's examples run, on small budgets, and its links lead somewhere."""

import dataclasses
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import minari
import pytest
from stable_baselines3 import DQN

import sb3_ext.compare
from sb3_ext import ModularDQN, cli
from sb3_ext.base.algorithm import Algorithm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
EXAMPLES = [
    pytest.param(code, id=f"{page.stem} {number}", marks=[pytest.mark.slow] if page.stem == "compare" else [])
    for page in PAGES
    if page != TUTORIAL
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]
# The README's commands, whose models some examples load.
TRAINED_ON = {
    "dueling_dqn": "--env CartPole-v1",
    "rainbow": "--env ALE/Pong-v5 -conf hyperparams/atari_cpu.yml --eval-freq -1 -n 1 -params n_envs:1 buffer_size:99",
}


def record_minari_dataset(name):
    env = minari.DataCollector(gymnasium.make("CartPole-v1"))
    for seed in range(3):
        env.reset(seed=seed)
        while not env.step(env.action_space.sample())[2]:
            pass
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and a description.
        env.create_dataset(name)


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path, monkeypatch):
    def shorten(kind, limit):
        learn = kind.learn

        def short_learn(self, steps, *args, **kwargs):
            return learn(self, min(steps, limit + getattr(self, "learning_starts", 0)), *args, **kwargs)

        monkeypatch.setattr(kind, "learn", short_learn)

    compare = sb3_ext.compare.compare
    shorten(Algorithm, 20), shorten(DQN, 5000)
    monkeypatch.setattr(
        sb3_ext.compare,
        "compare",
        lambda study, out: compare(dataclasses.replace(study, seeds=1, timesteps=50, eval_points=1), out),
    )
    learn_offline = ModularDQN.learn_offline
    monkeypatch.setattr(ModularDQN, "learn_offline", lambda model, updates: learn_offline(model, 5))
    monkeypatch.chdir(tmp_path)
    if "minari.load_dataset" in code:
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
        record_minari_dataset("cartpole/random-v0")
    for algo in re.findall(r'"logs/(\w+)/', code):
        monkeypatch.setattr(sys, "argv", ["sb3-ext", "train", "--algo", algo, *TRAINED_ON[algo].split()])
        cli.main()
    exec(code, {"__name__": "example"})


@pytest.mark.slow
def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    printed = []
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if code.startswith("# shop.py"):
            (tmp_path / "shop.py").write_text(code)
            continue
        command = ["-c", code] if language == "python" else ["-m", "sb3_ext", *shlex.split(code)[1:]]
        command += ["--seeds", "1"] if "--algos" in command else []
        printed.append(subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True))
    assert "Ahead of it, but the seeds cannot tell: " in printed[1] and int(printed[-1]) >= 3


# What keeps each command short, by its second word.
SHORTER = {
    "train": "-n 64 --eval-freq 60 --eval-episodes 1 --n-trials 1 --no-optim-plots",
    "enjoy": "-n 5 --no-render",
    "compare": "--seeds 1 -n 40 --eval-points 1 --eval-episodes 1",
}
# These need a cluster, or a file that the page only describes. Other tests cover what they do.
NEEDS_MORE = re.compile(r"--scheduler|trial:|--exp-id")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["zoo", "saving", "speed", "compare"])
def test_commands(name, tmp_path):
    (tmp_path / "shop.py").write_text(re.search(r"# shop.py.*?(?=```)", TUTORIAL.read_text(), re.DOTALL)[0])
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / f"{name}.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    commands = [line for line in lines if line.startswith(("sb3-ext", "rl_zoo3")) and not NEEDS_MORE.search(line)]
    assert commands
    for line in commands:
        words = shlex.split(line, comments=True)[1:]
        words += [] if "--report" in words else SHORTER[words[0]].split()
        subprocess.run([sys.executable, "-m", "sb3_ext", *words], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
