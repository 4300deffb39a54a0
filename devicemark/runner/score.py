"""`devicemark score` on replies that were made elsewhere."""

from dataclasses import replace
from pathlib import Path

from devicemark.batteries import load_chat_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.split import Splitter
from devicemark.core.config import ChatConfig, RunConfig, RunIdentity
from devicemark.core.notices import Deviation
from devicemark.core.options import DEFAULT_OUT, BatteryOptions, ModelOptions, ScoreOptions
from devicemark.core.protocol import DEFAULT_BATTERY, PROTOCOL_CAP
from devicemark.core.reply import Reply
from devicemark.core.wording import listed
from devicemark.inputs.lm_eval_log import is_log_file
from devicemark.inputs.replies_file import Source, in_battery_order, read_replies, source_name
from devicemark.inputs.system_prompt import read_system_prompt
from devicemark.runner.command import command_line, public_row_name
from devicemark.runner.grade import grade, grade_all
from devicemark.runtimes import read_vocabulary
from devicemark.runtimes.base import public_name
from devicemark.store.deviations import cap_violations
from devicemark.store.folder import RunFolder
from devicemark.store.items import read_result
from devicemark.store.journal import Replies, replies_hash
from devicemark.store.naming import folder_path
from devicemark.store.writer import FolderWriter, Target
from devicemark.support.data import text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


def score_replies(source: Source, options: ScoreOptions, asked: BatteryOptions, reporter: Reporter) -> RunFolder:
    if not options.name:
        raise DevicemarkError("The row needs a name. Give --name NAME.")
    if options.model and options.prompt_opens_thought:
        raise DevicemarkError(
            "The model's template says whether the prompt opens a thought. "
            "Give only one of --model and --prompt-opens-thought."
        )
    if options.prompt_opens_thought and options.thinking != "on":
        raise DevicemarkError("--prompt-opens-thought needs thinking. Add --thinking on.")
    if isinstance(source, Path) and asked.battery == DEFAULT_BATTERY and is_log_file(source):
        asked = replace(asked, battery=str(source))
    battery = load_chat_battery(asked, reporter)
    is_own_battery = isinstance(source, Path) and source.resolve() == Path(asked.battery).expanduser().resolve()
    read = read_replies(source, battery.items, read_system_prompt(options), is_own_battery)
    for warning in read.warnings:
        reporter.warn(warning)
    replies = list(read.replies.values())
    if options.thinking is None and Splitter(False).unexpected_thoughts(replies)[1] * 2 > len(replies):
        options = replace(options, thinking="on")
        reporter.say("Most replies hold a thought, so they are scored as with --thinking on.")
    if options.model:
        profile = _profile_of_model(options.model, options.thinking == "on", replies)
    else:
        profile = Profile("switchable", prompt_opens_thought=options.prompt_opens_thought or None)
    ordered = in_battery_order(source_name(source), read, battery, options.missing_as_wrong)
    file_name = source.name if isinstance(source, Path) else "REPLIES"
    others = [Deviation(code="other_prompts", count=read.other_prompts)] if read.other_prompts else None
    return write_scored(file_name, ordered, battery, profile, options, asked, others)


def write_scored(
    file_name: str,
    replies: Replies,
    battery: Battery,
    profile: Profile,
    options: ScoreOptions,
    asked: BatteryOptions,
    foreign_deviations: list[Deviation] | None = None,
) -> RunFolder:
    """`foreign_deviations` is given for the replies of another tool's folder or log."""
    thinking, system = options.thinking == "on", read_system_prompt(options)
    model = public_name(options.model) if options.model else None
    resolved = {"model": model, "system_file": system and "system.txt"}
    config = RunConfig(
        **battery.describe(),
        limit_rule=battery.limit_rule,
        model=model or public_row_name(str(options.name)),
        revision=None,
        backend="replies",
        dtype=None,
        thinking=profile.label(thinking),
        max_tokens=options.max_tokens,
        chat=ChatConfig(**profile.describe()),
        notices=[],
        resumed_items=0,
        command=command_line(["score", file_name], [options, asked], resolved),
    )
    if system:
        config.system, config.system_sha256 = system, text_hash(system)
    if len(replies) > len(battery.items):
        config.samples = len(replies) // len(battery.items)
    if foreign_deviations is not None:
        config.deviations, config.counts_from_text = foreign_deviations, True
    identity = RunIdentity(
        **config.model_dump(include=set(RunIdentity.model_fields), exclude_unset=True),
        **profile.identity_fields(),
        markers=profile.describe()["markers"],
        prompt_opens_thought=profile.prompt_opens_thought,
        thinking_switched_on=config.thinking == "on",
        replies_sha256=replies_hash(replies),
    )
    path, splitter = folder_path(Path(options.out or DEFAULT_OUT), options.name, []), profile.splitter(thinking)
    with Scorer(battery.items, data_folder(asked.data_dir), asked.checks) as scorer:
        if options.max_tokens != PROTOCOL_CAP and foreign_deviations is None:
            _check_stated_cap(battery, replies, splitter, scorer, options.max_tokens)
        with FolderWriter(Target(path, identity)) as writer:
            writer.begin(config)
            writer.append(replies)
            return writer.finish(grade_all(writer.config, battery.items, replies, splitter, scorer))


def _profile_of_model(model: str, thinking: bool, replies: list[Reply]) -> Profile:
    vocabulary = read_vocabulary(ModelOptions(model))
    profile = read_profile(chat_template(vocabulary, model), vocabulary)
    if not profile.needs_probe:
        return profile
    # With no model to probe, its replies show whether it thinks.
    probed = [profile.after_probe((reply.text or "").lstrip()[:40]) for reply in replies]
    thinkers = [one for one in probed if one.mode == "always"]
    if len(thinkers) * 2 > len(replies) or (thinkers and thinking):
        return thinkers[0]
    markers, count = Splitter(False).unexpected_thoughts(replies)
    if count:
        return replace(profile, mode="always", markers=markers, prompt_opens_thought=None if markers else False)
    if thinking:
        raise DevicemarkError(f"{model} has no thinking mode, and no reply opens a thought. Use --thinking off.")
    return profile


def _check_stated_cap(battery: Battery, replies: Replies, splitter: Splitter, scorer: Scorer, cap: int) -> None:
    """Only a cap that the user states is refused. Replies that contradict the default make a partial run."""
    items = {item.id: item for item in battery.items}
    results = [read_result(grade(items[item[:2]], None, reply, splitter, scorer)) for item, reply in replies.items()]
    if found := cap_violations(results, cap, counts_from_text=False):
        raise DevicemarkError(
            f"These replies were not written under a cap of {cap} tokens: {listed(found)}. --max-tokens states "
            "the cap that the model had, and cuts nothing. Give that cap, or leave it out."
        )
