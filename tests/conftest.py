import hashlib
import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path

import filelock
import pytest

# Tests run side by side, and torch's threads would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("LLAMA_ARG_THREADS", "1")
os.environ |= {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
pytest.register_assert_rewrite("support")
ROOT = Path(__file__).parents[1]
collect_ignore = [] if platform.machine() in ("x86_64", "AMD64") else ["engine/test_logit_bounds.py"]


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="Fail a test that would skip for want of data or a program."
    )


# These need the real data sets, another program or a process of their own.
_SLOW_FIXTURES = {"data_dir", "llama_server", "hub"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The workers must agree on the order, and parameters that come from a set differ in it from process to process.
    items.sort(key=lambda item: (item.path, item.location[1], item.name))
    for item in items:
        if item.path.parent.name == "integration" or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"It may not skip here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def lasting_workers():
    from devicemark.checks.workers import Workers

    class LastingWorkers(Workers):
        def close(self):
            pass

    by_data_dir = {}
    yield lambda data_dir: by_data_dir.setdefault(data_dir, LastingWorkers(data_dir))
    for workers in by_data_dir.values():
        Workers.close(workers)


@pytest.fixture(scope="module", autouse=True)
def shared_workers(request, lasting_workers):
    """Starting the real checkers takes seconds, so tests share them, unless they are marked `own_workers`."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("own_workers"):
            patch.setattr("devicemark.tasks.scorer.Workers", lasting_workers)
        yield


def _builder(root):
    def build(name, fill):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                (root / name).mkdir()
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return build


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, worker_id):
    """A folder that the first test to need it fills, for all the workers."""
    return _builder(tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent)


@pytest.fixture(scope="session")
def cached_model():
    """As `built_once`, but kept between test runs. Only for what the tests' helpers make without devicemark."""
    from devicemark.chat.families import PROBE_QUESTION

    sources = [path.read_bytes() for path in sorted((ROOT / "tests/support").glob("*.py"))]
    versions = [version(name) for name in ("torch", "transformers", "tokenizers")]
    key = hashlib.sha256(repr([sources, versions, PROBE_QUESTION]).encode()).hexdigest()[:12]
    (root := ROOT / ".cache/test-models" / key).mkdir(parents=True, exist_ok=True)
    return _builder(root)


@pytest.fixture(scope="session")
def thinkers(cached_model):
    from support.thinker import train

    return cached_model("thinkers", train)


@pytest.fixture
def tiny_run(tmp_path):
    """The start of a command that runs the thinker's multiple-choice items into `tmp_path / "run"`."""
    from support.commands import write_rows
    from support.thinker import BATTERY, CAP

    battery = write_rows(tmp_path / "tiny.jsonl", [row for row in BATTERY if row["test"] == "mmlu_pro"])
    return ["run", "--battery", battery, "--max-tokens", CAP, "--out", tmp_path, "--name", "run"]


@pytest.fixture(scope="session")
def made_up_runs(built_once):
    from support.folders import made_up_run

    def fill(out):
        made_up_run(out, "weak", 0.3)
        made_up_run(out, "=weak too", 0.32)
        made_up_run(out, "strong", 0.8, thinking="on")
        made_up_run(out, "partial", 0.9, limit=30)

    return built_once("runs", fill)


@pytest.fixture
def small_run(made_up_runs, tmp_path):
    return shutil.copytree(made_up_runs / "partial", tmp_path / "partial")


@pytest.fixture
def hub(tmp_path):
    from support.hub_stand_in import HubStandIn

    with HubStandIn() as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf/hub")}
        hub.environment = os.environ | settings | {"HF_TOKEN": "made-up-for-a-test", "HF_HUB_DISABLE_XET": "1"}
        yield hub


@pytest.fixture(scope="session")
def data_dir():
    """None where the data sets come from the Hub."""
    from devicemark import DevicemarkError
    from devicemark.batteries.sources import SOURCES, data_folder

    try:
        SOURCES["math"].locate(data_folder(None))
    except DevicemarkError:
        pytest.skip("the real data sets need DEVICEMARK_DATA_DIR or the Hub")
    return data_folder(None)


@pytest.fixture(scope="session")
def reference(data_dir):
    if not os.environ.get("DEVICEMARK_TEST_REFERENCE"):
        pytest.skip(
            "published replies hold benchmark text, and are not in the repository: set DEVICEMARK_TEST_REFERENCE"
        )
    return Path(os.environ["DEVICEMARK_TEST_REFERENCE"])


@pytest.fixture(scope="session")
def llama_server():
    from devicemark import DevicemarkError
    from devicemark.runtimes.llama_cpp.program import find_program

    try:
        return find_program(None)
    except DevicemarkError:
        pytest.skip("llama-server is not installed")


@pytest.fixture(scope="session")
def thinker_ggufs(built_once, thinkers, llama_server):
    from support.gguf_writer import write_ggufs

    def fill(out):
        write_ggufs({thinkers / style: out / f"{style}.gguf" for style in ("plain", "special", "opened")})

    return built_once("ggufs", fill)


@pytest.fixture(scope="session")
def smol_q8(built_once, llama_server):
    from support.commands import SMOLLM
    from support.gguf_writer import write_gguf

    from devicemark.runtimes.model_files import ModelFiles

    def fill(out):
        files = ModelFiles(SMOLLM, None, False)
        # This downloads the tokenizer, which the converter reads.
        assert files.tokenizer
        write_gguf(files.download_weights(), out / "smol.gguf")

    return built_once("smol", fill) / "smol.gguf"


@pytest.fixture(scope="session")
def caller(cached_model):
    from support.caller import train

    return cached_model("caller", train)
