"""`index.html`: every table and figure in the papers' order, real cohorts first."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Set
from importlib import resources
from typing import Any

from ovlib._utils.outputs import write_text
from ovlib.audit import format_findings, load_reference
from ovlib.report.notebook_pages import TEMPLATES
from ovlib.report.run_record import RunRecord

TOPICS_BY_PAPER = tomllib.loads(resources.read_text("ovlib.report", "templates/contents.toml"))
TOPIC_TITLES = {name: title for topics in TOPICS_BY_PAPER.values() for name, title in topics.items()}
REQUIRED_OUTPUTS = tuple(name for name in TOPIC_TITLES if "_table" in name or "_figure" in name)
AUDIT_NOTEBOOKS = ("13", "16", "17", "18")


def write_index_page(record: RunRecord, is_running: bool = False) -> None:
    """Write `index.html` in the directory of `record`. While `is_running`, the page reloads itself."""
    statuses = [
        entry["status"] for cohort in record.cohorts.values() for entry in cohort["notebooks"].values()
    ]
    topics: dict[str, list[dict]] = defaultdict(list)
    titles, seen = dict(TOPIC_TITLES), set()
    for topic, item in sorted(_iterate_items(record), key=lambda pair: pair[1]["synthetic"]):
        # A result on external data, such as real pathologists' ratings, is identical for every cohort.
        identity = (*item["files"], *(item.get(key) for key in ("cohort", "caption", "html", "text")))
        if not item["is_external"] or identity not in seen:
            topics[topic].append(item)
            titles.setdefault(topic, item["entry"]["title"])
        seen.add(identity)
    page = TEMPLATES.get_template("report.html").render(
        record=record,
        claims=(claims := load_reference("claims")),
        findings=format_findings(claims),
        is_running=is_running,
        unfinished_count=statuses.count("unfinished"),
        sections=_group_topics(topics.keys()),
        topics=topics,
        titles=titles,
        omissions=_group_omissions(record),
        papers=TOPICS_BY_PAPER,
        missing=set(REQUIRED_OUTPUTS) - set(topics),
    )
    write_text(page, record.directory / "index.html")


def _group_topics(topics: Set[str]) -> dict[str, list[str]]:
    """Return the topics of each nonempty section of the page, by heading."""
    sections = {paper: [name for name in names if name in topics] for paper, names in TOPICS_BY_PAPER.items()}
    others = sorted(topics - TOPIC_TITLES.keys())
    sections["Audit"] = [name for name in others if name.startswith(AUDIT_NOTEBOOKS)]
    sections["Further results"] = [name for name in others if not name.startswith(AUDIT_NOTEBOOKS)]
    return {heading: names for heading, names in sections.items() if names}


def _group_omissions(record: RunRecord) -> dict[Any, list[str]]:
    """Return descriptions of the results that were not produced, by reason."""
    descriptions = defaultdict(list)
    for omission in record.iterate_omissions():
        name, cohort = omission["name"] or omission["notebook"], str(omission["cohort"])
        if topic := _find_topic(name):
            name = f"{'' if name == topic else 'Part of '}{TOPIC_TITLES[topic].replace('. ', ', ', 1)},"
        descriptions[omission["reason"]].append(f"{name} on {cohort}" if name else cohort)
    return descriptions


def _find_topic(item_name: str | None) -> str | None:
    return next((topic for topic in TOPIC_TITLES if f"{item_name}_".startswith(f"{topic}_")), None)


def _iterate_items(record: RunRecord) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (topic, item). The topic is a paper's table or figure, or else the notebook's name."""
    for key, cohort in record.cohorts.items():
        for name, entry in cohort["notebooks"].items():
            if entry["status"] == "unfinished":
                continue
            topic = name
            for item in record.read_items(key, name):
                if not all((record.directory / key / file).exists() for file in item["files"]):
                    continue
                if item["kind"] != "sentence":  # a sentence inherits the topic of the preceding item
                    topic = _find_topic(item["name"]) or name
                is_external = item["cohort"] != cohort["title"]
                is_synthetic = any(word in item["cohort"].casefold() for word in ("synthetic", "simulated"))
                item |= {"directory": key, "notebook": name, "entry": entry, "is_external": is_external}
                yield topic, item | {"synthetic": is_synthetic if is_external else cohort["synthetic"]}
