import json

import pytest
from support.commands import CASES

from devicemark.core.notices import Deviation, Notice
from devicemark.store.migrations import MIGRATIONS
from devicemark.store.setup_file import config_json, parse_config
from devicemark.version import FORMAT_VERSION

SETUP = json.loads((CASES / "release-0.3.0/chat/setup.json").read_text())


def test_every_format_has_a_migration_to_the_next():
    assert len(MIGRATIONS) == FORMAT_VERSION - 1


@pytest.mark.parametrize(
    "path", sorted(CASES.glob("**/setup.json")), ids=lambda path: str(path.parent.relative_to(CASES))
)
def test_a_converted_setup_loses_no_field_and_reads_back_the_same(path):
    old = json.loads(path.read_text())
    config = parse_config(old)
    new = json.loads(json.dumps(config_json(config)))
    assert parse_config(new) == config and new["format_version"] == FORMAT_VERSION
    changed = {name for name in old if new.get(name) != old[name]}
    # A cap on a user's own battery is no longer a deviation.
    assert changed - ({"deviations"} if "own-cap" in str(path) else set()) == {"format_version", "identity"}
    assert len(config.identity.as_json()) >= len(old["identity"].keys() - {"markers", "prompt_opens_thought", "chat"})
    assert config.identity.items_sha256 == old["items_sha256"] and config.identity.model == old["model"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("only arc_easy, piqa", {"code": "only", "text": "arc_easy, piqa"}),
        ("595 of 596 items", {"code": "fewer_items", "count": 595, "bound": 596}),
        (
            "the file of piqa has 3 items, not 1,838",
            {"code": "other_file_size", "text": "piqa", "count": 3, "bound": 1838},
        ),
        ("1 missing reply scored as wrong", {"code": "missing_replies", "count": 1}),
        ("a thinking budget of 1 token", {"code": "budget", "count": 1}),
        ("a thinking budget of 64 tokens, with a message", {"code": "budget_with_message", "count": 64}),
        ("1 replies longer than the cap", {"code": "past_the_cap", "count": 1}),
        ("2 replies capped early, at 256 tokens or fewer", {"code": "capped_early", "count": 2, "bound": 256}),
        ("1 reply capped, yet too short for 4096 tokens", {"code": "capped_but_short", "count": 1, "bound": 4096}),
        ("prompts that lack the model's BOS token", {"code": "no_bos"}),
        ("3 prompts not the battery's", {"code": "other_prompts", "count": 3}),
        ("the best model of all", {"code": "other", "text": "the best model of all"}),
    ],
)
def test_a_deviation_of_format_1_gets_its_code_and_keeps_its_words(written, expected):
    config = parse_config(SETUP | {"deviations": [written]})
    assert config.deviations == [Deviation(**expected)] and config_json(config)["deviations"] == [written]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2 replies hold a thought, so the row is labelled `always`.", {"code": "replies_think", "count": 2}),
        (
            "The replies think between `[THINK]` and `[/THINK]`, so they are split there.",
            {"code": "other_markers", "opener": "[THINK]", "closer": "[/THINK]"},
        ),
        (
            "Warning: 1 reply holds thinking markers with thinking off. Such a reply is scored whole.",
            {"code": "markers_while_off", "count": 1},
        ),
        (
            "Warning: the row is labelled as thinking, but no reply opens a thought with `<think>`. If the model marks "
            "its thoughts in another way, they were scored as answers and the score is wrong: read a reply in "
            "items.jsonl, and run again with --markers OPEN CLOSE.",
            {"code": "no_thoughts"},
        ),
        (
            "1 item has a system prompt that takes the place of the run's.",
            {"code": "item_system_prompts", "count": 1},
        ),
        (
            "Warning: scored in bfloat16, whose rounding changes close picks. Published figures are in float32.",
            {"code": "low_precision", "text": "bfloat16"},
        ),
    ],
)
def test_a_notice_of_format_1_gets_its_code(written, expected):
    assert parse_config(SETUP | {"notices": [written]}).notices == [Notice(**expected)]


def test_the_cap_of_a_users_own_battery_is_no_longer_a_deviation():
    assert [one.code for one in parse_config(SETUP).deviations] == ["limit", "cap"]
    assert [one.code for one in parse_config(SETUP | {"battery_version": "file-0"}).deviations] == ["limit"]
