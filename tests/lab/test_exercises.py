import pytest

from channels_demo.lab.exercises import ExpectationError, expect


@pytest.mark.parametrize(
    ("got", "claim", "message"),
    [
        (1, {"wanted": 2}, "Expected it to be 2, but got 1."),
        ("hail", {"wanted": None}, "Expected it to be None, but got 'hail'."),
        ("hail", {"has": "rain"}, "Expected it to contain 'rain', but got 'hail'."),
        (["rain"], {"lacks": "rain"}, "Expected it to be without 'rain', but got ['rain']."),
        ("rain, hail", {"has": "rain", "lacks": "hail"}, "Expected it to be without 'hail'"),
        (None, {"has": "rain"}, "but got None."),
        (None, {"lacks": "rain"}, "but got None."),
    ],
)
def test_a_false_claim_says_what_was_expected_and_what_happened(got, claim, message):
    with pytest.raises(ExpectationError) as failure:
        expect("it", got, **claim)
    assert message in str(failure.value)


def test_a_claim_that_could_not_fail_is_refused():
    with pytest.raises(TypeError, match="say what to expect"):
        expect("it", False)
