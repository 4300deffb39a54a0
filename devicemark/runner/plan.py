"""The planner: from a spec to its folders, and to the jobs that fill them. No weights are loaded here."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Self

from devicemark.batteries import is_likelihood, load_chat_battery
from devicemark.batteries.battery import Battery, battery_suffixes
from devicemark.batteries.sources import data_folder
from devicemark.core.config import LimitRule, RunIdentity
from devicemark.core.options import BatteryOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.spec import RunSpec
from devicemark.inputs.system_prompt import read_system_prompt
from devicemark.runner.chat_run import ChatRun
from devicemark.runner.generate import generate_chat
from devicemark.runner.job import Job
from devicemark.runtimes import open_runtime
from devicemark.runtimes.base import Runtime
from devicemark.runtimes.local import LocalBackend
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.store.naming import folder_path, with_hash
from devicemark.store.writer import Target
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer

if TYPE_CHECKING:
    from devicemark.likelihood.suites import Suite


class Planner:
    """The specs that it plans share their batteries and scorers."""

    def __init__(self, reporter: Reporter, in_memory: ModelFiles | None = None) -> None:
        """`in_memory` is a model that the caller has loaded, which the specs then only name."""
        self._reporter, self._in_memory, self._scorers = reporter, in_memory, ExitStack()
        self._batteries: dict[tuple[BatteryOptions, LimitRule], tuple[Battery, Scorer]] = {}
        self._suites: dict[tuple[BatteryOptions, str | None, LimitRule], Suite] = {}
        # The folders of this command's earlier models. A later one may have the same name.
        self.taken: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scorers.close()

    @contextmanager
    def plan(self, spec: RunSpec, reporter: Reporter) -> Iterator[list[Job]]:
        """It raises for whatever can be known to fail. The model stays open inside the block."""
        if not spec.model.model.strip():
            raise DevicemarkError("No model was given. Give --model a Hub id, a folder or a GGUF file.")
        plan = self._plan_suite if is_likelihood(spec.battery.battery) else self._plan_chat
        with ExitStack() as runtimes:
            jobs = plan(spec, "prefix", runtimes, reporter)
            targets = [run.target for job in jobs for run in job.runs]
            begun = [config for target in targets if (config := target.begun())]
            # A run keeps the items and the dtype that it began with, even if the default on this machine is another.
            is_stratified = any(config.limit_rule == "stratified" for config in begun) and not spec.stop.given()
            dtype = next((config.dtype for config in begun if config.backend == "transformers"), None)
            is_default = spec.runtime.dtype in (None, "auto") and targets[0].identity.backend == "transformers"
            if has_other_dtype := is_default and dtype not in (None, targets[0].identity.dtype):
                spec = spec.with_options(dtype=dtype)
            if is_stratified or has_other_dtype:
                jobs = plan(spec, "stratified" if is_stratified else "prefix", runtimes, reporter)
            yield jobs

    def _plan_chat(self, spec: RunSpec, rule: LimitRule, runtimes: ExitStack, reporter: Reporter) -> list[Job]:
        spec.likelihood.refuse("to a chat battery")
        system, (battery, scorer) = read_system_prompt(spec.system), self._battery(spec.battery, rule)
        runtime = runtimes.enter_context(closing(open_runtime(spec, reporter, self._in_memory)))
        _check_budgets_apply(spec, runtime)
        if battery.has_tools:
            runtime.expect_tools()
        spec = replace(spec, sampling=spec.sampling.with_recommended(runtime.generation_config, runtime.info.model))
        runs = [
            ChatRun(one, self._chat_target(one, runtime, battery, system), runtime, battery, system, scorer, reporter)
            for one in spec.expand(has_switch=runtime.profile.mode == "switchable")
        ]
        groups = [list(group) for _, group in groupby(runs, lambda run: run.thinking)]
        runtime.check_fit([group[0].request(item) for group in groups for item in battery.order.items()])
        return [_chat_job(group, reporter) for group in ([runs] if spec.stop.given() else groups)]

    def _chat_target(self, spec: RunSpec, runtime: Runtime, battery: Battery, system: str | None) -> Target:
        info, cap, budget = runtime.info, spec.chat.max_tokens, spec.thinking_budget
        identity = RunIdentity(
            **runtime.identity_fields(),
            battery_version=battery.version,
            limit=battery.limit,
            items_sha256=battery.describe()["items_sha256"],
            thinking_switched_on=runtime.profile.label(spec.chat.thinking == "on") == "on",
            system_sha256=system and text_hash(system),
            max_tokens=cap,
            thinking_budget=budget,
            budget_message=spec.budget.budget_message,
            markers=list(spec.chat.markers) if spec.chat.markers and budget is not None else None,
        )
        if spec.sampling.settings:
            identity.sampling, identity.samples = spec.sampling.settings, spec.sampling.samples
        name = [info.stem, *["thinking"] * identity.thinking_switched_on, *info.suffixes, *battery.suffixes]
        if cap != PROTOCOL_CAP:
            name.append(f"max{cap}")
        if identity.system_sha256:
            name.append(f"system-{identity.system_sha256[:8]}")
        # With no switch the mode decides no prompt, so a run that was begun as `none` may turn out to think.
        modes = {} if runtime.profile.switch else {"thinking_mode": "none"}
        return self._target(
            spec, name + spec.sampling.suffixes + spec.budget_suffixes, identity, info.format_1_values | modes
        )

    def _plan_suite(self, spec: RunSpec, rule: LimitRule, runtimes: ExitStack, reporter: Reporter) -> list[Job]:
        # These import torch, which a run on a server or a GGUF never needs.
        from devicemark.likelihood.suites import load_suite
        from devicemark.runner.suite_run import SuiteRun, open_for_suite

        where, asked, options = "to a likelihood suite", spec.battery, spec.likelihood
        for group in (spec.chat, spec.budget, spec.system, spec.sampling, spec.server):
            group.refuse(where)
        asked.refuse(where, "columns", "checks")
        spec.runtime.refuse(where, "llama_server", "executorch_python", "vllm_python", "vllm_args")
        if (key := (asked, options.only, rule)) not in self._suites:
            data_dir = data_folder(asked.data_dir)
            self._suites[key] = load_suite(asked.battery, data_dir, asked.battery_seed, options.only, asked.limit, rule)
        # Options often differ by less than 16 bits can tell, so float32 is the default on every device.
        dtype = "float32" if spec.runtime.dtype in (None, "auto") else spec.runtime.dtype
        backend, context = open_for_suite(spec, replace(spec.runtime, dtype=dtype), reporter, self._in_memory)
        runtimes.callback(backend.close)
        suite = self._suites[key]
        identity = RunIdentity(
            **backend.info.describe(),
            battery_version=suite.version,
            limit=suite.limit,
            items_sha256=suite.describe()["items_sha256"],
            add_bos_token=options.add_bos,
            context=context,
        )
        name = [backend.files.name, *battery_suffixes(suite.name, suite.seed, suite.limit)]
        if suite.only:
            name.append(suite.only.replace(",", "+"))
        if options.add_bos:
            name.append("bos")
        if options.context:
            name.append(f"context{context}")
        run = SuiteRun(spec, self._target(spec, name, identity, {}), backend, suite, context, reporter)
        names = [run.target.path.name] if spec.stop.given() else []
        return [Job(run.target.path.name, [run], run.generate, backend, works_ahead=False, score_names=names)]

    def _target(self, spec: RunSpec, name: list[str], identity: RunIdentity, also_accepted: Json) -> Target:
        step = [] if spec.folder.step is None else [f"step{spec.folder.step}"]
        path = folder_path(Path(spec.folder.out), spec.folder.name, name + step)
        if identity.model_sha256 and path in self.taken:
            return Target(with_hash(path, identity.model_sha256), identity, also_accepted)
        # A name that the user chose is kept for its weights, unless they are in memory and change as they train.
        replaces = not spec.folder.name or self._in_memory is not None
        return Target(path, identity, also_accepted, moves_others_aside=replaces)

    def _battery(self, options: BatteryOptions, rule: LimitRule) -> tuple[Battery, Scorer]:
        if (options, rule) not in self._batteries:
            # Its warnings were given when it was first loaded.
            battery = load_chat_battery(options, self._reporter if rule == "prefix" else Reporter(), rule)
            scorer = self._scorers.enter_context(Scorer(battery.items, data_folder(options.data_dir), options.checks))
            self._batteries[options, rule] = battery, scorer
        return self._batteries[options, rule]


def _chat_job(runs: list[ChatRun], reporter: Reporter) -> Job:
    title, names = runs[0].target.path.name, []
    if runs[0].spec.stop.given():
        names = [run.target.path.name for run in runs]
    elif runs[0].budget is not None:
        budgets = [str(run.budget).lower() for run in runs]
        title, names = f"Thinking budgets {', '.join(budgets)}", [f"budget {one}" for one in budgets]
    backend = getattr(runs[0].runtime, "backend", None)
    local = backend if isinstance(backend, LocalBackend) else None
    return Job(title, runs, partial(generate_chat, reporter), local, score_names=names)


def _check_budgets_apply(spec: RunSpec, runtime: Runtime) -> None:
    if spec.budget.budgets == [None]:
        return
    if not isinstance(runtime, TemplateRuntime):
        raise DevicemarkError(
            "A thinking budget inserts the closing tokens, and this server's chat route takes only whole messages. "
            "Use the token route (--route tokens) of llama-server, or of vLLM with --tokenizer, or give --model the "
            "model's own file or folder with no --server."
        )
    if runtime.profile.mode == "switchable" and spec.chat.thinking == "off":
        raise DevicemarkError("--thinking-budget needs thinking. Add --thinking on, or `both` for the row without it.")
