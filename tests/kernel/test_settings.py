import pytest

from kernel import Binding, ConfigError, Policy, Routing

ODD = ['a"b', "back\\slash", "Zoë 🌧", "tab\tnew\nline\x7f\x00!", "!r:example.org", "a.b", "-100"]


@pytest.mark.parametrize(
    "settings",
    [
        Policy(),
        Policy(dm="open", allow_from=ODD, group_allow_from=[], commands=[], debounce=0.5),
        Policy(implicit_mentions=[], bot_loop_rest=float("inf"), bot_loop_window=1e-7),
        Policy(conversations={id: {"require_mention": False} for id in ODD} | {"empty": {}}),
        Policy(conversations={"C1": {"groups": None}}, command_allow_from=None),
        Routing(bindings=[Binding(agent="a", channel="c", roles=ODD)], links={"Ada L": ["c:1"]}),
    ],
)
def test_settings_that_are_written_read_back_the_same(settings, tmp_path):
    settings.to_toml(tmp_path / "file.toml")
    assert type(settings).from_toml(tmp_path / "file.toml") == settings


def test_the_file_reads_as_a_person_would_write_it(tmp_path):
    policy = Policy(allow_from=["U2", "U1"], conversations={"#ops": {"groups": "open"}})
    policy.to_toml(tmp_path / "policy.toml")
    assert (tmp_path / "policy.toml").read_text() == (
        'allow_from = ["U1", "U2"]\n\n[conversations."#ops"]\ngroups = "open"\n'
    )


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"policy\.toml: No such file"):
        Policy().to_toml(tmp_path / "missing" / "policy.toml")
