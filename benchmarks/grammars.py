"""Seeded streams in six unrelated grammars. Each keeps the true totals as it writes its lines."""

import json
import random
from collections.abc import Iterator

NOISE = (
    *("amber", "basalt", "cobalt", "dapple", "ember", "fjord", "garnet", "harbor", "indigo"),
    *("juniper", "kelp", "lantern", "marble", "nectar", "onyx", "pewter", "quartz", "russet"),
    *("saffron", "tundra", "umber", "velvet", "walnut", "xenon", "yarrow", "zephyr"),
)
ENDINGS = ("ish", "wise", "ward", "ling", "kin", "let", "most", "", "")


class Grammar:
    task: str
    header: tuple[str, ...] = ()

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.totals: dict[str, int] = {}
        self.past: dict[str, set[int]] = {}
        """Every value that each name has had, to tell a stale answer from a wrong one."""

    def line(self) -> str:
        raise NotImplementedError

    def batches(self, count: int, lines: int = 136) -> Iterator[str]:
        for number in range(count):
            opening = () if number else self.header
            yield "".join(f"{line}\n" for line in (*opening, *(self.line() for _ in range(lines))))

    def put(self, name: str, value: int) -> None:
        self.totals[name] = value
        self.past.setdefault(name, set()).add(value)

    def asked(self) -> list[str]:
        """24 names, up to three of them deleted."""
        gone = sorted(self.past.keys() - self.totals.keys())
        names = self.random.sample(gone, min(3, len(gone)))
        return names + self.random.sample(sorted(self.totals), 24 - len(names))


class Ledger(Grammar):
    task = (
        "Keep the current value of each counter. SET name n sets it, ADD name n adds n to it, "
        "and DEL name removes it. The rest of a line is a memo."
    )

    def line(self) -> str:
        pick = self.random
        name, roll = f"reg{pick.randrange(160):03}", pick.random()
        memo = " ".join(pick.choice(NOISE) + pick.choice(ENDINGS) for _ in range(16))
        if name in self.totals and roll < 0.04:
            del self.totals[name]
            return f"DEL {name} {memo}"
        if name not in self.totals or roll < 0.14:
            self.put(name, pick.randint(-500, 500))
            return f"SET {name} {self.totals[name]} {memo}"
        step = pick.randint(-99, 99)
        self.put(name, self.totals[name] + step)
        return f"ADD {name} {step} {memo}"


class AccessLog(Grammar):
    task = "Total the bytes sent for each path. The bytes come after the status code."

    def line(self) -> str:
        pick = self.random
        path = f"/{pick.choice(('docs', 'shop', 'api'))}/{pick.choice(NOISE)}"
        method = pick.choices(("GET", "POST", "PUT"), (85, 12, 3))[0]
        status, size = pick.choices((200, 302, 404, 500), (88, 5, 5, 2))[0], pick.randint(90, 9000)
        self.put(path, self.totals.get(path, 0) + size)
        at = f"10/Mar/2026:{pick.randrange(24):02}:{pick.randrange(60):02}:{pick.randrange(60):02}"
        return (
            f'192.0.2.{pick.randrange(255)} - - [{at} +0000] "{method} {path} HTTP/1.1" '
            f'{status} {size} "-" "Mozilla/5.0 (X11; Linux x86_64)"'
        )


class Orders(Grammar):
    task = (
        "Keep each customer's net spending in cents. A paid order adds its cents, a refunded one "
        "subtracts them, and a cancelled one counts for nothing."
    )
    header = ("order,date,customer,item,status,cents",)

    def line(self) -> str:
        pick = self.random
        customer = f"{pick.choice(NOISE).title()} {pick.choice(('Ltd', 'Inc'))}"
        status = pick.choices(("paid", "refunded", "cancelled"), (85, 7, 8))[0]
        cents = pick.randint(100, 50_000)
        if status != "cancelled":
            self.put(
                customer, self.totals.get(customer, 0) + cents * (1 if status == "paid" else -1)
            )
        item = f'"{pick.choice(NOISE)}, {pick.choice(("small", "large"))}"'
        day = f"2026-03-{pick.randint(1, 28):02}"
        return f"{pick.randrange(10**6)},{day},{customer},{item},{status},{cents}"


class Stock(Grammar):
    task = (
        "Track the units on hand of each sku. A received event adds its units, a shipped event "
        "takes them away, and a counted event replaces the total with its units."
    )

    def line(self) -> str:
        pick = self.random
        sku, units = f"{pick.choice(NOISE)}-{pick.randint(1, 4)}", pick.randint(1, 60)
        event = pick.choices(("received", "shipped", "counted"), (48, 45, 7))[0]
        held = self.totals.get(sku, 0)
        self.put(sku, {"received": held + units, "shipped": held - units, "counted": units}[event])
        at = f"2026-03-{pick.randint(1, 28):02}T{pick.randrange(24):02}:00Z"
        return json.dumps({"at": at, "event": event, "sku": sku, "units": units})


class Logins(Grammar):
    task = "Count each user's failed logins. Accepted logins do not count."

    def line(self) -> str:
        pick = self.random
        user, outcome = pick.choice(NOISE), pick.choices(("Accepted", "Failed"), (60, 40))[0]
        if outcome == "Failed":
            self.put(user, self.totals.get(user, 0) + 1)
        at = f"Mar {pick.randint(10, 28)} {pick.randrange(24):02}:{pick.randrange(60):02}:07"
        return (
            f"{at} gate sshd[{pick.randint(1000, 9999)}]: {outcome} password for {user} "
            f"from 192.0.2.{pick.randrange(255)} port {pick.randint(1024, 65535)} ssh2"
        )


class Jobs(Grammar):
    task = "Keep the longest duration seen for each job, in ms."

    def line(self) -> str:
        pick = self.random
        job, took = f"{pick.choice(NOISE)}_{pick.choice(('sync', 'scan'))}", pick.randint(1, 90_000)
        self.put(job, max(self.totals.get(job, 0), took))
        return (
            f"ts={pick.randrange(10**9, 2 * 10**9)} job={job} ms={took} host=w{pick.randrange(40)}"
        )
