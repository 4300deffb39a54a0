"""Log-likelihoods of options. A batch is one tree of tokens, so a shared prefix is computed once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

import torch
from torch.nn.functional import scaled_dot_product_attention

from devicemark.engine.attention import additive, visible
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu.attention import MaskedAttention
from devicemark.engine.engine import Engine
from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.packed import PackedModel
from devicemark.likelihood.encoding import Option
from devicemark.support.errors import not_finite

Tensor = torch.Tensor
# Attention over a batch is dense, so a larger one would cost more than its shared prefixes save.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 320, 2048


class Tree:
    """A prefix tree of options. Each node is one input token."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: list[list[int]] = []
        self._nodes: dict[tuple[int, int], int] = {}

    def add(self, option: Option) -> None:
        path = [-1]
        for position, token in enumerate(option.tokens[:-1]):
            path.append(self._nodes.setdefault((path[-1], token), len(self.tokens)))
            if path[-1] == len(self.tokens):
                self.tokens.append(token)
                self.positions.append(position)
        self.paths.append(path[1:])


class TreeAttention:
    """A token sees the tokens on its own path, and no others."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        on_path = torch.zeros(len(tree.paths), len(tree.tokens), dtype=torch.bool)
        a_path_through = torch.zeros(len(tree.tokens), dtype=torch.long)
        for nth, path in enumerate(tree.paths):
            on_path[nth, path], a_path_through[path] = True, nth
        self._related = on_path[a_path_through].to(device)
        self._positions = torch.tensor(tree.positions, device=device)
        self._masks: dict[int | None, Tensor] = {}

    def seen(self, window: int | None) -> Tensor:
        return self._related & visible(self._positions, self._positions, window)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._masks:
            self._masks[window] = additive(self.seen(window), query.dtype)
        mask = self._masks[window]
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True).transpose(1, 2)


def batches(questions: Iterable[list[Option]], engine: Engine, most: int | None) -> Iterator[list[int]]:
    """Yields each batch's question indices. A resumed run forms the same batches, so its figures are identical."""
    room = _CPU_BATCH_TOKENS if engine.model.device.type == "cpu" else _GPU_BATCH_TOKENS
    tree, batch = Tree(), list[int]()
    for index, options in enumerate(questions):
        for option in options:
            tree.add(option)
        batch.append(index)
        if len(tree.tokens) >= room or len(batch) == most:
            yield batch
            tree, batch = Tree(), []
    if batch:
        yield batch


def log_likelihoods(engine: Engine, options: list[Option]) -> list[float]:
    packed = engine.packed
    longest = max(len(option.tokens) for option in options)
    try:
        with engine.running():
            if packed and not packed.layout.mixers and longest <= (packed.layout.rope_boundary or longest):
                return _as_a_tree(engine, options)
            if packed and packed.layout.mixers and packed.supports_ragged_chunks:
                return _as_chunks(packed, options)
            return _plainly(engine, options)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        if len(options) == 1:
            raise no_memory_left() from error
    half = len(options) // 2
    return log_likelihoods(engine, options[:half]) + log_likelihoods(engine, options[half:])


def _as_a_tree(engine: Engine, options: list[Option]) -> list[float]:
    assert engine.packed
    tree = Tree()
    for option in options:
        tree.add(option)
    rows: dict[int, int] = {}
    sources = [
        rows.setdefault(node, len(rows))
        for path, option in zip(tree.paths, options, strict=True)
        for node in path[-option.scored :]
    ]
    paths, compiled = TreeAttention(tree, engine.packed.device), engine.packed.compiled
    attention = MaskedAttention(compiled.context, paths.seen) if compiled else paths
    return _sums(engine.packed.forward(tree.tokens, tree.positions, list(rows), attention), sources, options)


def _as_chunks(packed: PackedModel, options: list[Option]) -> list[float]:
    """A recurrent state cannot branch within a step, so each distinct input is a sequence of its own."""
    wanted: dict[tuple[int, ...], int] = defaultdict(int)
    for option in options:
        read = tuple(option.tokens[:-1])
        wanted[read] = max(wanted[read], option.scored)
    cache = Cache(sum(map(len, wanted)), len(wanted))
    chunks = [Chunk(cache.open(len(read)), 0, list(read), count) for read, count in wanted.items()]
    ends = dict(zip(wanted, accumulate(wanted.values()), strict=True))
    sources = [ends[tuple(option.tokens[:-1])] + back for option in options for back in range(-option.scored, 0)]
    return _sums(packed.step(cache, chunks), sources, options)


def _plainly(engine: Engine, options: list[Option]) -> list[float]:
    """For any other model. Only inputs of one length share a batch, so nothing is padded."""
    by_length: dict[int, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for nth, option in enumerate(options):
        by_length[len(option.tokens)][tuple(option.tokens[:-1])].append(nth)
    sums = [0.0] * len(options)
    with engine.unpacked() as model:
        for inputs in by_length.values():
            logits = model(input_ids=torch.tensor(list(inputs), device=model.device), use_cache=False).logits
            for row, users in zip(logits, inputs.values(), strict=True):
                for nth in users:
                    scored = options[nth].scored
                    [sums[nth]] = _sums(row[-scored:], list(range(scored)), [options[nth]])
    return sums


def _sums(logits: Tensor, sources: list[int], options: list[Option]) -> list[float]:
    """`sources` holds the row of `logits` that predicts each scored token, option after option."""
    targets = [token for option in options for token in option.tokens[-option.scored :]]
    chosen = logits.float().log_softmax(-1)[sources, targets]
    if not chosen.isfinite().all():
        raise not_finite()
    values = iter(chosen.tolist())
    return [sum(islice(values, option.scored)) for option in options]
