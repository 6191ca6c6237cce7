"""End-to-end workloads from an empty cache, with no peer: `python benchmarks/workloads.py [NAME]...`."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
import pandas as pd
from large_bags import write_cohort
from reading import generate_slide

from ovlib.cohorts.phantom import duct_phantom
from ovlib.study.methods import FEATURES, MODELS
from ovlib.study.study import Study


def time_command(title: str, directory: Path, *arguments: object, cache_limit_gb: float = 20) -> None:
    """Print the time, the peak memory and the peak size of the cache of one `ovlib` command."""
    with tempfile.TemporaryDirectory() as cache:
        start_time = perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "ovlib", *map(str, arguments)],
            cwd=directory,
            env=os.environ | {"OVLIB_CACHE": cache, "OVLIB_CACHE_LIMIT_GB": str(cache_limit_gb)},
            stdout=subprocess.DEVNULL,
        )
        cache_sizes, is_finished = [0], threading.Event()
        monitor = threading.Thread(target=record_sizes, args=(Path(cache), cache_sizes, is_finished))
        monitor.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - start_time
        is_finished.set()
        monitor.join()
        assert status == 0, arguments
        peak = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print(f"| {title} | {seconds:.2f} s | {peak:.2f} GB | {max(cache_sizes) / 1e9:.2f} GB |", flush=True)


def record_sizes(directory: Path, sizes: list[int], is_finished: threading.Event) -> None:
    while not is_finished.wait(2):
        with suppress(FileNotFoundError):
            sizes.append(sum(path.stat().st_size for path in directory.rglob("*")))


def write_label_sheet(directory: Path, rows: object) -> Path:
    pd.DataFrame(rows).filter(["path", "label", "patient"]).to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


def benchmark_commands(directory: Path) -> None:
    time_command("`--help`", directory, "--help")
    for case_count in (100, 1000):
        grades = pd.DataFrame(
            {rater: pd.Series(range(case_count)) // step % 4 for step, rater in enumerate("ABCDEF", 1)}
        )
        grades.rename_axis("case").to_csv(directory / "ratings.csv")
        time_command(f"`agreement`, {case_count:,} cases", directory, "agreement", "ratings.csv")


def benchmark_cohorts(directory: Path) -> None:
    for count in (40, 400):
        labels = write_label_sheet(directory, duct_phantom(count).entries)
        for arguments in [
            ["check", labels],
            ["train", labels, "--out", f"{count}.ovlib"],
            ["predict", f"{count}.ovlib", labels, "--out", f"{count}-maps"],
            ["evaluate", labels, "--out", count],
            ["compare", count, count],
        ]:
            time_command(f"`{arguments[0]}`, {count} cases", directory, *arguments)


def benchmark_paper(directory: Path) -> None:
    subtypes = enumerate(["HGSC", "CC", "HGSC", "CC"], 1)
    labels = write_label_sheet(
        directory, [{"path": generate_slide((30_000, 20_000), s, n), "label": s} for n, s in subtypes]
    )
    title = "`train --profile paper --roots 3`, 4 slides of 30,000 x 20,000 px"
    time_command(
        title, directory, "train", labels, "--profile", "paper", "--roots", 3, "--out", "paper.ovlib"
    )
    large_slide = generate_slide((50_000, 50_000))
    time_command(
        "`predict` with that model, all of a 50,000 px slide",
        directory,
        "predict",
        "paper.ovlib",
        large_slide,
        "--out",
        "maps",
    )
    print(pd.read_csv(directory / "maps/files.csv").iloc[0].to_dict(), file=sys.stderr)


def benchmark_regions(directory: Path) -> None:
    """Cross-validate on 726 generated regions of 512 px: tiles of ducts, of 413 patients."""
    cases, rows = list(duct_phantom(413).files.values()), []
    for index in range(726):
        entries, rng = cases[index % len(cases)], np.random.default_rng(index)
        tiles = [cv2.imread(str(entries[n].path)) for n in rng.integers(len(entries), size=9)]
        cv2.imwrite(
            directory / f"{index}.png", cv2.vconcat([cv2.hconcat(tiles[n::3]) for n in range(3)])[:512, :512]
        )
        rows.append({"path": f"{index}.png", "label": entries[0].label, "patient": entries[0].patient})
    labels = write_label_sheet(directory, rows)
    for options in (["--out", "default"], ["--faithful", "--out", "faithful"]):
        time_command(
            f"`evaluate`, 726 regions, {options[-1]}", directory, "evaluate", labels, "--repeats", 1, *options
        )


def benchmark_large(directory: Path) -> None:
    labels = write_cohort(directory / "float32", 40, "float32")
    for model in ("lsvm", "milsvm"):
        options = "--model", model, "--positive", "tumor", "--out", f"{model}.ovlib"
        time_command(f"`train --model {model}`, 40 bags (1.64 GB)", directory, "train", labels, *options)
    labels = write_cohort(directory / "float16", 500, "float16")
    for command, *options in (["train"], ["evaluate", "--folds", "2", "--repeats", "1"]):
        time_command(
            f"`{command}`, 500 bags in float16 (10 GB)",
            directory,
            command,
            labels,
            *options,
            "--out",
            command,
        )


def benchmark_pngs(directory: Path) -> None:
    """Train on flat PNGs that need tiled copies, with and without a cache limit below the copies' size."""
    entries = duct_phantom(20).entries
    tiles = [cv2.resize(cv2.imread(str(entry.path)), (250, 250)) for entry in entries]
    for index in range(10):
        grid = np.random.default_rng(index).integers(len(tiles), size=(30, 30))
        cv2.imwrite(
            directory / f"{index}.png", cv2.vconcat([cv2.hconcat([tiles[n] for n in row]) for row in grid])
        )
    labels = write_label_sheet(directory, [{"path": f"{n}.png", "label": "AB"[n % 2]} for n in range(10)])
    pd.read_csv(labels).assign(kind="slide", mpp=0.5).to_csv(labels, index=False)
    for limit in (20, 0.2):
        title, options = (
            f"`train`, 10 PNGs of 7,500 px, limit {limit} GB",
            ("--roots", 1, "--out", f"{limit}.ovlib"),
        )
        time_command(title, directory, "train", labels, *options, cache_limit_gb=limit)
    assert (directory / "20.ovlib").read_bytes() == (directory / "0.2.ovlib").read_bytes()


def benchmark_methods(directory: Path) -> None:
    """Time each feature extractor, and each model on K-means features, at two cohort sizes."""
    seconds: dict[str, list[float]] = {}
    for number, cohort in enumerate([duct_phantom(n) for n in (8, 12, 120)]):  # the first loads the libraries
        os.environ["OVLIB_CACHE"] = str(directory / f"cache{number}")
        study = Study(cohort)
        split = study.half_splits()[0]
        for name in FEATURES:
            start_time = perf_counter()
            study.bags(study.features(name), split.train)
            seconds.setdefault(name, []).append(perf_counter() - start_time)
        for name in MODELS:
            result = study.evaluate(study.features(improved=True), study.model(name, improved=True), [split])
            seconds.setdefault(name, []).append(result.fits["seconds"].item())
    for name, (_, small, large) in seconds.items():
        print(f"| `{name}` | {small:.2f} s | {large:.2f} s |", flush=True)


def benchmark_notebooks(directory: Path) -> None:
    """Time every notebook on label sheets of 30 and 300 cases, with the `smoke` profile."""
    seconds = {}
    for case_count in (30, 300):
        cohort = duct_phantom(case_count)
        options = (
            "--cohort",
            write_label_sheet(directory, cohort.entries),
            "--positive",
            cohort.positive,
            "--out",
            case_count,
        )
        time_command(
            f"`reproduce`, {case_count} cases", directory, "reproduce", "--profile", "smoke", *options
        )
        (cohort_record,) = json.loads((directory / str(case_count) / "run.json").read_text())[
            "cohorts"
        ].values()
        seconds[case_count] = {name: entry["seconds"] for name, entry in cohort_record["notebooks"].items()}
    print(pd.DataFrame(seconds))


if __name__ == "__main__":
    jobs = {
        job.__name__.removeprefix("benchmark_"): job
        for job in (
            benchmark_commands,
            benchmark_cohorts,
            benchmark_paper,
            benchmark_regions,
            benchmark_large,
            benchmark_pngs,
            benchmark_methods,
            benchmark_notebooks,
        )
    }
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory() as directory:
            jobs[name](Path(directory))
