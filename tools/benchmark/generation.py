"""Each system generating the same replies. The clock starts once the model is loaded."""

import contextlib
import shlex
import time
from pathlib import Path

from devicemark.batteries import load_battery
from devicemark.batteries.sources import data_folder
from devicemark.core.events import all_replies
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.core.request import TokenRequest
from devicemark.runtimes.llama_cpp.program import LocalProgram
from devicemark.runtimes.llama_cpp.server import LlamaServer
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter


def prompts(workload: Json) -> tuple[ModelFiles, list[str]]:
    files = ModelFiles(workload["model"], None, False)
    assert files.vocabulary.template
    items = load_battery("replica-v1", data_folder(None)).limited(workload["limit"]).items
    return files, [files.vocabulary.template.prompt(item.prompt, {}) for item in items]


def _timed(workload: Json, generate) -> Json:
    files, texts = prompts(workload)
    stop = frozenset([files.tokenizer.eos_token_id])
    requests = [TokenRequest(files.encode(text), workload["max_tokens"], stop) for text in texts]
    start = time.perf_counter()
    replies = all_replies(requests, generate(requests))
    return {"seconds": time.perf_counter() - start, "outputs": [reply.token_ids for reply in replies]}


def devicemark(workload: Json, _: str) -> Json:
    from devicemark.runtimes import open_local

    backend = open_local(ModelOptions(workload["model"]), RuntimeOptions(dtype="float32", device="cpu"), Reporter())
    backend.load()
    return _timed(workload, backend.generate) | {"engine": backend.describe()}


def llama_server(workload: Json, setting: str) -> Json:
    """`setting` is the GGUF, the number of slots, and any flags."""
    gguf, slots, *flags = shlex.split(setting)
    context = workload["max_tokens"] + 1024
    server = LlamaServer(LocalProgram(None, cpu_only=False), Path(gguf), int(slots), context, flags, Reporter())
    try:
        return _timed(workload, server.client.generate)
    finally:
        server.close()


def lm_eval(workload: Json, setting: str) -> Json:
    """`setting` is the batch size, and perhaps the seconds after which no more are begun. Size 1 is `generate()`."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    batch_size, _, patience = setting.partition(" ")
    peer = HFLM(workload["model"], dtype="float32", device="cpu", batch_size=int(batch_size))
    end, contexts = peer.tokenizer.eos_token_id, prompts(workload)[1]
    options = {"until": [], "do_sample": False, "max_gen_toks": workload["max_tokens"], "repetition_penalty": 1.0}
    requests = [Instance("generate_until", {}, (context, options), index) for index, context in enumerate(contexts)]

    # lm_eval returns text, and the comparison is of token ids.
    replies: dict[tuple[int, ...], list[int]] = {}
    model_generate = peer._model_generate

    def recording(context, **arguments):
        if patience and time.perf_counter() - start > float(patience):
            raise TimeoutError
        output = model_generate(context=context, **arguments)
        for row, mask in zip(output.tolist(), arguments["attention_mask"].tolist(), strict=True):
            reply = row[len(mask) :]
            replies[tuple(row[mask.index(1) : len(mask)])] = reply[: reply.index(end) + 1] if end in reply else reply
        return output

    peer._model_generate = recording
    start = time.perf_counter()
    with contextlib.suppress(TimeoutError):
        peer.generate_until(requests)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "outputs": [replies.get(tuple(peer.tok_encode(context)), []) for context in contexts]}
