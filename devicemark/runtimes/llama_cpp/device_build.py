"""A build of llama-server for a device, as it lies on this machine: its files, and which processor it is for."""

import re
import tarfile
from pathlib import Path

from devicemark.devices.facts import Facts
from devicemark.support.data import json_hash
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import file_hash

PROGRAM = "llama-server"
_LIBRARY, _OWN_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|metallib)$"), re.compile("lib(llama|ggml|mtmd)")
_ARCHITECTURES = {"aarch64": "arm64", "x86_64": "x64", "amd64": "x64"}
# ELF's `e_machine`, and Mach-O's `cputype`.
_ELF = {b"\xb7\0": "arm64", b"\x3e\0": "x64", b"\x28\0": "32-bit Arm"}
_MACH_O = {b"\x0c\0\0\1": "arm64", b"\x07\0\0\1": "x64"}
# The names in llama.cpp's releases.
_RELEASES = {
    ("Android", "arm64"): "android-arm64",
    ("Linux", "arm64"): "ubuntu-arm64",
    ("Linux", "x64"): "ubuntu-x64",
    ("Darwin", "arm64"): "macos-arm64",
    ("Darwin", "x64"): "macos-x64",
}


class DeviceBuild:
    def __init__(self, given: str, device: Facts) -> None:
        """`given` is the program, or a folder that has it."""
        program = _find_program(Path(given).expanduser(), device)
        _check_target(program, device)
        beside = [path for path in program.parent.iterdir() if _LIBRARY.search(path.name)]
        # `cmake --install` puts the libraries here, among whatever else is installed.
        apart = (program.parent.parent / "lib").glob("*") if program.parent.name == "bin" else ()
        own = [path for path in apart if _LIBRARY.search(path.name) and _OWN_LIBRARY.match(path.name)]
        self._files = {path.name: path.resolve() for path in sorted(own) + sorted(beside) if path.is_file()}
        self._files[PROGRAM] = program
        hashes = {path: file_hash(path) for path in set(self._files.values())}
        self.sha256 = json_hash({name: hashes[path] for name, path in self._files.items()})

    def write_archive(self, archive: Path) -> None:
        """A library with several names is stored once."""
        first_names: dict[Path, str] = {}
        with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
            for name, path in self._files.items():
                entry = tarfile.TarInfo(name)
                entry.mode = 0o755
                if first_names.setdefault(path, name) != name:
                    entry.type, entry.linkname = tarfile.SYMTYPE, first_names[path]
                    tar.addfile(entry)
                    continue
                entry.size = path.stat().st_size
                with path.open("rb") as content:
                    tar.addfile(entry, content)


def how_to_get_one(device: Facts) -> str:
    if release := _RELEASES.get((device.system, _architecture(device))):
        return (
            f"Download llama-bNNNNN-bin-{release}.tar.gz from the latest release at "
            "https://github.com/ggml-org/llama.cpp/releases, unpack it, and give its folder with --llama-server."
        )
    return (
        f"llama.cpp has no release for {device.system} on {device.architecture}. Build llama-server for it, and put "
        "it on the device's PATH or give its folder with --llama-server."
    )


def _architecture(device: Facts) -> str:
    is_32_bit_arm = device.architecture.startswith("armv")
    return "32-bit Arm" if is_32_bit_arm else _ARCHITECTURES.get(device.architecture, device.architecture)


def _find_program(path: Path, device: Facts) -> Path:
    if path.is_file() and path.name.lower().endswith((".gz", ".tgz", ".tar", ".zip")):
        raise DevicemarkError(f"{path} is an archive. Unpack it, and give its folder with --llama-server.")
    if path.is_file():
        return path.resolve()
    for depth in range(3):
        found = [str(one) for one in sorted(path.glob("*/" * depth + PROGRAM)) if one.is_file()]
        if len(found) > 1:
            raise DevicemarkError(f"{path} holds several builds: {some(found)}. Give --llama-server one of them.")
        if found:
            return Path(found[0]).resolve()
    raise DevicemarkError(f"There is no {PROGRAM} at {path}, on this machine. {how_to_get_one(device)}")


def _check_target(program: Path, device: Facts) -> None:
    """Whatever its header does not show is found when it is first run on the device."""
    with program.open("rb") as file:
        header = file.read(20)
    if header.startswith(b"\x7fELF"):
        system, architecture = "Linux", _ELF.get(header[18:20])
    elif header.startswith(b"\xcf\xfa\xed\xfe"):
        system, architecture = "Darwin", _MACH_O.get(header[4:8])
    elif header.startswith(b"MZ"):
        system, architecture = "Windows", None
    else:
        return
    if system != device.system.replace("Android", "Linux") or architecture not in (None, _architecture(device)):
        built_for = " on ".join(filter(None, (system, architecture)))
        raise DevicemarkError(
            f"{program} is for {built_for}, and the device is {device.system} on {_architecture(device)}. "
            + how_to_get_one(device)
        )
