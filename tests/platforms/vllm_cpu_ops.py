"""The compiled CPU operators that vLLM 0.36.0's CUDA wheel lacks, in plain torch: causal attention, no speculation."""

import torch


def op(function):
    setattr(torch.ops._C, function.__name__, function)


def spans(requests, starts):
    starts = starts.tolist()
    return [(n, r, starts[n], starts[n + 1]) for n, r in enumerate(requests.tolist()) if r >= 0]


@op
def init_cpu_memory_env(nodes):
    pass


@op
def get_scheduler_metadata(*_):
    return torch.empty(0)


@op
def gather_block_table_cpu(tables, out, requests, counts, rows):
    for n, r in enumerate(requests.tolist()):
        out[n, : int(counts[r])] = tables[r, : int(counts[r])]


@op
def compute_slot_mapping_cpu(tables, slots, requests, starts, positions, size, enabled, pad):
    slots.fill_(pad)
    for _, r, a, b in spans(requests, starts):
        slots[a:b] = tables[r][positions[a:b] // size] * size + positions[a:b] % size


@op
def prepare_prefill_inputs_cpu(ids, _next, requests, starts, tokens, prompt_length, done):
    for _, r, a, b in spans(requests, starts):
        if done[r] < prompt_length[r]:
            ids[a:b] = tokens[r, int(done[r]) : int(done[r]) + b - a]


@op
def prepare_pos_seq_lens_cpu(requests, starts, done, positions, lengths):
    lengths.zero_()
    for n, r, a, b in spans(requests, starts):
        lengths[n] = done[r] + b - a
        positions[a:b] = torch.arange(b - a) + done[r]


@op
def combine_sampled_and_draft_tokens_cpu(ids, requests, last, starts, lengths, prompt_length, *_):
    for n, r, _a, b in spans(requests, starts):
        if lengths[n] > prompt_length[r]:
            ids[b - 1] = int(last[r])
    return starts[1 : len(requests) + 1].long() - 1


@op
def post_update_cpu(requests, done, last, counts, sampled, how_many, _rejected, starts, tokens, total):
    for n, r, a, b in spans(requests, starts):
        if how_many[n]:
            token = int(sampled[n, 0])
            last[r] = tokens[r, int(total[r])] = token
            total[r] += 1
            if counts is not None:
                counts[r, token] += 1
        done[r] += b - a


@op
def gumbel_sample_cpu(logits, requests, temperature, seeds, positions, divides, *_):
    chosen = logits.argmax(-1)
    for n, r in enumerate(requests.tolist()):
        if r >= 0 and temperature[r]:
            generator = torch.Generator().manual_seed(hash((int(seeds[r]), int(positions[n]))) % 2**63)
            scaled = logits[n].float() / (temperature[r] if divides else 1)
            chosen[n] = torch.multinomial(scaled.softmax(-1), 1, generator=generator)
    return chosen


@op
def cpu_topk_topp_exact(logits, k, p):
    for n, row in enumerate(logits):
        ordered, order = row.sort(descending=True)
        kept = len(row) if k is None else int(k[n])
        shares = ordered[:kept].softmax(-1)
        kept = kept if p is None else int((shares.cumsum(0) - shares < p[n]).sum())
        row[order[kept:]] = -torch.inf


@op
def cpu_attn_reshape_and_cache(key, value, keys, values, slots, *_):
    size, kept = keys.shape[2], (slots >= 0).nonzero()[:, 0]
    keys[slots[kept] // size, :, slots[kept] % size] = key[kept]
    values[slots[kept] // size, :, slots[kept] % size] = value[kept]


@op
def cpu_attention_with_kv_cache(query, keys, values, out, starts, lengths, scale, causal, alibi, window, tables, *_):
    assert causal and alibi is None and window == -1
    starts, size = starts.tolist(), keys.shape[2]
    for n, length in enumerate(lengths.tolist()[: len(starts) - 1]):
        a, b = starts[n : n + 2]
        if a < b:
            blocks = tables[n, : -(-length // size)].long()
            k, v = (held[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length] for held in (keys, values))
            seen = torch.ones(b - a, length, dtype=torch.bool).tril(length - (b - a))
            out[a:b] = torch.nn.functional.scaled_dot_product_attention(
                query[a:b].transpose(0, 1)[None], k, v, seen, scale=scale, enable_gqa=True
            )[0].transpose(0, 1)
