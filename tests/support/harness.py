"""lm_eval's own evaluation of the same files, to hold our likelihood suites against."""

from functools import partial

from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

from devicemark.likelihood.benchmarks import load_tasks


def _generate_only(peer, wanted, requests):
    return [HFLM.generate_until(peer, [request])[0] if request.doc_id in wanted else "" for request in requests]


def harness_samples(model, items, data_dir):
    """For each of our items, what lm_eval logs of it."""
    peer, found = HFLM(str(model), dtype="float32", device="cpu", batch_size=1), {}
    for test in dict.fromkeys(row["test"] for row in items):
        tasks = load_tasks(test, data_dir)
        for task in tasks:
            subtask = task.config.dataset_name if len(tasks) > 1 else test
            rows = {row["item_index"]: row for row in items if (row["test"], row["subtask"]) == (test, subtask)}
            if not rows:
                continue
            name = task.config.task
            # Few-shot examples come from one random stream, which only an unbroken run from the start reproduces.
            choice = {"limit": max(rows) + 1} if task.config.num_fewshot else {"samples": {name: list(rows)}}
            peer.generate_until = partial(_generate_only, peer, rows)
            results = evaluate(peer, {name: task}, bootstrap_iters=0, **choice)
            for sample in results["samples"][name]:
                if sample["doc_id"] in rows and sample["filter"] != "strict-match":
                    found[test, rows[sample["doc_id"]]["key"]] = sample
    return [found[row["test"], row["key"]] for row in items]


def differences(row, sample):
    theirs = {"doc_hash": sample["doc_hash"], "correct": bool(sample[row["metric"]])}
    if "loglikelihoods" in row:
        sums = [response[0] for response in sample["filtered_resps"]]
        close = all(
            abs(one - other) < 2e-3 + 1e-4 * abs(one) for one, other in zip(sums, row["loglikelihoods"], strict=True)
        )
        theirs |= {"pred": sums.index(max(sums)), "loglikelihoods": row["loglikelihoods"] if close else sums}
        if "acc_norm" in sample:
            normed = [value / length for value, length in zip(sums, row["chars"], strict=True)]
            theirs["pred_norm"] = normed.index(max(normed))
            assert sample["acc_norm"] == (theirs["pred_norm"] == row["label"])
    else:
        theirs |= {
            "ctx": sample["arguments"][0][0],
            "answer": sample["resps"][0][0],
            "parsed": sample["filtered_resps"][0],
        }
    return {name: (row[name], value) for name, value in theirs.items() if row[name] != value}
