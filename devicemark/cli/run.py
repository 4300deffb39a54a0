from typing import Any

import click

from devicemark.api import run_settings
from devicemark.batteries import LIKELIHOOD_BATTERIES
from devicemark.cli import options
from devicemark.cli.compare import print_comparison
from devicemark.cli.options import POSITIVE, choice
from devicemark.cli.output import print_run
from devicemark.cli.progress import Progress
from devicemark.settings import Settings


@click.command("run")
@click.option("--model", required=True, metavar="M", help=f"{options.MODEL_HELP} With --server, its name there.")
@click.option(
    "--thinking",
    type=choice("thinking"),
    default="off",
    show_default=True,
    help="`both` makes two rows and compares them.",
)
@options.battery(f" For base models: {', '.join(LIKELIHOOD_BATTERIES)}.")
@options.max_tokens
@click.option("--name", metavar="NAME", help="The folder's name. Default: from the model and the settings.")
@options.out
@options.model_files
@options.runtime
@click.option("--batch-size", type=POSITIVE, metavar="N", help="The most sequences at once. For a GGUF, the slots.")
@click.option(
    "--cache-gb",
    type=click.FloatRange(min=0, min_open=True),
    metavar="GB",
    help="The engine's memory budget, beside the weights.",
)
@click.option("--thinking-mode", type=choice("thinking_mode"), help="Override the mode that the template shows.")
@click.option("--markers", nargs=2, metavar="OPEN CLOSE", help="Override the thinking markers.")
@click.option(
    "--server", metavar="URL", help="An OpenAI-style server. Its key comes from $DEVICEMARK_API_KEY or $OPENAI_API_KEY."
)
@click.option("--concurrency", type=POSITIVE, metavar="N", help="Server: requests at once.")
@click.option("--route", type=choice("route"), help="Server: token ids or chat. Default: token ids where possible.")
@click.option("--tokenizer", metavar="M", help="Server: the Hub id or folder of the model's tokenizer.")
@click.option("--only", metavar="A,B", help="Likelihood: only these benchmarks of the suite.")
@click.option("--add-bos", is_flag=True, help="Likelihood: start every context with the BOS token.")
@click.option("--context", type=POSITIVE, metavar="N", help="Likelihood: cut contexts to N tokens.")
@click.option("--model-type", type=choice("model_type"), help="Likelihood: the model's type in the board's tables.")
def command(**arguments: Any) -> None:
    """Run a battery on a model, or carry on an unfinished run."""
    with Progress() as progress:
        runs = run_settings(Settings(**arguments), progress)
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        from devicemark.analysis.compare import compare

        print_comparison(compare(*runs))
