"""Time `score` on the usual number of items and on ten times as many, and the opening of a board of fifty runs."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

import devicemark
from devicemark.batteries import load_battery
from devicemark.report.board.site import write_board
from devicemark.support.files import write_rows
from devicemark.support.machine import PeakMemory

FILLER = "We take the steps one at a time, and check each of them. " * 25


def score(seeds: int, out: Path) -> devicemark.RunFolder:
    battery, replies = [], []
    for seed in range(seeds):
        for item in load_battery("fresh", seed=seed).items:
            key = {"test": item.test, "key": f"{seed}-{item.key}"}
            battery.append(vars(item) | key | {"instruction_id_list": vars(item).get("instruction_ids")})
            box = f"{item.gold} + 0" if item.test == "math" else vars(item).get("gold", "")
            replies.append(key | {"reply": f"{FILLER}\\boxed{{{box}}}", "generated_tokens": 400})
    write_rows(out / "battery.jsonl", battery)
    write_rows(out / "replies.jsonl", replies)
    start = time.perf_counter()
    with PeakMemory() as peak:
        run = devicemark.score(out / "replies.jsonl", battery=out / "battery.jsonl", name=f"x{seeds}", out=out)
    print(f"{len(battery)} items: {time.perf_counter() - start:.1f} s, {peak.megabytes} MB")
    return run


def open_board(run: devicemark.RunFolder, out: Path) -> None:
    write_board([replace(run, path=out / f"run {n}") for n in range(50)], out, None)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto((out / "index.html").as_uri())
        page.wait_for_selector("#items .item")
        print(f"A board of 50 runs opens in {time.perf_counter() - start:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        usual = score(1, Path(out))
        score(10, Path(out))
        open_board(usual, Path(out))


if __name__ == "__main__":
    main()
