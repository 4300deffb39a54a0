import json
from collections import Counter

import pytest
from support import solvers

from devicemark.batteries import load_battery
from devicemark.checks.ifeval_arguments import NEEDS_PUNKT, instruction_problem
from devicemark.tasks.scorer import Scorer

SENTENCES = {
    "en": "we walked to the old house on the hill and then we had some food with our friends there",
    "de": "wir gingen zu dem alten Haus auf dem Hügel und dann haben wir dort mit unseren Freunden gegessen",
    "fr": "nous avons marché vers la vieille maison sur la colline et nous avons mangé avec nos amis",
    "es": "caminamos hasta la casa vieja de la colina y luego comimos allí con nuestros amigos",
    "it": "abbiamo camminato fino alla vecchia casa sulla collina e poi abbiamo mangiato con i nostri amici",
    "ru": "мы пошли к старому дому на холме и потом поели там вместе с нашими друзьями",
    "pt": "nós caminhamos até a velha casa na colina e depois comemos lá com os nossos amigos então",
}


def items_of(test, seed):
    return [item for item in load_battery("fresh", seed=seed).items if item.test == test]


def solved(item):
    question = item.prompt.partition("\n\nA. ")[0].partition("\n\nSolve it")[0]
    return getattr(solvers, item.key.partition("-")[0])(question)


def test_a_seed_fixes_596_distinct_items_and_another_gives_others():
    first, second = load_battery("fresh"), load_battery("fresh", seed=1)
    assert first.prompts_hash == "4aec82f5f55826708b1a1055f823075ba45725f7fe2843ec67b31652fa493752", (
        "a changed generator needs a new battery version"
    )
    assert len({item.prompt for item in first.items}) == len({item.id for item in first.items}) == 596
    assert len({item.prompt for item in first.items} & {item.prompt for item in second.items}) < 15


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_each_gold_is_reached_by_an_independent_route(seed):
    for item in items_of("math", seed):
        assert solvers.value_of(item.gold) == solved(item), item
    for item in items_of("mmlu_pro", seed):
        options, right = [line.split(". ", 1) for line in item.prompt.split("\n\n")[-2].splitlines()], solved(item)
        assert [letter for letter, option in options if option == str(right)] == [item.gold], item


def test_no_letter_is_a_good_guess():
    golds = Counter(item.gold for seed in range(5) for item in items_of("mmlu_pro", seed) if item.n_options == 10)
    assert max(golds.values()) / golds.total() < 0.14


def obedient_reply(item):
    rules = {name.split(":")[1]: given for name, given in zip(item.instruction_ids, item.kwargs, strict=True)}
    given = {name: value for arguments in item.kwargs for name, value in arguments.items()}
    sentence = SENTENCES[given.get("language", "en")]
    long_enough = rules.get("number_words", {}).get("relation") == "at least"
    words = [sentence] * (30 if long_enough else 3)
    words += [*given.get("keywords", []), *[given.get("keyword")] * given.get("frequency", 0)]
    words += ["[x]"] * given.get("num_placeholders", 0) + ["*so*"] * given.get("num_highlights", 0)
    words += ["<<so>>"] * ("title" in rules)
    if given.get("let_relation") == "at least":
        words.append(given["letter"] * given["let_frequency"])
    text = " ".join(words) + "\n* so" * given.get("num_bullets", 0)
    text += "".join(f"\n{given['section_spliter']} {nth + 1}\nso" for nth in range(given.get("num_sections", 0)))
    divider = f"\n\n{given['first_word']} so" if "first_word" in given else "\n***\nso"
    text += divider * (given.get("num_paragraphs", 1) - 1) + "\n******\nso" * ("two_responses" in rules)
    text = "\n".join(filter(None, [given.get("prompt_to_repeat"), text, given.get("postscript_marker")]))
    text = f"{text} {given.get('end_phrase', '')}".strip()
    text = text.upper() if "english_capital" in rules else text.lower() if "english_lowercase" in rules else text
    return json.dumps(text) if "json_format" in rules else f'"{text}"' if "quotation" in rules else text


@pytest.mark.parametrize("seed", [0, 1])
def test_each_ifeval_item_can_be_satisfied_and_needs_no_punkt(seed):
    items = items_of("ifeval", seed)
    with Scorer(items) as scorer:
        for item in items:
            assert not NEEDS_PUNKT & set(item.instruction_ids)
            assert not any(map(instruction_problem, item.instruction_ids, item.kwargs))
            assert scorer.verdict(item, obedient_reply(item)).as_json()["correct"], item
        assert sum(scorer.verdict(item, "Well, no. It is Late.").as_json()["correct"] for item in items) < 30
