"""`ovlib audit`: running the protocol. Every fit is cached, so an interrupted run resumes."""

import platform
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

from ovlib._utils import cache
from ovlib._utils.files import PACKAGE_DIRECTORY, compute_file_digest
from ovlib._utils.outputs import check_replaceable, write_csv, write_json
from ovlib._utils.staging import commit_outputs, lock_directory, make_staging_path
from ovlib.audit import protocol
from ovlib.audit.mixtures import run_mixtures
from ovlib.audit.protocol import ARMS, CLAIMS, SEED, Arm, Claim, Design
from ovlib.audit.verdicts import estimate_claims, judge_claims
from ovlib.cohorts import phantom
from ovlib.features import PatchFeatures
from ovlib.models import Bag, Tuned
from ovlib.models.folds import rank_within_class
from ovlib.study import Split, Study
from ovlib.study.catalog import load_cohort, load_phantom
from ovlib.study.profiles import get_profile
from ovlib.study.splits import make_folds, select_class_ratio, share_feature_fits

OUTPUT_NAMES = ("predictions.csv", "claims.csv", "controls.csv", "mixtures.csv", "provenance.json")


def run_audit(
    output_directory: Path, profile: str = "quick", designs: Sequence[Design] = protocol.DESIGNS
) -> pd.DataFrame:
    """Run the confirmatory protocol of docs/audit.md, and write its results.

    Parameters
    ----------
    output_directory : Path
        Receives `OUTPUT_NAMES`, all together, once the run is complete.
    profile : str, default="quick"
    designs : sequence of Design, default=DESIGNS
        The first also supplies the images of the semi-synthetic bags.

    Returns
    -------
    DataFrame
        The content of `claims.csv`.
    """
    paths, start_time = [output_directory / name for name in OUTPUT_NAMES], perf_counter()
    with lock_directory(output_directory):
        check_replaceable(paths)
        provenance = _describe_run(profile, designs)
        studies = [open_design(design, profile) for design in designs]
        tables = [
            predict_arms(*pair, design, CLAIMS.values())
            for pair, design in zip(studies, designs, strict=True)
        ]
        predictions, controls = pd.concat(tables), run_controls(profile, protocol.CONTROL_SEED)
        (study, splits), positive = studies[0], str(designs[0].positive)
        models = {name: _make_model(study, name, positive=True) for name in protocol.MIXTURE_MODELS}
        mixtures = run_mixtures(study, splits, positive, models, SEED)
        claims = judge_claims(estimate_claims(predictions))

        staging = make_staging_path(output_directory)
        write_csv(predictions, staging / "predictions.csv")
        write_csv(claims.round(4), staging / "claims.csv", index=True)
        write_csv(controls, staging / "controls.csv")
        write_csv(mixtures.round(4), staging / "mixtures.csv")
        provenance["credits"] = {
            design.cohort: study.cohort.credit for design, (study, _) in zip(designs, studies, strict=True)
        }
        write_json(provenance | {"seconds": round(perf_counter() - start_time)}, staging / "provenance.json")
        commit_outputs(output_directory, staging, paths, None)
    return claims


def open_design(design: Design, profile: str) -> tuple[Study, list[Split]]:
    """Return the study of `design`, which includes its `feature_cohort`, and its splits."""
    cohort = load_cohort(design.cohort, profile)
    rng, entries = np.random.default_rng(SEED), []
    for files in cohort.files.values():
        entries += [files[index] for index in sorted(rng.permutation(len(files))[: design.max_images])]
    others = load_cohort(design.feature_cohort, profile).entries if design.feature_cohort else ()
    study = Study(replace(cohort, entries=(*entries, *others)), profile, SEED)
    labels = study.labels[study.labels.index.isin(cohort.files)]
    splits = make_folds(labels, design.n_folds, design.repeats, SEED)
    if others:
        return study, [
            s._replace(feature_train=sorted(set(study.patients) - set(cohort.files))) for s in splits
        ]
    return study, share_feature_fits(splits, labels, min_patients=1)


def run_controls(profile: str, seed: int) -> pd.DataFrame:
    """Return the held-out predictions of the positive controls, on the phantoms of `seed`."""
    sizes = get_profile(profile)
    ovary = load_phantom(sizes, seed, scale=protocol.OVARY_TRAINING_SETS // 2)
    ducts = phantom.duct_phantom(protocol.DUCT_TRAINING_SETS * len(load_cohort("ducts", sizes).files), seed)
    tables = []
    for cohort, set_count, claims in (
        (ovary, protocol.OVARY_TRAINING_SETS, protocol.OVARY_CONTROLS),
        (ducts, protocol.DUCT_TRAINING_SETS, protocol.DUCT_CONTROLS),
    ):
        study = Study(cohort, profile, SEED)
        splits = [
            Split(fold.test, fold.train, fold.fold) for fold in make_folds(study.labels, set_count, seed=SEED)
        ]
        tables.append(
            predict_arms(study, splits, Design(cohort.title, set_count, 1, cohort.positive), claims.values())
        )
    return pd.concat(tables)


def predict_arms(study: Study, splits: list[Split], design: Design, claims: Iterable[Claim]) -> pd.DataFrame:
    """Return the held-out predictions of each arm of `claims` that applies to `design`."""
    names = {name for claim in claims for name in (*claim.method, *claim.baseline)}
    arms = {
        name: arm
        for name, arm in ARMS.items()
        if name in names and (design.positive or arm.features != "Haralick")
    }
    tables = []
    for number, (name, arm) in enumerate(arms.items(), 1):
        print(f"[{number}/{len(arms)}] {design.cohort}: {name}", file=sys.stderr, flush=True)
        tables.append(_predict_arm(study, splits, design, arm).assign(cohort=design.cohort, arm=name))
    return pd.concat(tables).filter(
        ["cohort", "arm", "repeat", "fold", "patient", "label", "predicted", "score"]
    )


def _predict_arm(study: Study, splits: list[Split], design: Design, arm: Arm) -> pd.DataFrame:
    features, levels = _make_features(study, arm.features), arm.levels
    if arm.features == "Haralick":
        binary = Study(study.cohort, study.profile, SEED, positive=design.positive)
        table = binary.evaluate(features, _make_model(binary, arm.model), splits).predictions
        sign = 1 if binary.cohort.positive == max(binary.classes) else -1  # `score` favors the last class
        return table.assign(score=sign * table[f"score_{binary.cohort.positive}"].round(5))
    if arm.class_ratio:
        splits = [_subsample_training_set(study, split, arm.class_ratio) for split in splits]

    def load_converted_bags(split: Split) -> dict[str, Bag]:
        bags = study.bags(features, split.feature_patients, levels, split.train + split.test)
        return {name: BAG_CONVERSIONS[arm.model](bag) for name, bag in bags.items()}

    # With two classes, MILBoost needs the one that a single patch can diagnose.
    is_binary_milboost = arm.model == "milboost" and len(study.classes) == 2
    settings = {"positive": design.positive or study.classes[1]} if is_binary_milboost else {}
    model = _make_model(study, arm.model, **settings)
    return study.evaluate(
        load_converted_bags if arm.model in BAG_CONVERSIONS else features, model, splits, levels
    ).predictions


BAG_CONVERSIONS = {
    "treeless": lambda bag: Bag(bag.features, bag.level),
    "pooling": Bag.pool_levels,
}


def _subsample_training_set(study: Study, split: Split, ratio: int) -> Split:
    labels = study.labels[split.train]
    train = select_class_ratio(labels, rank_within_class(labels, (SEED, split.repeat, split.fold)), ratio)
    return split._replace(train=train, feature_train=split.feature_patients)


def _make_features(study: Study, name: str) -> PatchFeatures | None:
    if name in ("MIX", "MULTI", "CSP"):
        return study.features("kmeans", dictionary=name.lower(), stride=1)  # the paper's stride
    return study.features(protocol.BASELINE_FEATURES.get(name, "haralick"))


def _make_model(study: Study, name: str, **settings: object) -> Tuned:
    method, grid = protocol.MODELS[name]
    model = study.model(method, **grid)
    model.model.set_params(
        **{key: value for key, value in settings.items() if key in model.model.get_params()}
    )
    return model


def _describe_run(profile: str, designs: Sequence[Design]) -> dict[str, object]:
    commit = None
    if (PACKAGE_DIRECTORY.parent / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        commit = subprocess.run(command, cwd=PACKAGE_DIRECTORY, capture_output=True, text=True).stdout.strip()
    return {
        "command": "make audit",
        "commit": commit,
        "protocol_sha256": compute_file_digest(Path(protocol.__file__)),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "profile": profile,
        "seed": SEED,
        "designs": [design._asdict() for design in designs],
        "versions": {"python": platform.python_version(), **cache.get_versions()},
        "machine": f"{platform.system()} {platform.machine()}",
    }
