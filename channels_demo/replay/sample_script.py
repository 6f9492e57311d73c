"""The people, rooms and lines of the generated workspace. All of it is made up."""

from typing import NamedTuple

CAST = {  # The id, the name, and whether it is a bot.
    "ada": ("U0ADA", "Ada", False),
    "bob": ("U0BOB", "Bob", False),
    "eve": ("U0EVE", "Eve", False),
    "hal": ("U0HAL", "Hal", True),
    "bot": ("U0BOT", "bot", True),
}
GROUP_DM = "mpdm-ada--bob--bot-1"
ROOMS = {
    "general": "C0GENERAL",
    "random": "C0RANDOM",
    "builds": "C0BUILDS",
    "war-room": "G0WARROOM",
    GROUP_DM: "G0TRIO",
    "dm-ada": "D0ADA",
    "dm-bob": "D0BOB",
    "dm-eve": "D0EVE",
    "dm-ada-bob": "D0ADABOB",
}
MEMBERS = {  # Of the rooms that are not public.
    "war-room": ("ada", "bob", "bot"),
    GROUP_DM: ("ada", "bob", "bot"),
    "dm-ada": ("ada", "bot"),
    "dm-bob": ("bob", "bot"),
    "dm-eve": ("eve", "bot"),
    "dm-ada-bob": ("ada", "bob"),
}
_CHOICES = {
    "part": "the radar map|the hourly view|onboarding|the widget|dark mode|search|the rain alert",
    "city": "Bergen|Glasgow|Lisbon|Osaka|Nairobi|Seattle|Quito|Wellington|Mumbai|Reykjavík",
    "bug": "shows yesterday's forecast|crashes on rotate|takes ten seconds to load|goes blank"
    "|mixes up °C and °F|drains the battery|ignores the time zone",
    "phone": "an old Pixel|my iPhone|the test tablet|a foldable|the emulator",
    "cause": "a stale cache|an off-by-one at midnight|a missing null check|the new tile server",
    "doc": "release notes|press kit|store listing|FAQ|privacy page|launch email",
    "food": "ramen|tacos|dumplings|falafel|the soup place|pizza|a very large sandwich",
    "ok": "ok|thanks!|great|👍|perfect|sounds good|got it|nice",
    "hi": "morning all|hello hello|morning ☕|hi team|good morning!",
    "hour": "10:30|11:00|14:00|15:30|16:00",
    "few": "two|three|four|five|six",
    "test": "test_midnight_rollover|test_tile_cache|test_units|test_alert_once|test_offline",
}
WORDS = {name: choices.split("|") for name, choices in _CHOICES.items()}
WORDS["build"] = [str(number) for number in range(400, 700)]


class Scene(NamedTuple):
    room: str
    copies: int  # How common it is.
    script: str


SCENES = (
    Scene("general", 3, """
        bob: {hi}
        bob: today I'm on {part}, then the {doc}
        ada: {ok}. I'll take a look at {hour}"""),
    Scene("general", 3, """
        bob: hm, {part} {bug} on {phone}
        bob: only in {city} though +screenshot.png
        ada: can you make it happen twice?
        bob: yes, every time
        ada: @bot have we seen this before?
        > bot: Something like it, last month. That time it was {cause}.
        > bob: that would explain a lot
        > ada: which release had the fix?"""),
    Scene("general", 1, """
        ada: launch: everything for Friday goes in this thread 🧵
        > bob: {part} is done, one more pass on the {doc}
        > ada: I can review at {hour}
        > bob: @bot what is still open?
        > bot: The {doc}, and {few} bugs marked for Friday.
        > ada: put the bugs first, please
        > eve: is there a guest list for the party?"""),
    Scene("general", 3, """
        ada: draft of the {doc}, comments welcome +draft.pdf
        > bob: reads well! the second paragraph is a bit long
        > ada: {ok}"""),
    Scene("general", 2, """
        ada: @bot what is the forecast for {city} on Friday?
        > bot: Light rain in {city} until about {hour}, then dry.
        > bob: on brand"""),
    Scene("general", 2, """
        bob: should {part} be in the first release at all?
        ada: yes, {few} testers asked for it by name
        bob: ok
        bob: ok"""),
    Scene("general", 2, """
        ada: <!here> stand-up moves to {hour} today
        bob: {ok}"""),
    Scene("general", 1, """
        eve: @eve has joined the channel
        eve: hi! I write about apps. When does Drizzle come out?
        eve: @bot show me the {doc} before anyone else
        ada: Hi Eve, all will be revealed on Friday"""),
    Scene("general", 2, """
        bob: fixed {part}, it was {cause}
        ada: @bob you're a hero. Is there a test?
        bob: `{test}`, as of a minute ago"""),
    Scene("general", 1, """
        bob: @bot /reset
        ada: @bot /status"""),
    Scene("random", 3, """
        bob: lunch?
        bob: I'm thinking {food}
        ada: again?
        bob: it's a good habit"""),
    Scene("random", 2, """
        bob: the sky over {city} right now +clouds.png
        ada: did we predict that?
        bob: we said "partly cloudy", so partly"""),
    Scene("random", 2, """
        bob: @bot settle this
        bob: is drizzle rain
        bob: or is it ambitious fog
        ada: Bob, the {doc}."""),
    Scene("random", 2, """
        bob: I have now been rained on {few} times this week. I work on a weather app."""),
    Scene("random", 1, """
        eve: anyone know a good place for {food} in {city}?
        bob: I have a list. I have several lists"""),
    Scene("builds", 7, "hal: ✅ build {build} passed"),
    Scene("builds", 2, """
        hal: ❌ build {build} failed in `{test}` @bot
        > bob: that's mine, sorry
        > bob: @bot why would that fail only on the build machine?
        > bot: Check for {cause}. That machine runs on UTC.
        > hal: ✅ build {build} passed on retry"""),
    Scene("war-room", 2, """
        ada: if {part} {bug} on Friday, do we roll back or switch it off?
        bob: switch it off, there's a flag
        ada: @bot add that to the runbook"""),
    Scene(GROUP_DM, 1, """
        ada: go or no-go call at {hour}?
        bob: works for me. @bot remind us ten minutes before"""),
    Scene("dm-ada", 3, """
        ada: summarise what is left to do on {part}
        bot: There are {few} open bugs. The worst: it {bug} on {phone}.
        ada: {ok}"""),
    Scene("dm-ada", 1, """
        ada: /new
        ada: can you make this shorter? +draft.pdf"""),
    Scene("dm-bob", 2, """
        bob: quick question
        bob: how do I tell Ada that {part} {bug}
        bob: gently"""),
    Scene("dm-eve", 1, """
        eve: hello, I'm on the team. What is in the {doc}?
        eve: /reset"""),
    Scene("dm-ada-bob", 1, """
        ada: you've been here late all week, go home at {hour} today
        bob: {ok}"""),
)  # fmt: skip
