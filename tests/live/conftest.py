"""Real servers and served simulators, all on loopback, and bots to run against them."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest
import trustme

from channels_demo.serve import Bot
from channels_demo.serve.config import make_transport
from channels_demo.slack import SlackSimulator
from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.hosting import SlackServer, TelegramServer
from kernel import Policy
from tests.live.people import Homeserver, IrcServer
from tests.live.support import ROOT, free_port

UNLIMITED = {"per_second": 1000, "burst_count": 1000}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@contextmanager
def running(command, folder, port):
    """A server's process, from when it takes connections."""
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    """The address of a Synapse that contacts nobody."""
    python = Path(os.environ.get("CHANNEL_KIT_SYNAPSE", ROOT / ".venv-synapse"), "bin/python")
    if not python.exists():
        pytest.skip("no Synapse: install matrix-synapse in .venv-synapse or $CHANNEL_KIT_SYNAPSE")
    folder, port = tmp_path_factory.mktemp("synapse"), free_port()
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    config = {
        "server_name": "localhost",
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": "for tests",
        "registration_shared_secret": Homeserver.SECRET,
        "bcrypt_rounds": 4,
        "report_stats": False,
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "send_federation": False,
        "url_preview_enabled": False,
        "push": {"enabled": False},
        "presence": {"enabled": False},
        # A test that wants a 429 limits its own user: see Homeserver.throttle.
        **dict.fromkeys(("rc_message", "rc_room_creation", "rc_joins_per_room"), UNLIMITED),
        "rc_login": dict.fromkeys(("address", "account"), UNLIMITED),
        "rc_joins": {"local": UNLIMITED},
        "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), UNLIMITED),
    }
    (folder / "hs.yaml").write_text(json.dumps(config))
    with running(
        [python.absolute(), "-m", "synapse.app.homeserver", "-c", "hs.yaml"], folder, port
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
async def homeserver(synapse):
    async with Homeserver(synapse) as server:
        yield server


@pytest.fixture
async def ngircd(tmp_path_factory, request):
    """A fresh ngircd with a plain and a TLS port. Parametrize it indirectly to set a password."""
    if not (program := shutil.which("ngircd") or shutil.which("/usr/sbin/ngircd")):
        pytest.skip("no ngircd: apt-get install ngircd")
    folder = tmp_path_factory.mktemp("ngircd")
    server = IrcServer(free_port(), free_port(), folder / "ca.pem", getattr(request, "param", ""))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(server.ca_file)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "n.conf").write_text(f"""
        [Global]
        Name = irc.drizzle.test
        Info = For tests
        Listen = 127.0.0.1
        Ports = {server.port}
        MotdPhrase = Hello
        Password = {server.password}
        [Limits]
        MaxConnectionsIP = 0
        MaxPenaltyTime = 0
        [Options]
        DNS = no
        Ident = no
        PAM = no
        IncludeDir = {folder}/none
        [SSL]
        CertFile = {folder}/server.pem
        KeyFile = {folder}/server.pem
        Ports = {server.tls_port}
    """)
    with running([program, "-n", "-f", folder / "n.conf"], folder, server.tls_port):
        async with server:
            yield server


@pytest.fixture
async def slack(monkeypatch):
    async with SlackServer(SlackSimulator()) as server:
        monkeypatch.setenv("SLACK_BOT_TOKEN", server.token)
        monkeypatch.setenv("SLACK_APP_TOKEN", server.app_token)
        monkeypatch.setenv("SLACK_SIGNING_SECRET", server.signing_secret)
        server.table = {"platform": "slack", "base_url": server.api_url}
        yield server


@pytest.fixture
async def telegram(monkeypatch):
    async with TelegramServer(TelegramSimulator()) as server:
        monkeypatch.setenv("TELEGRAM_BOT_TOKEN", server.token)
        server.table = {"platform": "telegram", "base_url": server.url}
        yield server


@pytest.fixture
async def transport(tmp_path):
    """Makes a transport from a `[[channels]]` table."""
    async with AsyncExitStack() as stack:

        def make(table, **more):
            made = make_transport(table | more, tmp_path / "state.db")
            stack.push_async_callback(made.close)
            return made

        yield make


@pytest.fixture
async def start(tmp_path, transport):
    """Starts a bot that is open to all. The bots of one test share a store."""
    async with AsyncExitStack() as stack:

        async def start_bot(table, **options):
            options.setdefault("policy", Policy(dm="open", groups="open"))
            bot = Bot(transport(table), store=tmp_path / "state.db", **options)
            stack.push_async_callback(bot.stop, now=True)
            return await bot.start()

        yield start_bot
