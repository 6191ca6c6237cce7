"""The commands that take no model. Each returns an exit status, and imports only the modules it uses."""

import json
import sys
from argparse import Namespace

from ovlib.cli.parser import get_manifest_options

MAX_PRINTED_PAIRS = 200


def run_reproduce(options: Namespace) -> int:
    """Execute the notebooks and write the report."""
    from ovlib.cohorts import read_ratings
    from ovlib.report import reproduce_papers

    parameters = {"positive": options.positive} if options.positive else {}
    if options.ratings:
        read_ratings(options.ratings)  # validate the table before any notebook runs
        parameters["ratings"] = options.ratings.absolute()
    manifest_options = get_manifest_options(options)
    return reproduce_papers(
        options.cohort, options.profile, options.only, options.out, options.seed, parameters, manifest_options
    )


def run_audit(options: Namespace) -> int:
    """Run the confirmatory protocol, and write its predictions and verdicts."""
    from ovlib.audit import run_audit

    print(run_audit(options.out)[["effect", "low", "high", "published", "verdict"]].round(1).to_string())
    print(f"The results are in {options.out}")
    return 0


def run_compare(options: Namespace) -> int:
    """Print the paired differences between the metrics of two evaluations."""
    from ovlib.cli.comparison import compare_evaluations, format_comparison_json

    table = compare_evaluations(options.first, options.second)
    if options.json:
        print(format_comparison_json(table))
    else:
        print(
            f"A is {options.first} and B is {options.second}. The difference is A - B, with its 95% interval"
        )
        print(table.to_string(float_format="{:.3f}".format))
    return 0


def run_lab(options: Namespace) -> int:
    """Copy the notebooks and open JupyterLab."""
    from ovlib.report import lab

    return lab.run_lab(options.directory, options.student, launch=not options.no_launch)


def run_check(options: Namespace) -> int:
    """Validate a label sheet and print its summary."""
    from ovlib.cohorts import check_manifest

    result = check_manifest(options.manifest, **get_manifest_options(options))
    if options.json:
        print(json.dumps(result.rows, indent=1))
    if result.problems or not options.json:
        print(result, file=sys.stderr if options.json else sys.stdout)
    return int(bool(result.problems))


def run_agreement(options: Namespace) -> int:
    """Print the inter-rater agreement of a ratings table."""
    from ovlib.cohorts import read_ratings
    from ovlib.stats import agreement

    ratings = read_ratings(options.ratings)
    if options.predictions:
        from ovlib.cli.model_ratings import add_model_ratings

        ratings = add_model_ratings(ratings, options.predictions)
    result = agreement(ratings, order=options.order, model=ratings.attrs.get("model"))
    for note in result.notes:
        print(note, file=sys.stderr)
    if options.json:
        print(json.dumps(result.to_dict(), indent=1))
        return 0
    print(f"{result.cases} cases, {len(result.raters)} raters, categories {', '.join(result.categories)}")
    print("\nEach rater's mean Cohen's kappa with the others, and its 95% confidence interval")
    print(result.raters.round(3).to_string(), "\n\nAll raters\n" + result.overall.round(3).to_string())
    if len(result.pairs):
        print("\nEach pair's Cohen's kappa\n" + result.pairs.round(3).to_string(max_rows=MAX_PRINTED_PAIRS))
    return 0


def run_cache(options: Namespace) -> int:
    """Print the cache's disk usage, and clear it if `--clear` is given."""
    from ovlib._utils import cache
    from ovlib._utils.eviction import get_limit_bytes
    from ovlib._utils.files import get_cache_directory

    usage = cache.measure_usage()
    if len(usage):
        print(usage.to_string())
    total = f"{usage['MB'].sum():,.1f} MB in {get_cache_directory()}"
    if options.clear:
        cache.clear_cache()
    print(f"Cleared {total}" if options.clear else f"{total}; the limit is {get_limit_bytes() / 1e9:g} GB")
    return 0
