import pytest

from kernel_ladder.documents import odd_space_hint


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a = 1\r\nbackend\u00a0= "c"\r\n', "line 2, column 8 has an invisible no-break space (U+00A0)"),
        ("# a\u00a0remark\nseed:\u30001", "line 2, column 6 has an invisible ideographic space (U+3000)"),
    ],
)
def test_the_space_is_named_with_its_place(text, words):
    assert words in odd_space_hint(text)


def test_plain_spaces_and_comments_add_nothing():
    assert odd_space_hint("seed: [1 # 10\u00a0ms\n\tgröße = 2") == ""
