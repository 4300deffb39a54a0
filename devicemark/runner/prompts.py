"""`devicemark prompts`: what to ask a model elsewhere."""

from devicemark.batteries import load_chat_battery
from devicemark.chat.conversation import in_json_schema
from devicemark.core.messages import turns_of, with_default_system
from devicemark.core.options import BatteryOptions, SystemOptions
from devicemark.inputs.system_prompt import read_system_prompt
from devicemark.support.data import Json
from devicemark.support.reporter import Reporter


def prompts(battery: BatteryOptions, system: SystemOptions, reporter: Reporter) -> list[Json]:
    default, lines = read_system_prompt(system), []
    for item in load_chat_battery(battery, reporter).items:
        line: Json = {"test": item.test, "key": item.key, "prompt": item.prompt, "system": item.system or default}
        if item.tools or turns_of(item.messages):
            line["messages"] = [turn.as_json() for turn in with_default_system(item.messages, default)]
            line["tools"] = item.tools and in_json_schema(item.tools)
        lines.append({name: value for name, value in line.items() if value is not None})
    return lines
