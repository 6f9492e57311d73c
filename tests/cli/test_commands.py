import asyncio
import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from channels_demo.cli import main
from channels_demo.replay import generate_workspace
from kernel import SqliteStore
from kernel.extras.pairing import APPROVED
from tests.replay.recordings import lines, slack

COMMAND = [sys.executable, "-m", "channels_demo.cli"]
TALK = (slack(0, "morning"), slack(1, "<@UBOT> hello"), slack(2, "hi", channel="D1"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("talk.jsonl").write_bytes(lines(*TALK))
    Path("closed.toml").write_text('dm = "disabled"\ngroups = "open"')

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["channel-kit", *arguments.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_help_loads_no_heavy_library():
    done = subprocess.run([COMMAND[0], "-X", "importtime", *COMMAND[1:], "-h"], capture_output=True)
    loaded = {line.split()[-1].decode() for line in done.stderr.splitlines()}
    assert b"replay" in done.stdout and "typer" in loaded
    assert not loaded & {"pandas", "pydantic", "kernel", "rich", "asyncio", "nbformat"}


def test_csv_overwrites_no_file_of_an_input_folder(run):
    before = Path("talk.jsonl").read_bytes()
    status, _, err = run("replay . --bot UBOT --csv talk.jsonl")
    assert (status, Path("talk.jsonl").read_bytes()) == (2, before) and "would overwrite" in err
    assert [run("replay . --bot UBOT --csv rows.csv")[0] for _ in range(2)] == [0, 0]


def test_version(run):
    status, out, _ = run("--version")
    assert status == 0 and out.startswith("channel-kit 0.")


def test_json_is_one_line_per_event_and_the_default_policy_is_announced(run):
    status, out, err = run("replay talk.jsonl --platform slack --bot UBOT --json")
    _, line, _ = map(json.loads, out.splitlines())
    ts = TALK[1]["event"]["ts"]
    body = {"channel": "C1", "text": "You said: hello", "thread_ts": ts}
    body |= {"unfurl_links": False, "unfurl_media": False}
    assert line == {
        "id": f"C1:{ts}", "admission": "dispatch", "reason": "mentioned", "stage": "finalize",
        "sender": "U1", "kind": "channel", "conversation": "C1", "thread": None,
        "session_key": f"agent:main:slack:default:channel:C1:thread:{ts}", "text": "hello",
        "media": 0, "history": 1, "sent": [{"method": "chat.postMessage", "body": body}],
    }  # fmt: skip
    assert status == 0 and "everyone is allowed" in err


def test_a_bad_event_is_reported_with_its_position(run):
    Path("talk.jsonl").write_bytes(lines(TALK[0], "{oops", TALK[1]))
    status, out, err = run("replay talk.jsonl --bot UBOT --json")
    admissions = [json.loads(line)["admission"] for line in out.splitlines()]
    assert (status, admissions) == (0, ["drop", "drop", "dispatch"])
    assert "talk.jsonl:2: Dropped at ingest: malformed" in err


def test_an_agent_in_the_current_folder_may_print_and_raise(run):
    Path("noisy_agent.py").write_text("print('loading')\ndef agent(c): print('hm'); 1 / 0")
    status, out, err = run("replay talk.jsonl --bot UBOT --json --agent noisy_agent:agent")
    assert status == 1 and len(list(map(json.loads, out.splitlines()))) == 3
    assert "talk.jsonl:2:" in err and "ZeroDivisionError" in err and "loading" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay nowhere.json --bot UBOT", "nowhere.json: no such file"),
        ("replay talk.jsonl", "--bot"),
        ("replay talk.jsonl --bot drizzle", "no slack id"),
        ("replay talk.jsonl --bot UBOT --platform slak", "did you mean 'slack'"),
        ("replay talk.jsonl --bot UBOT --policy talk.jsonl", "not valid TOML"),
        ("replay talk.jsonl --bot UBOT --routing closed.toml", "unknown key 'dm'"),
        ("replay talk.jsonl --bot UBOT --agent nowhere:agent", "cannot load nowhere:agent"),
        ("replay talk.jsonl --bot UBOT --agent os:sep", "not an agent"),
        ("replay talk.jsonl --bot UBOT --csv talk.jsonl", "would overwrite"),
        ("replay talk.jsonl --bot UBOT --csv no/rows.csv", "No such file"),
        ("diff talk.jsonl --bot UBOT", "--new-policy"),
        ("lab talk.jsonl", "is a file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, arguments, message):
    status, out, err = run(arguments)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


@pytest.mark.parametrize("command", ["replay", "replay --json", "diff --new-policy closed.toml"])
def test_chat_text_cannot_control_the_terminal(run, command):
    text = "\x1b[2J\x9b\x07\u202ehi"
    Path("talk.jsonl").write_bytes(lines(slack(0, text, channel="D" + text, username=text)))
    _, out, err = run(f"{command} talk.jsonl --bot UBOT")
    assert "[2J" in out and not set(out + err) & set("\x1b\x9b\x07\u202e")


def test_csv_holds_no_formula(run):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", 'é, "plain"\nline']
    Path("talk.jsonl").write_bytes(lines(*(slack(*each) for each in enumerate(texts))))
    run("replay talk.jsonl --bot UBOT --csv rows.csv")
    with Path("rows.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file)]
    assert cells == [f"'{text}" for text in texts[:4]] + texts[4:]


def test_a_long_recording_gets_a_summary_that_adds_up(run):
    Path("export.zip").write_bytes(generate_workspace())
    _, out, _ = run("replay export.zip --bot bot")
    assert "400 messages, 2026-01-05 to 2026-01-09" in out and "Skipped: " in out
    assert len(out.splitlines()) < 25


def test_diff_has_an_exit_status(run):
    status, out, _ = run("diff talk.jsonl --bot UBOT --new-policy closed.toml")
    assert status == 1 and "direct messages are off" in out and "1 of 3 events changed" in out
    same = "diff talk.jsonl --bot UBOT --policy closed.toml --new-policy closed.toml --json"
    assert run(same)[:2] == (0, "")


def test_stdin_is_read_and_a_closed_pipe_is_quiet():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "replay", "-", "--bot=bot", "--json"], **pipes) as process:
        process.stdin.write(generate_workspace(3000))
        process.stdin.close()
        assert json.loads(process.stdout.readline())["id"]
        process.stdout.close()
        assert len(process.stderr.readlines()) == 1  # The note about the policy.
    assert process.returncode == 141


def test_policy_may_be_a_bots_config_which_brings_its_routing_and_pairings(run):
    async def approve():
        async with SqliteStore("state.db") as store:
            await store.put(APPROVED, "slack:work:U1", 0)

    def direct_message():
        return json.loads(
            run("replay talk.jsonl --bot UB --policy bot.toml --json")[1].split("\n")[2]
        )

    Path("bot.toml").write_text('routing.default_agent = "desk"\n[[channels]]\nplatform = "slack"')
    assert direct_message()["reason"] == "pairing_required"
    asyncio.run(approve())
    line = direct_message()
    assert line["reason"] == "direct_message" and line["session_key"].startswith("agent:desk:")
