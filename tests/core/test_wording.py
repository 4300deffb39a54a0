from typing import get_args

import pytest

from devicemark.core.notices import Deviation, DeviationCode, Notice, NoticeCode
from devicemark.core.wording import sentence, words


@pytest.mark.parametrize(("kind", "codes"), [(Deviation, DeviationCode), (Notice, NoticeCode)])
def test_every_code_has_words_of_its_own(kind, codes):
    said = {words(kind(code=code, count=2, bound=3, text="x")) for code in get_args(codes)}
    assert len(said) == len(get_args(codes))


def test_a_count_has_its_words_and_a_warning_its_mark():
    assert words(Deviation(code="missing_replies", count=1)) == "1 missing reply scored as wrong"
    assert sentence(Notice(code="thoughts_while_off", count=2)).startswith("Warning: 2 replies came with a thought")
    assert sentence(Notice(code="replies_think", count=1)).startswith("1 reply holds a thought")
