"""The README that each run folder carries."""

from devicemark.batteries.bfcl import BFCL_VERSION
from devicemark.core.metrics import Measurement
from devicemark.report.formats import rate, whole
from devicemark.report.markdown import Lines, Table, escaped, markdown, one_line
from devicemark.report.summary import loop_caution, loss_table, remarks, score_table
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import read_speeds

INDEPENDENCE = (
    "Made with devicemark, a project that is independent of DeviceMark (devicemark.github.io) and of Teraformer's "
    "replica of it, whose protocol it follows."
)
LOSSES_HEADING = "## Where the points go"
_GENERATION_ELSEWHERE = (
    "The protocol asks for the model's own chat template and greedy decoding. Nothing here shows that."
)
_CHAT_SCORING = (
    "Thinking counts against the cap. With thinking, only what follows the last closing marker is scored. An item "
    "with no answer counts as wrong. IFEval is the mean of its four strict and loose accuracies. MMLU-Pro and "
    "MATH read the last `\\boxed{}`. A test's interval is Wilson's, and the composite's is a seeded bootstrap."
)
_BFCL_SCORING = (
    "Thinking counts against the cap, and only what follows it is scored. Calls are read in the model's own form, and "
    "matched by BFCL's rules, but an empty or capped reply is never right. A test's interval is Wilson's, and the "
    "composite's is a seeded bootstrap."
)
_LIKELIHOOD_PROTOCOL = (
    "No chat template is used. The model picks the option that it finds likeliest after the context, the first on a "
    "tie. `acc_norm` divides each log-likelihood by the length that the item's `norm` names. Intervals are Wilson's. "
    "The floor is the better of guessing and always giving the commonest label."
)
_SETUP_FIELDS = ("revision", "backend", "device", "dtype", "quantization", "max_tokens", "scoring_version")


def readme(run: RunFolder, with_losses: bool = True) -> str:
    settings = {"model": run.config.model, "battery": run.config.battery_title, "thinking": run.config.thinking}
    settings |= {name: str(value) for name in _SETUP_FIELDS if (value := getattr(run.config, name))}
    lost = loss_table(run) if with_losses else []
    sections = [
        f"# {escaped(run.name)}" + (" (partial run)" if run.deviations else ""),
        markdown(score_table(run), Lines(remarks(run))),
        "\n\n".join([LOSSES_HEADING, markdown(lost), *loop_caution(run.results)]) if lost else "",
        "## Set-up",
        markdown([["setting", "value"], *map(list, settings.items())]),
        f"To repeat it:\n\n    {one_line(run.config.command)}" if run.config.command else "",
        f"## Speed\n\n{markdown(speed_table(speeds))}" if (speeds := read_speeds(run.path)) else "",
        "## Protocol",
        _protocol(run),
        _sources(run),
        "## Check it",
        "    python recompute.py",
        "This needs Python 3.9 or later and nothing else. It computes `scores.json` again from `items.jsonl`. "
        + (
            "`devicemark verify .` also checks the items against their sources, and each verdict against its answer."
            if run.has_text
            else "This copy has no prompts or replies, so its verdicts cannot be derived again."
            if run.config.hash_key
            else "This copy has no prompts or replies, only their hashes, so its verdicts cannot be derived again."
        ),
        INDEPENDENCE,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _protocol(run: RunFolder) -> str:
    if run.is_likelihood:
        return _LIKELIHOOD_PROTOCOL
    sentences = [_generation(run), _BFCL_SCORING if run.metrics.version == BFCL_VERSION else _CHAT_SCORING]
    if run.metrics.samples > 1:
        sentences.append("A score is the mean over all samples, and the intervals take items as their unit.")
    if run.config.system or run.config.system_sha256 or any(one.system or one.system_sha256 for one in run.results):
        sentences.append("A system prompt came before the user message.")
    if run.config.thinking_budget is not None:
        sentences.append("A thought that reached the budget was closed, and the model went on to its answer.")
    if run.has_own_battery and any(result.check for result in run.results):
        sentences.append("Each of the user's own questions is judged by the `check` in its row.")
    return " ".join(sentences)


def _generation(run: RunFolder) -> str:
    if run.config.backend == "replies":
        return _GENERATION_ELSEWHERE
    is_plain = not any(one.messages or one.tools or run.line(one).get("is_conversation") for one in run.results)
    asked = "Each prompt is the one user message in" if is_plain else "Each item's messages and tools go through"
    sampling = run.config.sampling
    decoding = (
        f"tokens are drawn at {sampling.words}, from the seed {sampling.seed}" if sampling else "decoding is greedy"
    )
    return f"{asked} the model's own chat template, and {decoding}, with no penalty."


def speed_table(measurements: list[Measurement]) -> Table:
    def row(entry: Measurement) -> list[str]:
        rates = entry.decode_tokens_per_second, entry.prefill_tokens_per_second
        sizes = entry.time_to_first_token_ms, entry.peak_memory_mb, entry.size_on_disk_mb
        return [entry.device, entry.source, *map(rate, rates), *map(whole, sizes)]

    header = ["device", "source", "decode tok/s", "prefill tok/s", "first token ms", "peak MB", "disk MB"]
    return [header, *map(row, measurements)]


def _sources(run: RunFolder) -> str:
    sources = {(source.dataset, source.revision, source.licence) for source in run.config.data.values()}
    if not sources:
        return ""
    table = markdown([["data set", "revision", "licence"], *map(list, sorted(sources))])
    host = next(iter(run.config.data.values())).host or "the Hugging Face Hub"
    return f"## Sources\n\nThe items belong to the authors of these data sets, on {host}.\n\n{table}"
