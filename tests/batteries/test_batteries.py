import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.commands import devicemark, finish, refusal, start, write_rows
from support.thinker import BATTERY

from devicemark.batteries import load_battery
from devicemark.support import files
from devicemark.support.process import free_port

PROMPT_HASHES = {
    "replica-v1": "1d7e72dfdbddb1303bc7339c66c6518eb9ec7c06efdcb8f8bcec86bcbd06061f",
    "devicemark-v0": "311b2e33af20c43f95948611a90b31c61c220c2390c50fe3ebff5164300565dc",
}


@pytest.mark.parametrize("name", PROMPT_HASHES)
def test_the_published_batteries_are_reproduced_byte_for_byte(name, data_dir):
    battery = load_battery(name, data_dir)
    assert battery.prompts_hash == PROMPT_HASHES[name]
    assert Counter(item.test for item in battery.items) == {"ifeval": 300, "mmlu_pro": 196, "math": 100}


def test_the_frozen_ids_are_the_drawn_ones(data_dir):
    tool = Path(__file__).parents[2] / "tools" / "draw_replica_ids.py"
    assert subprocess.run([sys.executable, tool]).returncode == 0


def test_the_limit_of_a_format_1_folder_is_shared_among_the_tests_and_spread_over_their_groups():
    battery = load_battery("fresh")
    for limit in (1, 2, 3, 7, 24, 595):
        assert len({item.id for item in battery.limited(limit, "stratified").items}) == limit
    items = battery.limited(24, "stratified").items
    assert Counter(item.test for item in items) == {"ifeval": 12, "mmlu_pro": 8, "math": 4}
    assert len({item.group for item in items if item.test == "mmlu_pro"}) == 8
    assert len({item.test for item in battery.limited(3, "stratified").items}) == 3
    assert battery.limited(9999).limit is None


def test_data_that_cannot_be_had_names_both_ways_out(tmp_path):
    away = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": str(tmp_path), "DEVICEMARK_DATA_DIR": ""}
    said = finish(start("prompts", env=os.environ | away), 2)
    assert "access to the Hub" in said and "--data-dir" in said


def test_data_with_another_hash_is_refused(tmp_path):
    (tmp_path / "google/IFEval").mkdir(parents=True)
    (tmp_path / "google/IFEval/ifeval_input_data.jsonl").write_text("{}")
    assert "sha256" in refusal("prompts", "--data-dir", tmp_path)


LINES = [json.dumps(row | {"prompt": row["prompt"] + " é\u2028"}, ensure_ascii=False) for row in BATTERY]
SAVED_AS = {
    "BOM, CRLF and blank lines": ("\ufeff" + "\r\n\r\n".join(LINES)).encode(),
    "CR": "\r".join(LINES).encode(),
    "UTF-16": "\n".join(LINES).encode("utf-16"),
    "an array": json.dumps([json.loads(line) for line in LINES], indent=2).encode(),
    "other spellings": "\n".join(LINES).replace("mmlu_pro", "MMLU-Pro").replace('"key"', '"x": 1, "Key"').encode(),
    "numbers": "\n".join(LINES).replace('"gold": "5"', '"gold": 5.0').replace(": 2}", ': "2"}').encode(),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_battery_is_the_same_however_it_was_saved(how, tmp_path):
    (tmp_path / "plain").write_bytes("\n".join(LINES).encode())
    (tmp_path / "saved").write_bytes(SAVED_AS[how])
    assert load_battery(str(tmp_path / "saved")).items == load_battery(str(tmp_path / "plain")).items


def test_prompts_prints_piped_with_keys_as_strings(tmp_path):
    said = devicemark("prompts", "--battery", write_rows(tmp_path / "b", [BATTERY[3] | {"key": 7}])).stdout
    assert json.loads(said) == {"test": "math", "key": "7", "prompt": BATTERY[3]["prompt"]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"test": "math", ', "not valid JSON"),
        ("7", "not a JSON object"),
        (BATTERY[3], "repeated"),
        (BATTERY[3] | {"test": None}, "`test` is missing"),
        (BATTERY[3] | {"key": ""}, "`key` is missing"),
        (BATTERY[3] | {"gold": None}, "`gold` is missing"),
        (BATTERY[1] | {"gold": "C"}, "from A to B"),
        (BATTERY[1] | {"n_options": None}, "`n_options`"),
        (BATTERY[0] | {"instruction_id_list": ["no:such"]}, "unknown instruction"),
        (BATTERY[0] | {"instruction_id_list": ["keywords:existence"]}, "needs `keywords`"),
        (BATTERY[3] | {"prompt": "x" * files.MAX_ROW_CHARS}, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_line_is_named(line, cause, tmp_path):
    (tmp_path / "b").write_text(f"{json.dumps(BATTERY[3])}\n\n{line if isinstance(line, str) else json.dumps(line)}\n")
    said = refusal("prompts", "--battery", tmp_path / "b")
    assert "line 3" in said and cause in said


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "b").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    assert "512 MiB" in refusal("prompts", "--battery", tmp_path / "b")
