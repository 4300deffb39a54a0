"""Make the programs in tests/cases/executorch, whose exporter is too slow for the tests.

    et/bin/python tools/make_executorch_cases.py

Run it with the Python that has ExecuTorch and safetensors. It exports the model in that folder's `thinker`, which is
the folder `plain` that `train` in tests/support/thinker.py writes. Copy that in again when its script changes.
"""

import json
from pathlib import Path

import torch
from executorch.examples.models.lfm2.short_conv import ShortConv
from executorch.exir import to_edge
from export_executorch import export

CASES = Path(__file__).resolve().parents[1] / "tests/cases/executorch"
CONTEXT, WIDTH = 64, 8


class Convolving(torch.nn.Module):
    """LFM2's layer, whose state outlives a sequence. As in transformers' exports, each token has its position."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = torch.nn.Embedding(vocabulary, WIDTH), torch.nn.Embedding(CONTEXT, WIDTH)
        self.layer, self.output = ShortConv(WIDTH), torch.nn.Linear(WIDTH, vocabulary, bias=False)

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.output(self.layer(self.tokens(tokens) + self.positions(positions)))


@torch.no_grad()
def make_convolving(vocabulary: int) -> None:
    torch.manual_seed(0)
    model, length = Convolving(vocabulary).eval(), torch.export.Dim("length", max=4)
    expected = []
    for prompt in ([5, 6, 7, 8, 9, 10], [11], [12]):
        ids = list(prompt)
        for _ in range(8):
            model.layer.reset_cache()
            ids.append(int(model(torch.tensor([ids]), torch.arange(len(ids)))[0, -1].argmax()))
        expected.append({"prompt": prompt, "reply": ids[len(prompt) :]})
    model.layer.reset_cache()
    example = (torch.tensor([[1, 2, 3]]), torch.arange(3))
    graph = torch.export.export(model, example, dynamic_shapes=({1: length}, {0: length}))
    program = to_edge(graph, constant_methods={"get_max_seq_len": CONTEXT}).to_executorch()
    (CASES / "convolving.pte").write_bytes(program.buffer)
    (CASES / "convolving.jsonl").write_text("".join(json.dumps(row) + "\n" for row in expected))


if __name__ == "__main__":
    make_convolving(json.loads((CASES / "thinker/config.json").read_text())["vocab_size"])
    export(CASES / "thinker", CASES / "thinker.pte", context=400, chunk=8, quantize=None)
    export(CASES / "thinker", CASES / "thinker-small.pte", context=64, chunk=1, quantize="8da4w")
