"""`--on`, with a real llama-server behind the real adb and adbd, and the real ssh and sshd."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.commands import (
    as_json,
    devicemark,
    finish,
    journal_length,
    read_rows,
    recompute,
    refusal,
    start,
    wait_for,
    write_rows,
)
from support.phone import ADB, PROGRAMS, SSH, Phone, only_loopback, write_build, write_script
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api

AWKWARD = 'it\'s a "$(touch x)" name'
on_both = pytest.mark.parametrize("on", [ADB, SSH], ids=["adb", "ssh"])


@pytest.fixture(scope="module")
def build(built_once, llama_server):
    return built_once("build", lambda out: write_build(out / AWKWARD / "llama-b1", llama_server)) / AWKWARD


@pytest.fixture
def phone(llama_server, tmp_path, monkeypatch):
    if sys.platform != "linux" or os.geteuid() or not PROGRAMS.exists():
        pytest.skip("a device needs Linux, root and tools/unpack_device_programs.sh")
    with only_loopback(), Phone(tmp_path, llama_server) as phone:
        monkeypatch.setenv("PATH", phone.environment["PATH"])
        yield phone


@pytest.fixture
def gguf(thinker_ggufs, tmp_path):
    return shutil.copy(thinker_ggufs / "plain.gguf", tmp_path / f"{AWKWARD}.gguf")


@pytest.fixture
def run_words(gguf, build, tmp_path):
    def words(on, rows=BATTERY[1:3]):
        common = ["--thinking", "on", "--max-tokens", CAP, "--out", tmp_path / "runs", "--llama-server", build]
        return ["run", "--model", gguf, "--on", on, "--battery", write_rows(tmp_path / "b.jsonl", rows), *common]

    return words


def assert_nothing_is_left(phone, on):
    wait_for(lambda: not phone.processes("llama-server"), 30)
    assert {path.name for path in phone.folder(on).iterdir()} == {"models", "runtime", "server.log"}
    assert not phone.adb("forward", "--list").strip()


@on_both
def test_a_whole_run_records_the_device_and_its_times(on, phone, run_words, tmp_path):
    first = devicemark(*run_words(on, BATTERY))
    [folder] = (tmp_path / "runs").iterdir()
    run = api.load(folder)
    assert_follows_script(run, thinking=True)
    assert "on-Pixel-9" in folder.name and first.stderr.count("Copying") == 2
    assert (run.setup["device"], run.setup["hardware"]["processor"]) == ("Pixel 9", "Tensor G4")
    assert run.setup["hardware"]["system"].startswith("Android 15") and "energy" not in run.setup["runtime"]
    for row in run.items:
        assert 0 < row["first_token_seconds"] <= row.get("first_answer_seconds", row["seconds"]) <= row["seconds"]
        assert ("first_answer_seconds" in row) == (row["key"] != "loop")
        assert 0 < row["readings"].pop("peak_memory_mb") <= run.setup["peak_memory_mb"]
        # The stand-in has no cpufreq, so it says nothing of throttling.
        expected = {"processor_c": 33.1, "skin_c": 30.5, "battery_c": 28.1, "thermal_status": 0, "awake": True}
        assert row["readings"] == expected
    written = "".join(path.read_text() for path in folder.iterdir())
    assert not [secret for secret in ("127.0.0.1", "5599", "nobody", "SECRET123", str(tmp_path)) if secret in written]
    assert "AGREE" in recompute(folder) and api.verify(folder, battery=tmp_path / "b.jsonl")["problems"] == []
    assert_nothing_is_left(phone, on)

    # Both are on the device now, so the build need not be named again.
    again = devicemark(*run_words(on)[:-2], "--thinking", "off")
    assert "Copying" not in again.stderr and "to the first word of its answer" in again.stdout


@on_both
def test_a_real_model_writes_what_it_writes_here_one_at_a_time(on, smol_q8, phone, build, tmp_path):
    prompts = ["Naïve question: what is “寿司”?", "List the numbers from 1 to 30.", "Say 'la la la' forty times."]
    rows = [{"prompt": prompt, "gold": "1"} for prompt in prompts]
    options = {"battery": write_rows(tmp_path / "b.jsonl", rows), "max_tokens": 80, "out": tmp_path / "runs"}
    here = api.run(smol_q8, batch_size=1, **options)
    there = api.run(smol_q8, on=on, llama_server=build, **options)
    ids = [[row["token_ids"] for row in read_rows(run.path / "journal.jsonl")] for run in (here, there)]
    assert ids[0] == ids[1] and sum(map(len, ids[0])) > 100
    assert there.setup["reused_items"] == 0 and all(row["seconds"] for row in there.items)


def pull_the_cable(phone, on, process):
    if on == ADB:
        phone.adb("disconnect")
    else:
        # The device sees nothing of it, so its shells and the server live on.
        for session in phone.processes("sshd-session"):
            session.suspend()


FAULTS = {
    "cable": (pull_the_cable, 3, "connection to the device was lost"),
    "reboot": (lambda phone, *_: phone.boot(), 3, "connection to the device was lost"),
    "server killed": (lambda phone, *_: phone.processes("llama-server")[0].kill(), 3, "may have killed it"),
    "Ctrl-C": (lambda phone, on, process: process.send_signal(signal.SIGINT), 130, "Interrupted"),
    "kill -9": (lambda phone, on, process: process.kill(), -9, ""),
}


@on_both
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_loses_no_reply_and_the_same_command_carries_on(fault, on, phone, run_words, tmp_path):
    words = [*run_words(on, [BATTERY[1 + key % 2] | {"key": key} for key in range(30)]), "--name", "run"]
    folder, (cause, code, message) = tmp_path / "runs/run", FAULTS[fault]
    process = start(*words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: journal_length(folder) > 1 or process.poll() is not None)
    process.send_signal(signal.SIGSTOP)
    cause(phone, on, process)
    process.send_signal(signal.SIGCONT)
    assert message in finish(process, code)
    kept = read_rows(folder / "journal.jsonl")
    assert 1 < len(kept) < 30 and not (folder / "scores.json").exists()
    if (fault, on) == ("cable", SSH):
        assert phone.processes("llama-server")
    else:
        wait_for(lambda: not phone.processes("llama-server"), 30)
    if fault == "cable":
        phone.plug_in()
    assert "Copying" not in devicemark(*words).stderr
    assert read_rows(folder / "journal.jsonl")[: len(kept)] == kept
    assert_follows_script(api.load(folder), thinking=True)
    assert_nothing_is_left(phone, on)


def test_a_second_command_is_refused_and_leaves_the_first_alone(phone, run_words, gguf, tmp_path):
    first = start("speed", "--model", gguf, "--on", ADB, *run_words(ADB)[-2:], "--wait", 0, "--minutes", 5)
    wait_for(lambda: phone.processes("llama-server") and (phone.folder(ADB) / "server.pid").exists(), 60)
    assert "Another command is driving this device" in refusal(*run_words("adb"))
    assert first.poll() is None
    first.terminate()
    finish(first, 130)
    assert_nothing_is_left(phone, ADB)


def test_a_stale_pid_that_is_now_another_programs_is_not_killed(phone, run_words):
    [sshd] = phone.processes("sshd")
    pid = re.search(r"NSpid:.*\s(\d+)\n", Path(f"/proc/{sshd.pid}/status").read_text())[1]
    phone.adb("shell", f"mkdir /data/local/tmp/devicemark && echo {pid} >/data/local/tmp/devicemark/server.pid")
    devicemark(*run_words(ADB))
    assert phone.processes("sshd") == [sshd]


def test_an_sshd_that_forwards_nothing_is_named_at_once(phone, run_words):
    with (phone.root / "etc/sshd_config").open("a") as settings:
        settings.write("AllowTcpForwarding no\n")
    phone.boot()
    assert "AllowTcpForwarding yes" in refusal(*run_words(SSH))
    assert_nothing_is_left(phone, SSH)


def test_budgets_and_several_models_take_turns_on_one_device(phone, run_words, thinker_ggufs, tmp_path):
    more = ["--model", thinker_ggufs / "special.gguf", "--thinking-budget", "4,none", "--time-limit", "10m"]
    devicemark(*run_words(ADB), *more)
    runs = [api.load(folder) for folder in (tmp_path / "runs").iterdir()]
    assert len(runs) == 4
    for model in {run.setup["model"] for run in runs}:
        cut, whole = sorted((run for run in runs if run.setup["model"] == model), key=lambda run: -len(run.name))
        for one, other in zip(cut.items, whole.items, strict=True):
            # They share one thought, which was timed once.
            assert one["thought_cut"] and one["first_token_seconds"] == other["first_token_seconds"] <= one["seconds"]
    assert_nothing_is_left(phone, ADB)


def test_what_cannot_work_is_refused_before_the_model_is_copied(phone, run_words, thinkers, tmp_path):
    words, arm = run_words(ADB), tmp_path / "arm"
    arm.mkdir()
    (arm / "llama-server").write_bytes(b"\x7fELF" + bytes(14) + b"\xb7\0")
    write_script(broken := tmp_path / "llama-server", "echo 'CANNOT LINK EXECUTABLE: libc++.so not found'; exit 1")
    for more, cause in (
        (["--llama-server", arm], "is for Linux on arm64, and the device is Android on x64"),
        (["--on", "adb:other"], "adb sees no device other, but it sees 127.0.0.1:5599"),
        (["--on", "ssh://127.0.0.1:9"], "Connection refused"),
        (["--on", "ssh://root@127.0.0.1:2222"], "Permission denied"),
        (["--model", thinkers / "plain"], "--on runs a GGUF"),
        (["--batch-size", 4], "one at a time"),
    ):
        without = words[:1] + words[3:] if "--model" in more else words
        assert cause in refusal(*without, *more)
    (phone.root / "bin/uname").unlink()
    write_script(phone.root / "bin/uname", '[ "$1" = -m ] && echo aarch64 || echo Linux')
    assert "Download llama-bNNNNN-bin-android-arm64.tar.gz" in refusal(*words[:-2])
    assert "libc++.so not found" in refusal(*words, "--llama-server", broken)
    (phone.root / "bin/uname").unlink()
    (phone.root / "bin/uname").symlink_to("toybox")
    (phone.root / "bin/df").unlink()
    write_script(phone.root / "bin/df", "echo '/dev/block/dm-5 115000000 114990000 10000 100% /data'")
    assert "has 10 MB free" in refusal(*words)
    (phone.root / "bin/grep").unlink()
    write_script(phone.root / "bin/grep", '[ "$1" = MemTotal ] && echo "MemTotal: 100 kB" || exec toybox grep "$@"')
    assert "Use a smaller model" in refusal(*words)
    assert not (phone.folder(ADB) / "models").exists() and not (phone.folder(ADB) / "lock").exists()


def test_speed_on_a_device_gives_a_run_made_here_its_times(phone, gguf, build, tmp_path):
    battery = write_rows(tmp_path / "b.jsonl", BATTERY[1:3])
    runs = [run.path for run in api.run(gguf, thinking="both", battery=battery, max_tokens=CAP, out=tmp_path / "runs")]
    phone.set_state(heat=61.0, status=2, wakefulness="Dozing")
    words = ["speed", "--model", gguf, "--on", SSH, "--llama-server", build, "--trials", 2, "--add-to", *runs]
    printed = devicemark(*words, "--wait", 5, "--minutes", 0.03)
    assert "still has the thermal status 2" in printed.stderr and "asleep" in printed.stderr
    assert "Sustained, over the last third" in printed.stdout
    [entry] = json.loads((runs[1] / "speed.json").read_text())["measurements"]
    assert (entry["device"], entry["was_rested"], entry["decoded_tokens"]) == ("Pixel 9", False, 256)
    assert [depth["prompt_tokens"] for depth in entry["depths"]] == [512] and "energy" not in entry
    assert entry["sustained"][-1]["seconds"] >= 1.8 and entry["sustained"][-1]["readings"]["processor_c"] == 61
    assert api.verify(runs[1], battery=battery)["problems"] == []
    within = as_json("compare", *runs, "--within", 30, "--on", "pixel 9")["within"]
    assert [(one["times"], one["in_time"]) for one in within["runs"]] == [("estimated", 2)] * 2
    assert_nothing_is_left(phone, SSH)
