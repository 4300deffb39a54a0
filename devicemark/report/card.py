"""The card of a data set of runs. Whatever its owner wrote outside our block is kept."""

import re

import yaml

from devicemark.core.wording import listed
from devicemark.report.board.ranking import groups
from devicemark.report.formats import percent, span
from devicemark.report.markdown import markdown, one_line, table_of
from devicemark.report.readme import INDEPENDENCE
from devicemark.report.summary import replies_caution, scoring_caution
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.tasks import title

_BEGIN, _END = "<!-- devicemark: begin -->", "<!-- devicemark: end -->"
_FRONT_MATTER = re.compile(r"\A\s*---\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)


def card(old: str, repo: str, runs: list[RunFolder]) -> str:
    runs = sorted(runs, key=lambda run: run.name)
    front = _FRONT_MATTER.match(old)
    try:
        fields = dict(yaml.safe_load(front[1]) or {}) if front else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise DevicemarkError(
            f"The front matter of {repo}'s README.md is not valid YAML. Correct it on the Hub."
        ) from error
    before, _, rest = old[front.end() if front else 0 :].partition(_BEGIN)
    parts = before.strip() or f"# {repo}", _BEGIN, _block(repo, runs), _END, rest.partition(_END)[2].strip()
    header = yaml.safe_dump(_front_matter(fields, repo, runs), sort_keys=False, allow_unicode=True)
    return f"---\n{header}---\n\n" + "\n\n".join(filter(None, parts)) + "\n"


def _front_matter(fields: Json, repo: str, runs: list[RunFolder]) -> Json:
    # A split's name cannot hold a hyphen, so each run is a config.
    ours = [
        {"config_name": run.name, "data_files": [{"split": "test", "path": f"{run.name}/items.jsonl"}]} for run in runs
    ]
    theirs = [config for config in fields.get("configs") or () if "/items.jsonl" not in str(config)]
    defaults = {
        "pretty_name": repo.partition("/")[2],
        "language": ["en"],
        "license": "other",
        "tags": ["devicemark", "evaluation"],
    }
    return defaults | fields | {"configs": theirs + ours}


def _block(repo: str, runs: list[RunFolder]) -> str:
    table, tests = [], dict.fromkeys(test for run in runs for test in run.metrics.tests)
    for row, run in ((row, row.run) for group in groups(runs) for row in group.rows if row.run):
        composite = run.metrics.composite
        cells = [("rank", row.rank_text or "-"), ("folder", run.name), ("model", run.config.model)]
        cells += [
            ("thinking", run.config.thinking),
            ("battery", run.config.battery_title),
            ("items", str(run.metrics.n)),
        ]
        cells += [
            ("composite", percent(composite.value if composite else None)),
            ("95% interval", span(composite.ci) if composite else "-"),
        ]
        cells += ((title(test), percent(row.tests[test].value) if test in row.tests else "-") for test in tests)
        cells += [("answered", percent(run.metrics.answered_pct)), ("partial", listed(run.deviations))]
        table.append([*cells, ("caution", " ".join(scoring_caution(run, "It") + replies_caution(run)))])
    name = one_line(runs[0].name)
    return "\n\n".join(
        [
            "Each folder is one run, with every item's verdict. Partial runs and runs of different batteries are not "
            "comparable. A rank is one more than the number of comparable runs whose interval lies wholly above the "
            "run's own. The items keep the licences of their sources, which each folder's README names.",
            markdown(table_of(table)),
            "## Check a row",
            f'    hf download {repo} --repo-type dataset --include "{name}/*" --local-dir .\n'
            f'    python "{name}/recompute.py"',
            INDEPENDENCE,
        ]
    )
