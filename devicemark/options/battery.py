"""What is asked."""

from dataclasses import dataclass

from devicemark.batteries import LIKELIHOOD_BATTERIES
from devicemark.batteries.battery import DEFAULT_BATTERY
from devicemark.options.base import Options, option


@dataclass(frozen=True)
class BatteryOptions(Options):
    battery: str = option(
        DEFAULT_BATTERY,
        "B",
        f"replica-v1, devicemark-v0, fresh, or your own JSON, CSV, TSV or .xlsx file. "
        f"To run base models: {', '.join(LIKELIHOOD_BATTERIES)}.",
    )
    battery_seed: int | None = option(
        None, "N", "The seed of a generated battery. Default: 0.", number=int, may_be_zero=True
    )
    limit: int | None = option(None, "N", "Take N items, the same every time. Makes a partial run.", number=int)
    data_dir: str | None = option(
        None, "DIR", "Data sets in the Hub's layout. Default: $DEVICEMARK_DATA_DIR, else the Hub.", local=True
    )


@dataclass(frozen=True)
class LikelihoodOptions(Options):
    only: str | None = option(None, "A,B", "Likelihood: only these benchmarks of the suite.")
    add_bos: bool = option(False, None, "Likelihood: start every context with the BOS token.")
    context: int | None = option(None, "N", "Likelihood: cut contexts to N tokens.", number=int)
    model_type: str | None = option(
        None, None, "Likelihood: the model's type in the board's tables.", choices=("base", "instruct")
    )
