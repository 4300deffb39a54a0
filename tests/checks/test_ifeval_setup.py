"""What IFEval's checkers need before a run starts: sound arguments, and the sentence tokenizer."""

import io
import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.commands import write_rows

from devicemark.batteries.sources import SOURCES
from devicemark.batteries.user_file import read_battery
from devicemark.checks import ifeval, punkt
from devicemark.checks.ifeval_arguments import LANGUAGES
from devicemark.support.errors import DevicemarkError
from devicemark.support.process import free_port
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.scorer import Scorer

pytestmark = pytest.mark.own_workers

COUNTING = {"let_frequency": 1, "let_relation": "at least"}


def read_one(tmp_path, instruction, arguments):
    row = {"test": "ifeval", "key": "1", "prompt": "Hi.", "instruction_id_list": [instruction], "kwargs": [arguments]}
    return read_battery(write_rows(tmp_path / "battery.jsonl", [row])).items[0]


@pytest.mark.parametrize(
    ("instruction", "arguments", "said"),
    [
        *[("language:response_language", {"language": code}, "one of 'ar'") for code in ("nl", "zh", "EN", ["en"])],
        *[("keywords:letter_frequency", COUNTING | {"letter": sign}, "random") for sign in ("é", "İ", "ab", "#", " ")],
        ("keywords:forbidden_words", {"forbidden_words": ["(?i)rain"]}, "regular expression"),
        ("keywords:existence", {"keywords": ["a{99999999999}"]}, "regular expression"),
        ("keywords:frequency", {"keyword": "a\\ ", "frequency": 1, "relation": "at least"}, "regular expression"),
        ("detectable_content:postscript", {"postscript_marker": "(?P<p>PS)"}, "regular expression"),
        ("detectable_format:multiple_sections", {"section_spliter": "(?i)part", "num_sections": 2}, "regular exp"),
        ("detectable_format:number_bullet_lists", {"num_bullets": 0}, "above 0"),
    ],
)
def test_an_argument_that_a_checker_would_raise_on_or_replace_is_refused(instruction, arguments, said, tmp_path):
    with pytest.raises(DevicemarkError, match=f"line 1: .*{said}"):
        read_one(tmp_path, instruction, arguments)


def test_empty_padding_is_no_argument(tmp_path):
    padding = {"nth_paragraph": "", "num_paragraphs": 0, "letter": "", "keywords": []}
    assert read_one(tmp_path, "punctuation:no_comma", padding).kwargs == (padding,)


def test_a_copy_of_ifeval_is_read_unchanged(data_dir, tmp_path):
    rows = SOURCES["ifeval"].rows(data_dir)
    path = write_rows(tmp_path / "copy.jsonl", [row | {"test": "ifeval"} for row in rows])
    assert read_battery(path).items == [IfevalItem.published(row) for row in rows]


def test_the_languages_are_the_checkers_own():
    assert set(LANGUAGES) == set(ifeval._checkers().instructions_registry.instructions._LANGUAGES)


class Proxy(BaseHTTPRequestHandler):
    """Answers for the address that it is asked for, where nothing listens."""

    def do_GET(self):
        status, body = self.server.answer if self.path == punkt.PUNKT_URL else (404, b"")
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def proxy(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "NLTK_DATA"]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(punkt, "PUNKT_URL", f"http://127.0.0.1:{free_port()}/punkt_tab.zip")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_punkt_is_fetched_through_a_proxy_and_used(proxy, tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as tables:
        tables.writestr("punkt_tab/english/abbrev_types.txt", "zz")
        for name in ("collocations.tab", "ortho_context.tab", "sent_starters.txt"):
            tables.writestr(f"punkt_tab/english/{name}", "")
    proxy.answer = 200, archive.getvalue()
    item = read_one(tmp_path, "length_constraints:number_sentences", {"relation": "at least", "num_sentences": 2})
    with Scorer([item]) as scorer:
        verdicts = [scorer.verdict(item, f"See {word}. below.").as_json()["correct"] for word in ("zz", "rain")]
    assert verdicts == [False, True]


@pytest.mark.parametrize(("answer", "said"), [((407, b""), "407 Proxy Auth"), ((200, b"<p>Sign in"), "not a zip")])
def test_a_failed_fetch_names_its_cause(answer, said, proxy, tmp_path):
    proxy.answer = answer
    with pytest.raises(DevicemarkError, match=f"{said}.*--data-dir"):
        punkt.fetch_punkt(tmp_path)
