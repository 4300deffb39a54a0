"""What an answer does to a scorer is a verdict. What the machine does to it never is."""

import contextlib
import json
import random
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from support.commands import wait_for

from devicemark.checks.ifeval_arguments import ARGUMENTS
from devicemark.checks.worker import Worker
from devicemark.core.messages import conversation
from devicemark.support.errors import RunStopped
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.math import MathItem, math_worker
from devicemark.tasks.mmlu_pro import ChoiceItem
from devicemark.tasks.scorer import Scorer

pytestmark = pytest.mark.own_workers

CHOICE, FIVE = (
    ChoiceItem("mmlu_pro", "", conversation(""), gold="A", n_options=4),
    MathItem("math", "", conversation(""), gold="5"),
)
TOWER = "\\boxed{9^{9^{9^{9}}}}"


@pytest.fixture(scope="module")
def scorer():
    with Scorer([]) as scorer:
        yield scorer


def math_verdict(scorer, gold, answer):
    return scorer.verdict(MathItem("math", "", conversation(""), gold=gold), answer).as_json()


WORST = {
    "open braces": "{" * 20000,
    "open boxes": "\\boxed{" * 5000,
    "nested boxes": "\\boxed{" * 3000 + "1" + "}" * 3000,
    "deep braces": "\\boxed{" + "{" * 3000 + "1" + "}" * 3001,
    "a tower": "\\boxed{9^{9^{9^9}}}",
    "a long line": "the answer is " * 7200,
    "brackets and stars": "[" * 50000 + "*" * 50000,
    "marks": "Answer:\n" + "- _'*A" * 20000 + "\nanswer is B. b" * 5000,
    "surrogates": "\\boxed{\ud800} \udfff\u2028\x00 text",
}


@pytest.mark.parametrize("name", WORST)
@pytest.mark.slow
def test_the_worst_that_a_loop_writes_is_wrong_and_harms_nothing(name, scorer):
    rules = ["detectable_format:json_format", "detectable_content:number_placeholders", "change_case:english_capital"]
    request = IfevalItem.published(
        {"key": 0, "prompt": "", "instruction_id_list": rules, "kwargs": [{}, {"num_placeholders": 2}, {}]}
    )
    for item in (request, CHOICE, FIVE):
        verdict = scorer.verdict(item, WORST[name]).as_json()
        assert json.loads(json.dumps(verdict))["correct"] is False
    assert verdict.get("timed_out") or name != "a tower"
    assert math_verdict(scorer, "5", f"{name} \\boxed{{10/2}}")["correct"]


@pytest.mark.parametrize("box", ["\\sum_{n=1}^{\\infty} n = 5", "\\sum_{k=0}^{5}\\frac{1}{k} = 5", "(-1)! = 5"])
def test_a_comparison_that_raises_is_wrong(box, scorer):
    verdict = scorer.verdict(FIVE, f"\\boxed{{{box}}}").as_json()
    assert verdict == {"answered": True, "correct": False, "parsed": box, "parsed_how": "boxed"}


def test_no_answer_stops_any_scorer(data_dir):
    rng = random.Random(0)
    atoms = ["0", "-1", "5", "x", "i", "\\infty", "½", "٣", "0.\\overline{9}", "5_8", "\\text{ cm}", "9" * 5000]
    shapes = ["(@)!", "\\frac{@}{@}", "\\sum_{x=0}^{@} @", "\\log(@)", "√@", "@^{@}", "[@, @)", "@ < @", "\\{@\\}"]
    shapes += ["\\binom{@}{@}", "\\begin{pmatrix} @ \\\\ @ \\end{pmatrix}", "\\lim_{x \\to @} @", "|@|", "@ @"]
    noise = [
        *"{}[]()*_'\"$\\#.,:;\n\r\0\ud800\u2028İßＣⅠ²✅中 AIC",
        "Answer: ",
        "\\boxed{",
        "\n\n",
        "***",
        " or ",
        "<<",
    ]

    def formula(depth):
        first, *rest = rng.choice(shapes if depth else atoms).split("@")
        return first + "".join(formula(rng.randrange(depth)) + part for part in rest)

    samples = {int: 1, str: "a", list: ["a"]}
    kwargs = [
        {name: kind[0] if isinstance(kind, tuple) else samples[kind] for name, kind in arguments.items()}
        for arguments in ARGUMENTS.values()
    ]
    every_rule = IfevalItem.published(
        {"key": 0, "prompt": "", "instruction_id_list": list(ARGUMENTS), "kwargs": kwargs}
    )
    with Scorer([every_rule], data_dir) as scorer:
        for _ in range(40):
            junk = "".join(rng.choices(noise, k=rng.randrange(30)))
            for answer in (junk, f"\\boxed{{{junk}}}", f"\\boxed{{{formula(2)}{rng.choice(['', ' = 5'])}}}"):
                for item in (every_rule, CHOICE, FIVE):
                    verdict = json.loads(json.dumps(scorer.verdict(item, answer).as_json()))
                    assert (verdict["answered"], verdict["correct"]) in [(True, True), (True, False), (False, False)]
        assert scorer.verdict(FIVE, "\\boxed{10/2}").as_json()["correct"]


@contextlib.contextmanager
def each_busy_worker_gets(sent, scorer):
    """Signals a worker once it has spent a while on one answer."""
    exchange = math_worker(scorer.workers)._exchange

    def watched(call, seconds):
        if seconds:
            threading.Timer(0.2, math_worker(scorer.workers)._process.send_signal, [sent]).start()
        return exchange(call, seconds)

    math_worker(scorer.workers)._exchange = watched
    try:
        yield
    finally:
        del math_worker(scorer.workers)._exchange


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_answer_that_crashes_each_healthy_worker_is_wrong(scorer):
    with each_busy_worker_gets(signal.SIGSEGV, scorer):
        verdict = math_verdict(scorer, "1", TOWER)
    assert (verdict["correct"], verdict["timed_out"]) == (False, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_worker_that_keeps_being_killed_gives_no_verdict(scorer):
    with each_busy_worker_gets(signal.SIGKILL, scorer), pytest.raises(RunStopped, match="keeps being killed"):
        math_verdict(scorer, "2", TOWER)


def test_a_scorer_that_is_killed_is_started_again_and_not_scored_as_wrong(scorer):
    assert math_verdict(scorer, "2", "\\boxed{4/2}")["correct"]
    math_worker(scorer.workers)._process.kill()
    assert math_verdict(scorer, "3", "\\boxed{6/2}")["correct"]


def test_a_worker_that_gets_a_known_case_wrong_gives_no_verdict():
    with pytest.raises(RunStopped, match="known case"):
        Worker("math", [("equal", ["1", "2"])]).call("equal", ["1", "1.0"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_under_a_tight_memory_cap_a_right_answer_is_never_wrong(monkeypatch):
    with Scorer([FIVE]) as scorer:
        exchange = math_worker(scorer.workers)._exchange

        def capped(call, seconds):
            if seconds:
                worker = psutil.Process(math_worker(scorer.workers)._process.pid)
                worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 2**20,) * 2)
            return exchange(call, seconds)

        monkeypatch.setattr(math_worker(scorer.workers), "_exchange", capped)
        with pytest.raises(RunStopped, match="short of memory"):
            scorer.verdict(FIVE, "\\boxed{\\sqrt{25}}").as_json()
        monkeypatch.undo()
        assert scorer.verdict(FIVE, "\\boxed{\\sqrt{25}}").as_json()["correct"]


@pytest.mark.slow
def test_killing_a_run_in_the_middle_of_a_check_leaves_no_process():
    script = f"""
from devicemark.core.messages import conversation
from devicemark.tasks.math import MathItem, math_worker
from devicemark.tasks.mmlu_pro import ChoiceItem
from devicemark.tasks.scorer import Scorer
item = MathItem("math", "", conversation(""), gold="5")
with Scorer([item]) as scorer:
    print(math_worker(scorer.workers)._process.pid, flush=True)
    scorer.verdict(item, {TOWER!r}).as_json()
"""

    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        children, idle = psutil.Process(run.pid).children(), worker.cpu_times().user
        wait_for(lambda: worker.cpu_times().user > idle + 0.5)
        run.kill()
    try:
        wait_for(lambda: not any(map(is_alive, children)), seconds=20)
    finally:
        for child in filter(is_alive, children):
            child.kill()
