"""Question files in the shapes that other tools and data sets have. The questions are our own."""

import csv
import json

import pytest
from support.commands import devicemark, recompute, write_rows

import devicemark as api
from devicemark.batteries import load_battery
from devicemark.tasks.scorer import Scorer

COLOURS = ["red", "green", "blue", "white"]
SKY = "What colour is the sky?"


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def saved(folder, rows, form):
    if form == "jsonl":
        return write_rows(folder / "b.jsonl", rows)
    with (folder / "b.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(
            {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows
        )
    return folder / "b.csv"


def loaded(folder, rows, form="jsonl", columns=None):
    return load_battery(str(saved(folder, rows, form)), columns=columns).items


# The rows, any --columns, and right and wrong replies to the first row.
SHAPES = {
    "gsm8k": (
        [{"question": "Tom has 600 pairs. How many socks?", "answer": "2*600=<<2*600=1200>>1200\n#### 1,200"}],
        None,
        (["He has 1200 socks.", "2 * 600 = 1,200\n#### 1200"], ["600"]),
    ),
    "cmmlu": (
        [{"Question": "天空是什么颜色？", "A": "红色", "B": "绿色", "C": "蓝色", "D": "白色", "Answer": "C"}],
        None,
        (["C", "答案是C。", "C. 蓝色", "蓝色"], ["A", "红色"]),
    ),
    "mmlu": (
        [{"question": SKY, "choices": COLOURS, "answer": 2}, {"question": "Blood?", "choices": COLOURS, "answer": 0}],
        None,
        (["C", "The sky is blue."], ["B", "red or blue"]),
    ),
    "arc": (
        [{"question": SKY, "choices": {"text": COLOURS, "label": list("ABCD")}, "answerKey": "C"}],
        "gold=answerKey",
        (["C) blue"], ["D"]),
    ),
    "the option's text": ([{"prompt": SKY, "options": COLOURS, "gold": "Blue"}], None, (["C"], ["B"])),
    "inspect": (
        [{"input": "Where did Ann leave the key?", "target": "drawer"}],
        None,
        (["She left it in the drawer."], ["In the bath."]),
    ),
    "inspect's number": ([{"input": "2 + 2?", "target": "4"}], None, (["2 + 2 = 4"], ["14"])),
    "inspect's list": ([{"input": "A big cat?", "target": ["lion", "tiger"]}], None, (["A tiger!"], ["A dog."])),
    "evalscope": (
        [{"query": "Capital of Peru?", "response": "Lima"}],
        "prompt=query, gold=response",
        (["It is Lima."], ["Cusco"]),
    ),
    "a final turn": ([{"messages": [user("Capital of Peru?"), assistant("Lima")]}], None, (["Lima."], ["Cusco"])),
    "promptfoo": (
        [{"body": "Greet me in French", "__expected": "icontains: bonjour"}],
        "prompt=body",
        (["**Bonjour** !"], ["Hello"]),
    ),
    "promptfoo's several": (
        [
            {
                "prompt": "Colours?",
                "__expected1": "contains-all:red, 1.5",
                "__expected2": "not-icontains-any: sorry,oops",
            }
        ],
        None,
        (["1.5\nreds"], ["red 125", "Oops: red 1.5", "Red 1.5"]),
    ),
    "promptfoo's plain": (
        [{"prompt": "Say it", "__expected": "one two three four five"}],
        None,
        (["One two three four five."], ["one"]),
    ),
    "promptfoo renamed": ([{"prompt": "Greet", "gold": "starts-with:Hi"}], None, (["Hi there"], ["Oh. Hi"])),
    "several golds": ([{"prompt": "Which city?", "gold": ["NYC", "New York"]}], None, (["nyc", "New York."], ["York"])),
    "several numbers": ([{"prompt": "A root?", "gold": [2, -2], "check": "number"}], None, (["-2", "2"], ["4"])),
    "a list as the value": ([{"prompt": "List", "gold": ["a", "b"], "check": "json"}], None, (['["a","b"]'], ['"a"'])),
    "one check for all": ([{"prompt": "City?", "gold": "Lima"}], "check=contains", (["It is Lima"], ["Cusco"])),
}


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("shape", SHAPES)
def test_right_replies_are_right_and_wrong_ones_wrong(tmp_path, shape, form):
    rows, columns, (right, wrong) = SHAPES[shape]
    with Scorer(items := loaded(tmp_path, rows, form, columns)) as scorer:
        assert [reply for reply in right + wrong if scorer.verdict(items[0], reply).correct] == right


def test_options_are_asked_for_in_the_form_that_their_check_reads(tmp_path):
    row = {"prompt": SKY, "choices": COLOURS, "gold": "C", "n_options": 4}
    built_in, own = loaded(tmp_path, [row | {"test": "mmlu_pro"}, row | {"test": "colours"}])
    assert built_in.test == "mmlu_pro" and built_in.prompt.endswith("in \\boxed{}.")
    assert own.check == "choice"


def test_options_reach_the_prompt_once(tmp_path):
    [item] = loaded(tmp_path, [{"prompt": SKY, "choices": COLOURS[1:3], "gold": "B"}])
    assert item.prompt == f"{SKY}\n\nA. green\nB. blue\n\nAnswer with the letter of the correct option."
    [item] = loaded(tmp_path, [{"prompt": "(A) green (B) blue", "choices": COLOURS[1:3], "gold": "B"}])
    assert (item.prompt, item.check) == ("(A) green (B) blue", "choice")
    [item] = loaded(tmp_path, [{"prompt": SKY, "choices": COLOURS[1:3], "gold": "blue", "check": "contains"}])
    assert (item.prompt, item.gold) == (f"{SKY}\n\nA. green\nB. blue", "blue")
    [item] = loaded(tmp_path, [{"prompt": "Add 20 and 3.", "a": 20, "b": 3, "gold": 23}], "csv")
    assert (item.prompt, item.check) == ("Add 20 and 3.", "exact")


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_every_way_of_writing_a_conversation_gives_the_same_item(tmp_path, form):
    history = [user("I am Ann."), assistant("Hello.")]
    parts = {"role": "User", "content": [{"type": "text", "text": "Who am I?"}]}
    ways = [
        {"messages": [{"role": "system", "content": "Be brief."}, *history, user("Who am I?")]},
        {"messages": [{"role": "developer", "content": "Be brief."}, *history, parts]},
        {"system": "Be brief.", "messages": history, "prompt": "Who am I?"},
        {"system": "Be brief.", "messages": [*history, user("Who am I?")], "prompt": "Who am I?"},
        *[{"system": "Be brief.", "input": [*history, user("Who am I?")]}] * (form == "jsonl"),
    ]
    [[item], *others] = [loaded(tmp_path, [way | {"gold": "Ann"}], form) for way in ways]
    assert [turn.content for turn in item.messages] == ["Be brief.", "I am Ann.", "Hello.", "Who am I?"]
    assert others == [[item]] * len(others)


TOOL = {"name": "dim", "parameters": {"type": "object", "properties": {"to": {"type": "integer"}}, "required": ["to"]}}


@pytest.mark.parametrize(
    ("row", "columns", "words"),
    [
        ({"query": "?", "gold": "a"}, None, "--columns prompt=NAME"),
        ({"prompt": "?", "output": "a"}, None, "--columns gold=NAME"),
        ({"prompt": "?", "gold": "a"}, "prompt=text", "names 'text', which the file lacks"),
        ({"prompt": "?", "gold": "a"}, "text=prompt", "one of our names first"),
        ({"input": "?", "target": "Use queries with bound parameters everywhere."}, None, "is prose"),
        ({"problem": "?", "answer": "2\\sqrt{2}"}, "prompt=problem", "is LaTeX"),
        ({"prompt": "?", "__expected": "llm-rubric: is polite"}, None, "function for --checks"),
        ({"prompt": "?", "choices": COLOURS, "gold": 2}, None, "positions from 0 or positions from 1"),
        ({"prompt": "?", "choices": ["B", "A"], "gold": "A"}, None, "name different options"),
        ({"prompt": "?", "choices": COLOURS, "gold": "E"}, None, "a letter from A to D"),
        ({"prompt": "?", "choices": "red, green", "gold": "A"}, None, "not a list of 2 to 26"),
        ({"prompt": "?", "gold": []}, None, "`gold` is missing"),
        ({"messages": [user("a")], "prompt": "b", "gold": "a"}, None, "not the last turn"),
        ({"messages": [user("a"), assistant("b")], "gold": "a"}, None, "has a `gold` too"),
        ({"input": [user("a"), assistant("Answer:")], "target": "b"}, None, "has a `gold` too"),
        ({"messages": [{"role": "robot", "content": "a"}], "gold": "a"}, None, "turn 1 of `messages`"),
        ({"messages": [user([{"type": "image_url"}])], "gold": "a"}, None, "only text can be asked"),
        ({"messages": "hello", "gold": "a"}, None, "not a list of turns"),
        ({"prompt": "?", "tools": [TOOL, TOOL], "gold": []}, None, "two of its tools"),
        ({"prompt": "?", "tools": [TOOL], "gold": "dimm(to=1)"}, None, "not among its tools"),
        ({"prompt": "?", "tools": [TOOL], "gold": "dim()"}, None, "lacks to"),
        ({"prompt": "?", "tools": [TOOL], "gold": "dim(to='1')"}, None, "its type is integer"),
        ({"prompt": "?", "tools": [TOOL], "gold": "dim(1)"}, None, "has no name"),
        ({"prompt": "?", "gold": "a", "check": "polite"}, None, "give --checks"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, row, columns, words):
    with pytest.raises(api.DevicemarkError) as error:
        loaded(tmp_path, [row], columns=columns)
    assert words in str(error.value)


def logged(doc_id, question, target, *replies, **more):
    """As lm-eval's evaluation tracker writes a sample."""
    return {
        "doc_id": doc_id,
        "doc": {"question": question, "answer": target},
        "target": target,
        "arguments": {"gen_args_0": {"arg_0": f"Question: {question}\nAnswer:", "arg_1": {"until": ["Question:"]}}},
        "resps": [list(replies)],
        "filtered_resps": ["[invalid]"],
        "filter": "strict-match",
        "metrics": ["exact_match"],
        "exact_match": 0.0,
    } | more


LOG = [logged(0, "2 + 2?", "It is 4.\n#### 4", " That is 4."), logged(1, "3 + 3?", "#### 6", " 7")]


def test_score_takes_an_lm_eval_log_as_its_own_battery(tmp_path):
    log = write_rows(tmp_path / "samples.jsonl", LOG + [row | {"filter": "flexible-extract"} for row in LOG])
    run = api.score(log, name="log", out=tmp_path)
    assert [(row["key"], row["correct"]) for row in run.items] == [("0", True), ("1", False)]
    assert "AGREE" in recompute(run.path) and api.verify(run, battery=log)["status"] == "sound"


def test_an_lm_eval_log_is_matched_to_a_battery_and_other_prompts_are_stated(tmp_path):
    rows = [{"prompt": "3 + 3?", "gold": 7, "check": "number"}, {"prompt": "2 + 2?", "gold": 5, "check": "number"}]
    battery, log = write_rows(tmp_path / "b", rows), write_rows(tmp_path / "samples.jsonl", LOG)
    run = api.score(log, battery=battery, name="log", out=tmp_path)
    assert ([row["correct"] for row in run.items], run.setup["deviations"]) == ([True, False], [])
    write_rows(log, [row | {"arguments": [["Something else", {}]]} for row in LOG])
    assert "not the battery's" in api.score(log, battery=battery, name="other", out=tmp_path).setup["deviations"][0]


def test_an_lm_eval_logs_repeats_are_samples_and_its_likelihoods_are_refused(tmp_path):
    log = write_rows(tmp_path / "samples.jsonl", [logged(0, "2 + 2?", "4", "4", "5", "4", "4")])
    assert api.score(log, name="log", out=tmp_path).scores["composite"]["value"] == 0.75
    write_rows(log, [logged(0, "2 + 2?", "4", ["-1.5", "False"])])
    assert "holds no generated reply" in devicemark("score", log, "--name", "x", "--out", tmp_path, code=2).stderr
