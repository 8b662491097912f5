"""Measure the default judge, on logs that it was not fitted to and on two small scripts.

python benchmarks/judge.py IRC_FOLDER/dev
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fanfold.room.judges import Line, Scene
from fanfold.room.judges.builtin import BuiltinJudge
from fanfold.room.judges.features import names
from judge_logs import examples

# Model-written and model-labelled. A line that starts with + should get a reply, and - should not.
LONE_VISITOR = """\
 Ann: @bot I have three days in Lisbon. Where should I start?
 bot: Start in Alfama, and walk up to the castle early, before the crowds.
+Ann: is it a steep walk?
 bot: Quite steep, but tram 28 takes you most of the way.
+Ann: my mother is coming too and she has a bad knee
 bot: Then take the lift from Baixa, and keep to the riverside on the other days.
+Ann: What about food?
 bot: Try grilled sardines and custard tarts. Shall I suggest some places?
+Ann: yes
 bot: Time Out Market has many stalls under one roof, and it is all on one level.
+Ann: Write me a packing list
 bot: Flat shoes, a light jacket, sun cream and a water bottle.
+Ann: different topic, how do I reverse a list in Python
 bot: Use `items[::-1]` for a copy, or `items.reverse()` in place.
+Ann: that gives me None
 bot: `reverse()` changes the list and returns nothing, so print the list itself.
+Ann: I see. And for a string?
 bot: The slice works there too.
+Ann: Tell me a joke about snakes.
 bot: Python programmers wear glasses because they cannot C.
-Ann: haha thanks
+Ann: one more thing, does Lisbon get cold in March?
 bot: It is mild, about 18 degrees by day.
-Ann: great, bye"""
TWO_FRIENDS = """\
 Ann: @bot what is the capital of Peru?
 bot: Lima.
-Ben: Ann, are you going there?
-Ann: yes, in May
-Ben: how long for?
-Ann: two weeks. do you want to come?
-Ben: I wish, I have exams
-Ann: which ones?
-Ben: statistics and databases
-Ann: good luck, you will be fine
+Ben: bot, what is a p-value?
 bot: The chance of a result at least this extreme if there were no real effect.
+Ben: can you give an example?
 bot: Nine heads in ten tosses has a p-value of about 0.02 for a fair coin.
-Ann: Ben: lunch at one?
-Ben: sure, where?"""

JUDGE = BuiltinJudge()


def on_logs(folder: Path) -> None:
    scored, spoke_last = [], []
    for scene, label in examples(folder):
        if not names(scene.last, scene.bot):
            scored.append((JUDGE.judge(scene).attention.addressed, label))
            spoke_last.append((scene.earlier[-1].speaker == scene.bot, label))
    print(f"{len(scored):,} pairs, {sum(label for _, label in scored):,} of them true")
    report("spoke last", spoke_last)
    for threshold in (0.3, 0.5, 0.7):
        report(f"judge at {threshold:.2f}", [(p >= threshold, label) for p, label in scored])


def report(name: str, guesses: list[tuple[bool, bool]]) -> None:
    right = sum(guess and label for guess, label in guesses)
    guessed, true = map(sum, zip(*guesses, strict=True))
    f1 = 2 * right / (guessed + true)
    print(f"{name:14} precision {right / guessed:.3f}  recall {right / true:.3f}  F1 {f1:.3f}")


def on_script(name: str, script: str) -> None:
    earlier: list[Line] = []
    replied: dict[str, list[bool]] = {"+": [], "-": []}
    for row in script.splitlines():
        at = datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=25 * len(earlier))
        line = Line(*row[1:].split(": ", 1), at)
        if row[0] in replied:
            addressed, welcome = JUDGE.judge(Scene("bot", tuple(earlier), line)).attention
            replied[row[0]].append(addressed >= 0.7 and welcome >= 0.5)
            print(f"  {addressed:.2f} {welcome:.2f} {row}")
        earlier.append(line)
    wanted, unwanted = (f"{sum(replies)} of {len(replies)}" for replies in replied.values())
    print(f"{name}: replied to {wanted} that wanted it, and to {unwanted} that did not")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    on_logs(Path(sys.argv[1]))
    on_script("A lone visitor", LONE_VISITOR)
    on_script("Two friends", TWO_FRIENDS)
