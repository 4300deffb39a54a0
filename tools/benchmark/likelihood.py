"""Each system picking ARC-Easy's options. The clock covers tokenizing and scoring, with the model loaded."""

import time

from devicemark.batteries.sources import data_folder
from devicemark.likelihood.suites import load_suite
from devicemark.support.data import Json


def _questions(workload: Json):
    return load_suite("small-model-board", data_folder(None), None, "arc_easy", workload["limit"]).questions


def _picks(question, sums: list[float]) -> list[int]:
    normed = [value / length for value, length in zip(sums, question.chars, strict=True)]
    return [sums.index(max(sums)), normed.index(max(normed))]


def devicemark(workload: Json, _: str) -> Json:
    from devicemark.core.options import ModelOptions, RuntimeOptions
    from devicemark.likelihood.asking import score_options
    from devicemark.likelihood.encoding import Encoder
    from devicemark.runtimes import open_local
    from devicemark.support.reporter import Reporter

    questions, replies = _questions(workload), {}
    backend = open_local(ModelOptions(workload["model"]), RuntimeOptions(dtype="float32", device="cpu"), Reporter())
    backend.load()
    start = time.perf_counter()
    encoder = Encoder(backend.files.tokenizer, False, backend.context)
    chosen = [(one, encoder.options(one)) for one in questions]
    for batch in score_options(backend, chosen, {one.id for one in questions}, None, Reporter()):
        replies |= batch
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "outputs": [_picks(one, replies[one.id].loglikelihoods) for one in questions]}


def lm_eval(workload: Json, batch_size: str) -> Json:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    questions = _questions(workload)
    peer = HFLM(workload["model"], dtype="float32", device="cpu", batch_size=int(batch_size))
    requests = [Instance("loglikelihood", {}, pair, 0) for question in questions for pair in question.pairs]
    start = time.perf_counter()
    sums = iter(peer.loglikelihood(requests))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "outputs": [_picks(one, [next(sums)[0] for _ in one.endings]) for one in questions]}
