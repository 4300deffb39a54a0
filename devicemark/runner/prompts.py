"""`devicemark prompts`: what to ask a model elsewhere."""

from devicemark.batteries import load_chat_battery
from devicemark.core.options import BatteryOptions, SystemOptions
from devicemark.inputs.system_prompt import read_system_prompt
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter


def prompts(battery: BatteryOptions, system: SystemOptions, reporter: Reporter) -> list[Json]:
    default, lines = read_system_prompt(system), []
    for item in load_chat_battery(battery, reporter).items:
        line = {"test": item.test, "key": item.key, "prompt": item.prompt, "system": item.system or default}
        lines.append({name: value for name, value in line.items() if value is not None})
    return lines
