"""Writing tasks with one to three rules that IFEval's checkers can test, and that can all be met at once."""

from collections.abc import Callable
from itertools import combinations
from random import Random

from devicemark.support.data import Json

Rule = tuple[str, Json]
_FORMS = (
    "a short story about", "a blog post about", "an advert for a film about", "a letter to a friend about",
    "a news report about", "a poem about", "a beginner's guide to", "a speech about", "a diary entry about",
    "a quiz-show introduction to", "a museum label about", "a podcast opening about",
)  # fmt: skip
_TOPICS = (
    "keeping bees on a roof", "a night train", "repairing an old bicycle", "the first day of a new job", "tide pools",
    "baking bread without an oven", "a lighthouse keeper", "learning chess late in life", "a flooded library",
    "growing tomatoes indoors", "a village radio station", "mapping a cave", "a lost suitcase", "wind turbines",
    "a robot that sorts post", "camping in the rain", "the last video shop", "migrating geese", "a street market",
    "building a canoe", "a power cut", "an amateur orchestra", "desert fog", "moving house by boat", "a seed bank",
)  # fmt: skip
_WANTED_WORDS = ("lantern", "harvest", "copper", "whisper", "meadow", "signal", "velvet", "anchor", "pebble", "ribbon")
_COMMON_WORDS = ("very", "good", "like", "just", "really", "people", "time", "new", "great", "can", "will", "but")
_ENDINGS = ("That is all for now.", "What would you do next?", "Thank you for reading.", "More on this another day.")
_LANGUAGES = {"de": "German", "fr": "French", "es": "Spanish", "it": "Italian", "ru": "Russian", "pt": "Portuguese"}


def _rule(text: str, **choices: tuple[object, ...] | range) -> Callable[[Random], Rule]:
    def rule(rng: Random) -> Rule:
        arguments = {name: rng.choice(values) for name, values in choices.items()}
        return text.format(**arguments), arguments

    return rule


def _words(text: str, name: str, pool: tuple[str, ...]) -> Callable[[Random], Rule]:
    def rule(rng: Random) -> Rule:
        words = rng.sample(pool, rng.randint(2, 3))
        return text.format(", ".join(f'"{word}"' for word in words)), {name: words}

    return rule


def _language(rng: Random) -> Rule:
    code = rng.choice(list(_LANGUAGES))
    return f"Write it entirely in {_LANGUAGES[code]}, with no other language.", {"language": code}


_EITHER_WAY = ("at least", "less than")
RULES: dict[str, Callable[[Random], Rule]] = {
    "keywords:existence": _words("Include each of these words: {}.", "keywords", _WANTED_WORDS[:6]),
    "keywords:frequency": _rule(
        'Use the word "{keyword}" {relation} {frequency} times.',
        keyword=_WANTED_WORDS[6:], relation=("at least",), frequency=range(2, 6),
    ),
    "keywords:forbidden_words": _words("Do not use any of these words: {}.", "forbidden_words", _COMMON_WORDS),
    "keywords:letter_frequency": _rule(
        'The letter "{letter}" must appear {let_relation} {let_frequency} times.',
        letter=("j", "q", "z"), let_relation=_EITHER_WAY, let_frequency=range(3, 9),
    ),
    "language:response_language": _language,
    "length_constraints:number_paragraphs": _rule(
        "Write exactly {num_paragraphs} paragraphs, with the divider *** between each two.", num_paragraphs=range(2, 6)
    ),
    "length_constraints:number_words": _rule(
        "Your reply must have {relation} {num_words} words.", relation=_EITHER_WAY, num_words=range(100, 351, 25)
    ),
    "length_constraints:nth_paragraph_first_word": _rule(
        "Write exactly {num_paragraphs} paragraphs, with one blank line between each two and nowhere else. "
        'Paragraph {nth_paragraph} must start with the word "{first_word}".',
        num_paragraphs=(3, 4, 5), nth_paragraph=(2, 3), first_word=("meanwhile", "later", "nobody", "outside"),
    ),
    "detectable_content:number_placeholders": _rule(
        "Include at least {num_placeholders} placeholders in square brackets, such as [name].",
        num_placeholders=range(2, 7),
    ),
    "detectable_content:postscript": _rule(
        "Add a postscript that starts with {postscript_marker}", postscript_marker=("P.S.", "P.P.S")
    ),
    "detectable_format:number_bullet_lists": _rule(
        'Include exactly {num_bullets} bullet points, each on a line that starts with "* ".', num_bullets=range(2, 8)
    ),
    "detectable_format:number_highlighted_sections": _rule(
        "Highlight at least {num_highlights} phrases in Markdown, as in *this phrase*.", num_highlights=range(2, 6)
    ),
    "detectable_format:multiple_sections": _rule(
        'Divide it into {num_sections} parts, headed "{section_spliter} 1", "{section_spliter} 2" and so on.',
        num_sections=range(2, 6), section_spliter=("Section", "PART", "Chapter"),
    ),
    "detectable_format:json_format": _rule("Your whole reply must be valid JSON."),
    "detectable_format:title": _rule("Give it a title in double angle brackets, such as <<my title>>."),
    "combination:two_responses": _rule("Give two different versions, with six asterisks between them: ******"),
    "combination:repeat_prompt": _rule(
        "Begin your reply by repeating the first sentence of this request exactly, with nothing before it."
    ),
    "startend:end_checker": _rule(
        "End with exactly these words, and nothing after them: {end_phrase}", end_phrase=_ENDINGS
    ),
    "startend:quotation": _rule("Put your whole reply inside double quotation marks."),
    "change_case:english_capital": _rule("Write in English, in capital letters only."),
    "change_case:english_lowercase": _rule("Write in English, in lower-case letters only."),
    "punctuation:no_comma": _rule("Do not use any commas."),
}  # fmt: skip

# No item takes two rules from one of these sets: they contradict each other, or one makes the other a trap.
_EXCLUSIVE = (
    "number_paragraphs nth_paragraph_first_word multiple_sections number_bullet_lists two_responses json_format",
    "english_capital english_lowercase response_language multiple_sections json_format repeat_prompt",
    "quotation repeat_prompt json_format",
    "end_checker postscript json_format two_responses response_language",
    "existence frequency response_language",
    "forbidden_words repeat_prompt response_language",
    "letter_frequency repeat_prompt response_language",
    "nth_paragraph_first_word response_language",
    "number_highlighted_sections number_bullet_lists",
)
_CLASHES = {frozenset(pair) for names in _EXCLUSIVE for pair in combinations(names.split(), 2)}


def _clash(one: str, other: str) -> bool:
    return one == other or frozenset(name.split(":")[1] for name in (one, other)) in _CLASHES


def request(rng: Random, first: str, count: int) -> tuple[str, dict[str, Json]]:
    """A prompt, and the arguments of each of its `count` rules."""
    names = [first]
    while len(names) < count:
        names.append(rng.choice([name for name in RULES if not any(_clash(name, taken) for taken in names)]))
    task = f"Write {rng.choice(_FORMS)} {rng.choice(_TOPICS)}."
    rules = {name: RULES[name](rng) for name in names}
    arguments = {
        name: {"prompt_to_repeat": task} if name == "combination:repeat_prompt" else given
        for name, (_, given) in rules.items()
    }
    return "\n".join([task, *(text for text, _ in rules.values())]), arguments
