"""Run ovlib and its peers side by side: `python benchmarks/run.py [NAME]...`.

Each comparison runs in a separate process, checks that the results agree, and reports that process's peak
memory, which includes the peer's.
"""

import json
import os
import resource
import subprocess
import sys
from importlib import import_module

# Public benchmarks, and generated bags x instances x features
HULL_PROBLEMS = ("ucsb", "elephant", "musk1", "500x8x9", "300x10x60", "100x5x500")
COMPARISONS = {
    "slide": "encoder.benchmark_paper_slide",
    "patches": "encoder.benchmark_small_patches",
    "reading": "reading.benchmark_pyramid",
    "dictionary": "encoder.benchmark_dictionary",
    **{name: f"convex_hull.benchmark_single_fit.{name}" for name in HULL_PROBLEMS},
    "nested": "convex_hull.benchmark_nested_cross_validation",
    "lsvm": "latent_svm.benchmark_training",
    "large": "latent_svm.benchmark_large_bags",
    "haralick": "texture.benchmark_haralick",
}
# These would restrict the peers' BLAS to an older CPU's kernels, or to fewer threads.
BLAS_LIMIT_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")
# Without these glibc unmaps PyTorch's large temporaries after each use, which halves its speed.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}


def run_comparison(name: str) -> None:
    module, function, *arguments = COMPARISONS[name].split(".")
    result = getattr(import_module(module), function)(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps(result | {"peak": peak / 1e9}))


def main(names: list[str]) -> None:
    if unknown := set(names) - set(COMPARISONS):
        sys.exit(f"NAME must be one of {', '.join(COMPARISONS)}, got {', '.join(unknown)}")
    environment = {
        key: value for key, value in os.environ.items() if key not in BLAS_LIMIT_VARIABLES
    } | MALLOC_ENVIRONMENT
    print("| Work | Peer | Peer (s) | ovlib (s) | Ratio | Peak (GB) | Check |\n|---|---|---|---|---|---|---|")
    for name in names or COMPARISONS:
        command = [sys.executable, __file__, "--measure", name]
        output = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        row = json.loads(output.splitlines()[-1])
        times = f"{row['peer_s']:.3g} | {row['ovlib_s']:.3g} | {row['peer_s'] / row['ovlib_s']:.1f}x"
        cells = row["work"], row["peer"], times, f"{row['peak']:.1f}", row["agreement"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_comparison(sys.argv[2]) if sys.argv[1:2] == ["--measure"] else main(sys.argv[1:])
