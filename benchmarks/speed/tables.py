"""Turns the measurements into the tables of docs/speed.md."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.markdown import table, with_tables
from benchmarks.speed.workloads import WORKLOADS

COLD = ("dqn", "sac")
ON_TWO_CORES = ("dqn", "zoo_cartpole", "zoo_acrobot", "ppo", "sac", "td3", "rainbow", "pong")
CALLS = ("dqn", "ppo", "sac")
REPLAY_ROWS = (10**5, 2**20, 10**7)
COMMANDS = (("dqn", 50_000, "modular_dqn", "dqn"), ("ppo", 30_000, "ppo_penalty", "ppo"))
PEERS = {"sb3": "SB3", "sbx": "SBX", "tianshou": "Tianshou"}

Results = dict[str, Any]


def rate(results: Results, name: str, contender: str, cores: Iterable[int] = (1, 2)) -> float | None:
    runs = (results.get(f"throughput/{name}/{contender}/{count}") for count in cores)
    return max((run["rate"] for run in runs if run), default=None)


def number(value: float | None, form: str = ",.0f") -> str:
    return "" if value is None else format(value, form)


def throughput(results: Results, cores: Iterable[int], names: Iterable[str]) -> str:
    rows = []
    for name in names:
        ours = [rate(results, name, mode, cores) for mode in ("eager", "compiled")]
        peers = [rate(results, name, peer, cores) for peer in PEERS]
        fastest = max(filter(None, peers))
        ratios = [f"{value / fastest:.1f}x" if value else "" for value in ours]
        rows.append([WORKLOADS[name].title, *map(number, peers + ours), *ratios])
    return table(
        ["Steps/s", *PEERS.values(), "Eager", "Compiled", "Eager ÷ fastest peer", "Compiled ÷ fastest peer"], rows
    )


def start_up(results: Results) -> str:
    contenders = {
        "sb3/1": "SB3",
        "sbx/1": "SBX",
        "eager/1": "Eager",
        "compiled/1": "Compiled, cached",
        "compiled/cold": "Compiled, nothing cached",
    }
    runs = {name: [results[f"throughput/{name}/{key}"] for key in contenders] for name in COLD}
    rows = (
        [WORKLOADS[name].title, *(f"{run['start_up']:.1f} s, {run['peak_mb']:,.0f} MB" for run in row)]
        for name, row in runs.items()
    )
    return table(["Start-up, peak memory", *contenders.values()], rows)


def shares(results: Results) -> str:
    rows = []
    for name, workload in WORKLOADS.items():
        seconds, best = results[f"shares/{name}/1"], max(rate(results, name, mode, [1]) or 0 for mode in workload.modes)
        rows.append(
            [workload.title, f"{1e6 / best:,.0f}", *(f"{seconds[part] * best:.0%}" for part in ("env", "products"))]
        )
    return table(["Workload", "µs per step", "Environment", "Matrix products"], rows)


def calls(results: Results) -> str:
    rows = []
    for name in CALLS:
        times = [results[f"model_calls/{name}/{contender}/1"] for contender in ("sb3", "sbx", "eager")]
        for call in sorted(times[0]):
            values = [measured[call] for measured in times]
            rows.append(
                [f"{WORKLOADS[name].ours}: {call}", *map(number, values), f"{min(values[:2]) / values[2]:.1f}x"]
            )
    return table(["µs", "SB3", "SBX", "sb3_ext", "Faster peer ÷ sb3_ext"], rows)


def replay(results: Results) -> str:
    rows = []
    for size in REPLAY_ROWS:
        for batch in ("batch 32", "batch 256"):
            values = [results[f"replay/{size}/{contender}/1"][batch] for contender in ("cpprb", "tianshou", "ours")]
            rows.append([f"{size:,} rows, {batch}", *map(number, values), f"{min(values[:2]) / values[2]:.1f}x"])
    return table(["µs", "cpprb", "Tianshou", "sb3_ext", "Faster peer ÷ sb3_ext"], rows)


def whole_runs(results: Results) -> str:
    rows = []
    for name, steps, *algos in COMMANDS:
        ours, stock = (results[f"zoo_command/{name}/{algo}/{steps}/1"]["seconds"] for algo in algos)
        rows.append(
            [
                f"`rl_zoo3 train --algo {algos[0]}`, {steps:,} steps",
                f"{ours:.1f} s, against {stock:.1f} s for `{algos[1]}`",
            ]
        )
    rows.append(["Share of compiled DQN's time spent on checks", f"{results['checks_cost/1']['share']:.1%}"])
    run = results["long_run/1"]
    rows.append(
        [
            "Steps/s in the second and last tenth of a million steps",
            f"{run['rates'][1]:,.0f} and {run['rates'][-1]:,.0f}",
        ]
    )
    rows.append(["Memory at those times", f"{run['memory_mb'][1]:,.0f} and {run['memory_mb'][-1]:,.0f} MB"])
    rows.append(["A million Atari transitions, prioritized", f"{results['atari_memory/1']['gigabytes']:.2f} GB"])
    lower, full = (rate(results, "sac", contender, [1]) for contender in ("bfloat16", "compiled"))
    rows.append(
        ["PrioritizedSAC, compiled, with bfloat16 products", f"{number(lower)} steps/s, against {number(full)}"]
    )
    return table(["What", "Measured"], rows)


def write(results: Results, page: Path) -> None:
    tables = {
        "one core": throughput(results, [1], WORKLOADS),
        "two cores": throughput(results, [1, 2], ON_TWO_CORES),
        **{make.__name__: make(results) for make in (start_up, shares, calls, replay, whole_runs)},
    }
    page.write_text(with_tables(page.read_text(), tables))
