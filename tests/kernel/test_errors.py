from hypothesis import example, given
from hypothesis import strategies as st

from kernel.extras.safe_text import _SECRET, redact

PIECES = [
    *["xoxb", "sk", "BeArEr", "token", "key", "AKIA", "AIza", "eyJ", "12345", "%3A", "://"],
    *["abcdefgh", "a1b2c3d4" * 2, " ", ".", "-", "_", "=", ":", "@", '"'],
]


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
@example("BeArEr abc")
@example("AIza.abcdefgh.ijklmnop.q")
def test_the_cheap_look_lets_no_credential_past(text):
    assert redact(text) == _SECRET.sub("***", text)


def test_a_room_id_is_no_secret_but_the_same_letters_alone_are():
    id = "31hneApxJx1ox63DmFrpeqnkFfWppnzWso1JvH3ogLM"
    assert redact(f"room !{id}, token=${id} and {id}") == f"room !{id}, token=*** and ***"
