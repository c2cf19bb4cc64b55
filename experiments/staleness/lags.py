"""Final accuracy against lag, with each method at its best rate for that lag. It resumes."""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from verdict import draw, summarize

from sos_lightning.cli.main import prepare
from sos_lightning.cli.process import prepare_process
from sos_lightning.files.atomic import read_json, write_json, write_text
from sos_lightning.runs.provenance import provenance

APA = ["--config=benchmark/apa", "--trainer.callbacks.every_n_rounds=4"]  # the same at every lag
METHODS = {
    "APA": APA,
    "APA-plain": [*APA, "--model.correction.weigh_apa=false"],
    # No weight either, no swap, and a target near enough to be reached.
    "APA-fixed": [
        "--config=benchmark/ppo",
        "--model.correction.weigh_apa=false",
        "--model.loss=sos_lightning.algorithms.APA",
        "--model.loss.lambda_=1",
        "--model.value_loss.weight=2",
    ],
    "PPO": ["--config=benchmark/ppo"],
    "GRPO": ["--config=benchmark/grpo"],
    "M2PO": ["--config=benchmark/grpo", "--model.loss=sos_lightning.algorithms.M2PO"],
}
PROBLEMS = "--numbers 3 --count 48000 --held-out-count 8000 --seed 1"  # the benchmark's
RATES = [5e-7, 1.25e-6, 3e-6, 8e-6, 2e-5, 5e-5, 1.25e-4, 3e-4, 8e-4]
UPDATES, BATCH = 16, 8  # a round, and responses an update


class Unfinished(Exception):
    pass


def command(*words: object) -> dict[str, Any]:
    with redirect_stdout(StringIO()):
        return prepare(list(map(str, words)))()


def shared(options: argparse.Namespace) -> list[str]:
    return [f"--data.source={options.out / 'data'}", "--trainer.enable_progress_bar=false"]


def tested(options: argparse.Namespace, model: object, folder: Path) -> float:
    where = f"--model.policy.path={model}", f"--trainer.default_root_dir={folder}"
    results = command(
        "test", *METHODS["GRPO"], *shared(options), *where, "--data.evaluation_size=4000"
    )
    return results["metrics"]["test/accuracy"]


def measure(
    options: argparse.Namespace, method: str, lag: int, rate: float, seed: int, test: bool
) -> dict[str, Any]:
    """One run's accuracy on validation problems, and if asked on test problems."""
    folder = options.out / f"{method}-lag{lag}-rate{rate}-seed{seed}"
    kept = folder / "accuracy.json"
    if not kept.is_file():
        if options.finished:
            raise Unfinished
        adam = {"lr": rate, "weight_decay": 0.0, "fused": True}
        optimizer = json.dumps({"class_path": "torch.optim.AdamW", "init_args": adam})
        fit = command(
            *("fit", *METHODS[method], *shared(options), f"--trainer.default_root_dir={folder}"),
            *(f"--seed_everything={seed}", f"--model.optimizer={optimizer}"),
            *(f"--data.rollouts={UPDATES * BATCH}", f"--data.batch_size={BATCH}"),
            *(f"--data.lag={lag // UPDATES}", "--data.evaluation_size=2000"),
            f"--trainer.max_epochs={options.rounds}",
            f"--trainer.check_val_every_n_epoch={options.rounds}",
            "--trainer.num_sanity_val_steps=0",  # so that the last model is kept, however bad
        )
        write_json(kept, {"validation": fit["last"]["val/accuracy"]})
        shutil.rmtree(folder / "checkpoints")
    if test and "test" not in (known := read_json(kept)):
        write_json(kept, known | {"test": tested(options, folder / "model", folder / "test")})
    print(folder.name, found := read_json(kept), flush=True)
    return found


def point(options: argparse.Namespace, method: str, lag: int) -> dict[str, Any] | None:
    with suppress(Unfinished):
        return climb(options, method, lag)
    return None


def climb(options: argparse.Namespace, method: str, lag: int) -> dict[str, Any]:
    """With the first seed, climb to a rate that beats both neighbours. Then test every seed."""
    prepare_process()
    torch.set_num_threads(1)
    run, rates = partial(measure, options, method, lag), options.rates
    tuning: dict[float, float] = {}
    # Among rates that all ruin the model, a climb would wander. So a long lag starts lower.
    first = 5e-5 if lag < 128 else 2e-5 if lag < 512 else 8e-6
    at, best = None, min(range(len(rates)), key=lambda place: abs(rates[place] - first))
    while at != best:
        at = best
        near = [place for place in (at, at - 1, at + 1) if 0 <= place < len(rates)]
        for place in near:
            tuning[rates[place]] = run(rates[place], options.seeds[0], False)["validation"]
        best = max(near, key=lambda place: tuning[rates[place]])
    return {
        "method": method,
        "lag": lag,
        "rate": rates[best],
        "validation_by_rate": {str(rate): tuning[rate] for rate in sorted(tuning)},
        "test_by_seed": [run(rates[best], seed, True)["test"] for seed in options.seeds],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--lags", type=int, nargs="+", default=[0, 16, 128, 512], help="updates")
    parser.add_argument("--rates", type=float, nargs="+", default=RATES, help="in rising order")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=64)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once, each on one core")
    parser.add_argument("--finished", action="store_true", help="report those, and train nothing")
    parser.add_argument("--out", type=Path, default=Path("logs/staleness"))
    options = parser.parse_args()
    if any(lag % UPDATES for lag in options.lags):
        parser.error(f"--lags must be multiples of {UPDATES}")
    prepare_process()
    if not (length := options.out / "rounds.json").is_file():
        write_json(length, options.rounds)
    if read_json(length) != options.rounds:
        parser.error(
            f"{options.out} holds runs of {read_json(length)} rounds: choose another --out"
        )
    if not (data := options.out / "data").is_dir():
        command("generate", *PROBLEMS.split(), "--out", data)

    pairs = [(method, lag) for lag in sorted(options.lags) for method in options.methods]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        each = pool.map if options.jobs > 1 else map
        points = list(filter(None, each(partial(point, options), *zip(*pairs, strict=True))))
    pupil = tested(options, "shipped:benchmark/pupil", options.out / "pupil")
    results = {"pupil": pupil, "seeds": options.seeds, "updates": options.rounds * UPDATES}
    results |= {"points": summarize(points), "provenance": provenance()}
    write_json(options.out / "staleness.json", results)
    write_text(options.out / "accuracy.svg", draw(points, pupil))


if __name__ == "__main__":
    main()
