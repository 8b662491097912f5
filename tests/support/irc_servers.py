"""IRC on loopback: a real ngircd, a scripted server for what ngircd lacks, and a bare client."""

import base64
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support.servers import free_port, unavailable

PATIENCE = 30
_SETTINGS = """
[Global]
Name = irc.test
Info = test
Listen = 127.0.0.1
Ports = {port}
MotdPhrase = hello
Password = {password}
[Limits]
MaxConnectionsIP = 0
MaxPenaltyTime = 0
[Options]
DNS = no
Ident = no
PAM = no
IncludeDir = {folder}/none
[SSL]
CertFile = {folder}/certificate.pem
KeyFile = {folder}/key.pem
DHFile = {folder}/group.pem
Ports = {tls_port}
"""
_CERTIFY = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2
    -keyout key.pem -out certificate.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"""
# Or ngircd spends seconds making a group of its own.
_GROUP = "openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out group.pem"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return found


class Ngircd:
    def __init__(self, program, folder, password):
        self.port, self.tls_port = free_port(), free_port()
        self.certificate = folder / "certificate.pem"
        for command in (_CERTIFY, _GROUP):
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "none").mkdir()
        settings = _SETTINGS.format(folder=folder, password=password, **vars(self))
        (folder / "ngircd.conf").write_text(settings)
        for path in (folder, *folder.iterdir()):  # Started by root, it runs as nobody.
            path.chmod(0o755)
        self._command = [program, "--nodaemon", "--config", folder / "ngircd.conf"]

    def start(self):
        def listening():
            assert self._process.poll() is None, "ngircd did not start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(listening)

    def stop(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def ngircd(password=""):
    program = shutil.which("ngircd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program or not shutil.which("openssl"):
        unavailable("ngircd or openssl is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Ngircd(program, Path(folder), password)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class Peer:
    """One end of a connection. `lines` holds all that has arrived, as bytes."""

    def __init__(self, connection):
        self.connection, self.lines, self.times, self._seen = connection, [], [], 0
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError), self.connection.makefile("rb") as file:
            for line in file:
                self.times.append(time.monotonic())
                self.lines.append(line)
                self.react(line.decode().rstrip("\r\n"))
        self.close()

    def react(self, line):
        if line.startswith("PING"):
            self.send(line.replace("PING", "PONG"))

    def send(self, *lines):
        self.connection.sendall("".join(f"{line}\r\n" for line in lines).encode())

    def expect(self, text):
        """The next line that holds the text."""
        while True:
            eventually(lambda: len(self.lines) > self._seen)
            self._seen += 1
            if text in (line := self.lines[self._seen - 1].decode()):
                return line.rstrip("\r\n")

    def close(self):
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


def person(server, nick, channel, user=None):
    peer = Peer(socket.create_connection(("127.0.0.1", server.port)))
    peer.send(f"NICK {nick}", f"USER {user or nick} 0 * :{nick}")
    peer.expect(" 376 ")
    peer.send(f"JOIN {channel}")
    peer.expect(" 366 ")
    return peer


class _Visit(Peer):
    def __init__(self, connection, server):
        self.server, self._secret, self._nick = server, "", "*"
        super().__init__(connection)

    def react(self, line):
        match line.replace(" :", " ", 1).split():
            case ["CAP", "LS", _]:
                self.send(*[f"CAP * LS * :{name}" for name in self.server.offers], "CAP * LS :x")
            case ["CAP", "REQ", *names]:
                self.send(f"CAP * ACK :{' '.join(names)}")
            case ["NICK", nick]:
                self._nick = nick
            case ["AUTHENTICATE", "PLAIN"]:
                self.send("AUTHENTICATE +")
            case ["AUTHENTICATE", piece]:
                self._secret += piece.strip("+") if len(piece) == 1 else piece
                if len(piece) < 400:
                    good = base64.b64decode(self._secret) == self.server.login
                    self.send(":s 903 * :Welcome" if good else ":s 904 * :SASL failed")
            case ["CAP", "END"]:
                welcome = ["001 {} :Hi", "005 {} BOT=B :are supported", "422 {} :No MOTD"]
                self.send(*(f":s {line.format(self._nick)}" for line in welcome))
            case ["JOIN", channel]:
                self.send(f":{self._nick}!u@h JOIN {channel}")
            case ["QUIT", *_]:
                self.close()


class ScriptedServer:
    """It has SASL and accounts, lists its capabilities over many lines, and ignores pings."""

    def __init__(self, offers=("sasl=PLAIN", "account-tag", "batch", "message-tags"), login=b""):
        self.offers, self.login, self.visits = offers, login, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self.visits.append(_Visit(self._listener.accept()[0], self))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for visit in self.visits:
            visit.close()
