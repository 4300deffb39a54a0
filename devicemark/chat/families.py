"""What is known of the ways that models think. A new family is a row here."""

from dataclasses import dataclass, field

from devicemark.support.data import Json


@dataclass(frozen=True)
class Markers:
    open: str
    close: str

    @property
    def opener(self) -> str:
        """The opening marker without the line end that a model may leave out."""
        return self.open.strip()


@dataclass(frozen=True)
class Switch:
    """Template arguments that turn thinking on and off. The key `system` stands for a system message."""

    name: str
    on: Json = field(default_factory=dict)
    off: Json = field(default_factory=dict)
    # Words that the template's source must contain, for a switch that would change any template's output.
    needs: tuple[str, ...] = ()


THINK = Markers("<think>", "</think>")
GEMMA = Markers("<|channel>thought\n", "<channel|>")
EXAONE = Markers("<thought>", "</thought>")
OPEN_THINKER = Markers("<|begin_of_thought|>", "<|end_of_thought|>")
MINISTRAL = Markers("[THINK]", "[/THINK]")
HARMONY = Markers("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
# The closing marker also opens the answer's wrapper.
APRIEL = Markers("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]")
MARKERS = (
    THINK,
    GEMMA,
    EXAONE,
    MINISTRAL,
    Markers("<seed:think>", "</seed:think>"),  # Seed-OSS
    HARMONY,  # gpt-oss
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),  # Command A
    Markers("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    OPEN_THINKER,
    Markers("◁think▷", "◁/think▷"),  # Kimi-VL
    APRIEL,
)
# Granite 3.2. Any model may write these words, so they are markers only where a template or the replies show it.
PROSE = Markers("Here is my thought process:", "Here is my response:")
KNOWN_MARKERS = (*MARKERS, PROSE)

# Other ways in which a family writes its markers: a pattern, and what it stands for.
MARKER_VARIANTS = {
    HARMONY: (
        # A header may name a recipient or a format. Only the final channel holds the answer.
        (r"<\|channel\|>\s*final[^<]*(<\|constrain\|>[^<]*)?<\|message\|>", "<|channel|>final<|message|>"),
        (r"<\|channel\|>(?!final)[^<]*(<\|constrain\|>[^<]*)?<\|message\|>", HARMONY.open),
        (r"<\|end\|>\s*<\|start\|>[^<]*<\|channel\|>", "<|end|><|start|>assistant<|channel|>"),
        (r"(<\|channel\|>final<\|message\|>(?:(?!<\|channel\|>)[\s\S])*)<\|end\|>\s*\Z", r"\1"),
    ),
    PROSE: ((r"Here['’]s my (thought process|response):", r"Here is my \1:"),),
}

# The space before and after a closing marker, where the template does not show it. Other families have none.
CLOSING_SPACE = {
    THINK: ("\n", "\n\n"),
    GEMMA: ("\n", ""),
    EXAONE: ("\n", "\n\n"),
    OPEN_THINKER: ("\n\n", "\n\n"),
    PROSE: ("\n\n", ""),
}
# Granite 3.3 has Qwen's markers, but other spacing.
CLOSING_SPACE_BY_TEMPLATE = {"<response>": ("", "")}

SWITCHES = (
    Switch("enable_thinking", {"enable_thinking": True}, {"enable_thinking": False}),
    Switch("thinking", {"thinking": True}, {"thinking": False}),  # Granite 3.3
    Switch("thinking_budget", {}, {"thinking_budget": 0}),  # Seed-OSS
    Switch("reasoning_effort", {"reasoning_effort": "high"}, {"reasoning_effort": "none"}, ("[THINK]",)),  # Mistral
    Switch("system", {"system": "/think"}, {"system": "/no_think"}, ("/no_think",)),  # Nemotron Nano 2
)

# A default system prompt that holds these words instructs the model to think in every reply.
THINKING_INSTRUCTIONS = {"Valid channels: analysis": HARMONY, "[THINK]": MINISTRAL}

# What a family puts around its answer. `markers.py` knows others by their names.
WRAPPERS = (
    ("<response>", "</response>"),  # Granite 3.3
    ("<answer>", "</answer>"),  # Hunyuan
    ("<|channel|>final<|message|>", ""),  # gpt-oss, when it skips the thought
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),  # Command A
    ("<|begin_of_solution|>", "<|end_of_solution|>"),  # OpenThinker
)

# For replies that come with no tokenizer. The second kind has other uses, so it counts only at the very end.
COMMON_STOP_TOKENS = (
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<turn|>",
    "<|return|>",
    "<|user|>",
    "[|endofturn|]",
    "<seed:eos>",
    "<|assistant_end|>",
    "<|END_OF_TURN_TOKEN|>",
    "<｜end▁of▁sentence｜>",
    "<｜hy_place▁holder▁no▁2｜>",
)
TRAILING_STOP_TOKENS = ("</s>", "<|end|>", "<eos>")
# A turn that calls a tool may end on one of these instead.
TOOL_STOP_TOKENS = ("<|tool_response>", "<start_function_response>", "<|eom_id|>", "<|observation|>")

PROBE_QUESTION = "What is 17 times 23?"
PROBE_TOKENS = 32
