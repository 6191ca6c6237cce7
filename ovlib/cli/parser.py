"""Argument parsing and dispatch. Heavy imports are deferred to the commands, so that `--help` is fast."""

import argparse
import atexit
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from ovlib.errors import InputError, Unavailable, is_allocation_failure

DISK_FULL_HINT = (
    ". Free disk space for --out and for the cache (`ovlib cache` prints its size, and OVLIB_CACHE "
    "sets its path), or lower OVLIB_CACHE_LIMIT_GB, then rerun the command to resume"
)
OUT_OF_MEMORY_HINT = (
    "Use fewer threads (OVLIB_WORKERS=1), fewer patches (--roots N) or a machine with more memory. "
    "The models lsvm and milsvm read large bags from disk; the others hold all features in memory"
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `ovlib` command.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command line without the program name. The default is `sys.argv[1:]`.

    Returns
    -------
    int
        Exit status: 0 on success, 1 if some files or notebooks failed, 2 on a fatal error, 130 on Ctrl-C.
    """
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be outside the console's encoding
    status = _run_command(options)
    if status and arguments is None:
        from ovlib._utils.parallel import has_running_jobs

        if has_running_jobs():  # a normal exit would wait for them, possibly for a whole slide
            atexit._run_exitfuncs()  # os._exit skips them; they unlink semaphores and temporary files
            sys.stdout.flush()
            os._exit(status)
    return status


def _run_command(options: argparse.Namespace) -> int:
    """Call `run_<command>`, and convert the expected exceptions to a message and an exit status."""
    module = "model_commands" if options.command in ("evaluate", "train", "predict") else "commands"
    try:
        return getattr(import_module(f"ovlib.cli.{module}"), f"run_{options.command}")(options)
    except Exception as error:
        if is_allocation_failure(error):
            cause = str(error).strip() or "an allocation failed"
            print(f"ovlib: out of memory ({cause}). {OUT_OF_MEMORY_HINT}", file=sys.stderr)
            return 2
        if not isinstance(error, InputError | Unavailable | OSError):
            raise
        is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        print(f"ovlib: {error}{DISK_FULL_HINT if is_disk_full else ''}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\novlib: interrupted; rerun the command to resume", file=sys.stderr)
        return 130


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `ovlib` and its subcommands."""
    parser = argparse.ArgumentParser(
        prog="ovlib",
        description="The methods of BenTaieb et al. 2017 and Dundar et al. 2010. "
        "For research and teaching, not diagnosis.",
    )
    parser.add_argument("--version", action="version", version=f"ovlib {metadata.version('ovlib')}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary, parents=parents)

    manifest, method = _build_manifest_parser(), _build_method_parser()
    profile, cluster, as_json, output = (argparse.ArgumentParser(add_help=False) for _ in range(4))
    profiles = ["smoke", "quick", "paper"]
    profile.add_argument("--profile", choices=profiles, default="quick", help="default: quick")
    profile.add_argument("--seed", type=_parse_seed, default=0, metavar="S", help="random seed; default: 0")
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="run per-patient jobs on a Dask cluster")
    as_json.add_argument("--json", action="store_true", help="print JSON")
    bags = argparse.ArgumentParser(add_help=False)
    bags.add_argument(
        "--bag-by", choices=["patient", "file"], help="file: each has its own label; splits stay by patient"
    )
    output.add_argument("--out", type=Path, required=True, metavar="DIR", help="output directory")

    command = add_command("reproduce", "execute the notebooks and write a report", profile, manifest, output)
    command.add_argument("--cohort", action="append", help="a name, label sheet or directory; repeatable")
    command.add_argument("--only", action="append", metavar="NN", help="a notebook number; repeatable")
    command.add_argument("--ratings", type=Path, metavar="TABLE", help="a ratings table, for Table 6")
    command.add_argument("--positive", metavar="CLASS", help="the positive class, for Dundar's notebooks")

    add_command("audit", "test the papers' claims on three real cohorts; takes up to an hour", output)

    command = add_command("lab", "copy the notebooks to a directory and open JupyterLab")
    command.add_argument("directory", nargs="?", type=Path, default=Path("ovlib-notebooks"))
    command.add_argument("--student", action="store_true", help="omit the exercises' solutions")
    command.add_argument("--no-launch", action="store_true", help="do not start JupyterLab")

    command = add_command("check", "validate and summarize a label sheet", manifest, bags, as_json)
    command.add_argument("manifest", metavar="SHEET", help="a label sheet or directory")

    command = add_command(
        "evaluate", "cross-validate by patient", method, profile, manifest, bags, cluster, output
    )
    command.add_argument("--folds", type=_parse_count, metavar="K", help="default: the sheet's split, or 5")
    command.add_argument("--repeats", type=_parse_count, metavar="R", help="default: 2")
    command.add_argument("--by-site", action="store_true", help="leave-one-site-out cross-validation")

    command = add_command("compare", "compare two evaluations on the same splits", as_json)
    command.add_argument("first", type=Path, metavar="DIR_A", help="the --out of `ovlib evaluate`")
    command.add_argument("second", type=Path, metavar="DIR_B", help="another; differences are A minus B")

    command = add_command("train", "train a model and save it", method, profile, manifest, bags, cluster)
    command.add_argument("--out", type=Path, required=True, metavar="FILE", help="output model file")
    command.add_argument(
        "--hold-out", type=_parse_fraction, metavar="F", help="fraction of patients to exclude"
    )

    command = add_command(
        "predict", "apply a saved model and write saliency maps", manifest, bags, cluster, output
    )
    command.add_argument("file", type=Path, help="a model written by `ovlib train`")
    command.add_argument("inputs", nargs="+", metavar="INPUT", help="slides, images, directories or sheets")

    command = add_command("agreement", "compute inter-rater kappas", as_json)
    command.add_argument("ratings", type=Path, help="a table with one row per case and one column per rater")
    command.add_argument("--order", nargs="+", metavar="CATEGORY", help="ascending, for weighted kappa")
    command.add_argument("--predictions", type=Path, metavar="DIR", help="add a model's results as a rater")

    command = add_command("cache", "print the cache's disk usage")
    command.add_argument("--clear", action="store_true", help="delete all cache entries")
    return parser


def get_manifest_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `read_manifest`, with None for each option that was not given."""
    return {
        name: vars(options).get(name) for name in [*vars(_build_manifest_parser().parse_args([])), "bag_by"]
    }


def _build_manifest_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add_option = parser.add_argument
    add_option("--slides", metavar="DIR", help="directory of the files; default: that of the label sheet")
    add_option("--clinical", metavar="TABLE", help="a second table, with one label per patient")
    add_option("--label-column", metavar="NAME", help="name of the label column; default: label")
    add_option("--mpp", type=float, metavar="X", help="microns per pixel, if neither sheet nor file has it")
    add_option("--patient-pattern", metavar="REGEX", help="extract the patient ID from file names")
    add_option("--one-file-per-patient", action="store_true", default=None, help="each file is one patient")
    add_option(
        "--keep-label",
        action="append",
        dest="keep_labels",
        metavar="LABEL",
        help="read a label such as NA as a class, not as a missing value; repeatable",
    )
    return parser


def _build_method_parser() -> argparse.ArgumentParser:
    features = (
        "kmeans (default), haralick, handcrafted, csc, dn, cnn, dinov2, or a Transformers or timm model"
    )
    cohorts = "phantom, ducts, ebhi, ebhi-holdout, ebhi-all, breakhis, lunghist, ucsb, musk1, musk2, elephant"
    models = "lsvm (default), milsvm, milfld, milrvm, rvm, svm, milboost, attention, transformer"
    parser = argparse.ArgumentParser(add_help=False)
    add_option = parser.add_argument
    add_option("cohort", help=f"a label sheet, a directory, or one of {cohorts}")
    add_option("--features", metavar="F", help=features)
    add_option("--model", metavar="M", default="lsvm", help=models)
    add_option("--dictionary", choices=["mix", "multi", "csp"], help="default: multi; with --faithful, csp")
    add_option("--faithful", action="store_false", dest="improved", help="use kmeans and lsvm as published")
    add_option("--positive", metavar="CLASS", help="the positive class, one-vs-rest")
    add_option("--levels", type=int, metavar="N", help="pyramid levels; under 4 for low-resolution scans")
    add_option("--roots", type=_parse_count, metavar="N", help="roots to sample per slide; default: all")
    add_option("--patch-px", type=_parse_count, metavar="N", help="patch side in pixels")
    add_option("--root-microns", type=float, metavar="X", help="root side in microns, for files with a scale")
    return parser


def _parse_count(text: str) -> int:
    with suppress(ValueError):
        if int(text) >= 1:
            return int(text)
    raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number between 0 and 1, got {text!r}")


def _parse_seed(text: str) -> int:
    with suppress(ValueError):
        if 0 <= int(text) < 2**32:
            return int(text)
    raise argparse.ArgumentTypeError(f"must be an integer from 0 to {2**32 - 1}, got {text!r}")
