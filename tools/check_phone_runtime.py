"""Check exports for a phone's runtime against their original, run by transformers in float32.

    python tools/check_phone_runtime.py --exact smollm2.litertlm smollm2-onnx smollm2.pte --quantized smollm2-int4-onnx

An exact export must give the original's replies and token counts, or part from them at a near tie. For a quantized one,
`compare` gives the retention. A .pte needs $DEVICEMARK_EXECUTORCH_PYTHON. Finished runs in --out are not made again.
Exit 1 means that a check failed.
"""

import argparse
import math
import os
import sys
from functools import cached_property

import torch
import transformers

import devicemark
from devicemark.chat.profile import Profile
from devicemark.core.reply import Reply
from devicemark.report.comparison import verdict
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.model_files import ModelFiles
from devicemark.stats.compare import Comparison
from devicemark.store.folder import RunFolder, read_folder
from devicemark.store.journal import read_journal

# Sums in another order move a float32 logit by about 0.0001.
NEAR_TIE = 0.001
_CANDIDATES = 50


class Original:
    def __init__(self, model: str, run: RunFolder) -> None:
        self.run, self._files = run, ModelFiles(model, None, False)
        self._arguments = Profile.from_config(run.config.chat).arguments(False)

    @cached_property
    def _model(self):
        return transformers.AutoModelForCausalLM.from_pretrained(self._files.source, dtype=torch.float32)

    def same(self, ours: Reply, theirs: Reply) -> bool:
        if (ours.generated_tokens, ours.capped) != (theirs.generated_tokens, theirs.capped):
            return False
        if theirs.token_ids:
            return ours.token_ids == theirs.token_ids
        return self._unended(ours.text) == self._unended(theirs.text)

    @torch.no_grad()
    def parting(self, message: str, ours: Reply, theirs: Reply) -> tuple[int, float]:
        """The token at which the replies part, and how far the original's logit for theirs lies below its best."""
        prompt = self._files.encode(self._files.vocabulary.template.prompt(message, self._arguments))
        ids = ours.token_ids
        logits = self._model(torch.tensor([prompt + ids[:-1]])).logits[0, -len(ids) :]
        gaps = [(at, float(logits[at].max() - logits[at, token])) for at, token in self._choices(ids, theirs, logits)]
        return min(gaps, key=lambda gap: gap[1], default=(len(ids), math.inf))

    def _choices(self, ids: list[int], theirs: Reply, logits: torch.Tensor) -> list[tuple[int, int]]:
        """Where they took another token, and which. From text alone, several may fit."""
        if theirs.token_ids:
            at = len(os.path.commonprefix([ids, theirs.token_ids]))
            return [(at, theirs.token_ids[at])] if at < min(len(ids), len(theirs.token_ids)) else []
        text, ends = self._unended(theirs.text), self.run.setup["chat"]["stop_token_ids"]

        def fits(start: list[int]) -> bool:
            if start and start[-1] in ends:
                return text == self._files.decode(start[:-1]) and not theirs.capped
            return text.startswith(self._files.decode(start))

        shared = max(count for count in range(len(ids) + 1) if fits(ids[:count]))
        # The last token that fits may be only the start of the one that they took.
        places = [at for at in (shared - 1, shared) if 0 <= at < len(ids)]
        return [
            (at, token)
            for at in places
            for token in logits[at].topk(_CANDIDATES).indices.tolist()
            if token != ids[at] and fits([*ids[:at], token])
        ]

    def _unended(self, text: str) -> str:
        for token in self.run.setup["chat"]["stop_tokens"]:
            text = text.removesuffix(token)
        return text


def replies_of(run: RunFolder) -> dict[tuple[str, str], Reply]:
    return read_journal(run.path)


def check_exact(original: Original, run: RunFolder) -> bool:
    ours, theirs = replies_of(original.run), replies_of(run)
    gaps = []
    for row in original.run.items:
        key = (row["test"], row["key"])
        if not original.same(ours[key], theirs[key]):
            at, gap = original.parting(row["prompt"], ours[key], theirs[key])
            counts = f"{ours[key].generated_tokens} tokens against {theirs[key].generated_tokens}"
            print(f"  {'/'.join(key)}: {counts}, parting at token {at + 1}, where the logit gap is {gap:.6f}")
            gaps.append(gap)
    ties = sum(gap <= NEAR_TIE for gap in gaps)
    tokens = sum(reply.generated_tokens for reply in theirs.values())
    print(
        f"{'ok' if ties == len(gaps) else 'FAILED'}  {title(run)}: {len(ours) - len(gaps)} of {len(ours)} replies and "
        f"counts are the same ({tokens:,} tokens); {ties} part at a near tie, and {len(gaps) - ties} elsewhere."
    )
    return ties == len(gaps)


def report_retention(original: Original, run: RunFolder) -> None:
    result = Comparison(read_folder(original.run.path), read_folder(run.path))
    line = result.composite or next(iter(result.tests.values()))
    retention = "none, since the original scored 0" if line.retention is None else f"{line.retention:.0%}"
    print(
        f"{title(run)}: {line.b:.1%} against {line.a:.1%}, retention {retention}, "
        f"{result.identical_replies()} of {result.n} replies identical. {verdict(result.composite)}"
    )


def title(run: RunFolder) -> str:
    return f"{run.config.model} ({run.setup['backend']}, {run.setup['quantization'] or 'unquantized'})"


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--exact", nargs="+", default=[], metavar="EXPORT")
    parser.add_argument("--quantized", nargs="+", default=[], metavar="EXPORT")
    parser.add_argument("--battery")
    parser.add_argument("--limit", type=int, default=24)
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--out", default="runs/phones")
    given = parser.parse_args(words)
    if not given.exact and not given.quantized:
        parser.error("Name an export, after --exact or --quantized.")
    options = {name: getattr(given, name) for name in ("battery", "limit", "max_tokens", "out")}

    def run(export: str) -> RunFolder:
        tokenizer = given.original if runtime_for(export, None) == "executorch" else None
        return devicemark.run(export, tokenizer=tokenizer, **options)

    original = Original(given.original, devicemark.run(given.original, dtype="float32", name="original", **options))
    results = [check_exact(original, run(export)) for export in given.exact]
    for export in given.quantized:
        report_retention(original, run(export))
    return int(not all(results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except devicemark.DevicemarkError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
