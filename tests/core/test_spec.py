import json
from pathlib import Path

import pytest

from devicemark.core.spec import RunSpec


def test_a_spec_survives_json():
    given = {"model": Path("m"), "thinking": "both", "thinking_budget": range(0, 20, 8), "limit": "5", "plain": True}
    spec = RunSpec.from_json(given)
    assert spec.as_json() == given | {"model": "m", "thinking_budget": "0,8,16", "limit": 5}
    assert RunSpec.from_json(json.loads(json.dumps(spec.as_json()))) == spec


@pytest.mark.parametrize(
    ("options", "has_switch", "expected"),
    [
        ({}, True, [("off", None, "n")]),
        ({"thinking": "on", "thinking_budget": 8}, True, [("on", 8, "n")]),
        ({"thinking": "both"}, True, [("off", None, "n"), ("on", None, "n__thinking")]),
        ({"thinking": "both"}, False, [("both", None, "n")]),
        (
            {"thinking": "both", "thinking_budget": "none,64,0"},
            True,
            [
                ("off", None, "n"),
                ("on", 0, "n__thinking__budget0"),
                ("on", 64, "n__thinking__budget64"),
                ("on", None, "n__thinking"),
            ],
        ),
    ],
)
def test_a_spec_expands_into_one_for_each_folder(options, has_switch, expected):
    specs = RunSpec.from_json({"model": "m", "name": "n"} | options).expand(has_switch)
    assert [(spec.chat.thinking, spec.thinking_budget, spec.folder.name) for spec in specs] == expected
