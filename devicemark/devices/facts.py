"""What a device is. No serial, host name or address is ever asked for."""

import re
from dataclasses import dataclass

from devicemark.devices.shell import Shell
from devicemark.support.data import Json

_COMMANDS = {
    "kernel": "uname -s",
    "architecture": "uname -m",
    "market_name": "getprop ro.product.marketname",
    "model": "getprop ro.product.model",
    "chip": "getprop ro.soc.model",
    "android": "getprop ro.build.version.release",
    "board": "cat /proc/device-tree/model",
    "processor": "sed -n 's/^model name[^:]*://p' /proc/cpuinfo || sysctl -n machdep.cpu.brand_string",
    "cores": "getconf _NPROCESSORS_CONF || nproc",
    "memory": "grep MemTotal /proc/meminfo || sysctl -n hw.memsize",
}


@dataclass(frozen=True)
class Facts:
    name: str
    # Android, Linux or Darwin.
    system: str
    # As `uname -m` has it.
    architecture: str
    memory_bytes: int | None
    # For setup.json.
    hardware: Json


def read_facts(shell: Shell) -> Facts:
    said = {name: _first_line(output) for name, output in shell.ask(_COMMANDS).items()}
    system, architecture = "Android" if said["android"] else said["kernel"], said["architecture"]
    processor, memory = said["chip"] or said["processor"], bytes_in(said["memory"])
    hardware = {
        "processor": processor,
        "cores": said["cores"].isdecimal() and int(said["cores"]),
        "memory_gb": memory and round(memory / 2**30),
        "system": " ".join(filter(None, (system, said["android"], architecture))),
    }
    name = said["market_name"] or said["model"] or said["board"] or processor or f"{system} {architecture}"
    return Facts(name, system, architecture, memory, {name: value for name, value in hardware.items() if value})


def bytes_in(line: str) -> int | None:
    """From a line of /proc, which counts in kB, or from a bare number of bytes."""
    found = re.search(r"(\d+)\s*(kB)?\s*$", line)
    return int(found[1]) * (1024 if found[2] else 1) if found else None


def _first_line(output: str) -> str:
    return " ".join("".join(filter(str.isprintable, output.partition("\n")[0])).split())[:80]
