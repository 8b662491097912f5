"""A coding agent's steps, in a window that soon folds them."""

import json

from support.talk import assert_sound, assistant, result, text_of, user, words

SOURCE = "def total(items):\n    subtotal = sum(items)\n    return subtotal + SHIPPING_FEE\n"
OLD, NEW = "    return subtotal + SHIPPING_FEE", "    return subtotal + shipping(items)"
PATCH = f"*** Begin Patch\n*** Update File: cart.py\n@@ def total\n-{OLD}\n+{NEW}\n*** End Patch"
FAILED = """..FF                                [100%]
=================== FAILURES ===================
E       assert 12 == 15
FAILED tests/test_cart.py::test_total - assert 12 == 15
========= 1 failed, 3 passed in 0.04s =========
[exit status 1]"""


class Work:
    def __init__(self, store, opening="Fix the cart's total.", budget=1200, **settings):
        self.chat = store.conversation("c", budget=budget, tokenizer=words, **settings)
        self.chat.append(user(opening))
        self.steps = 0

    def step(self, tool, output="ok", *, remark=None, is_error=None, **arguments):
        self.steps += 1
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"c{self.steps}", "type": "function", "function": function}
        flag = {} if is_error is None else {"is_error": is_error}
        self.chat.extend([assistant(remark, tool_calls=[call]), result(call["id"], output) | flag])

    def turn(self, report, request):
        self.chat.extend([assistant(report), user(request)])

    def fold(self, times=1):
        """Search on until there have been so many more folds. Gives the prompt's text."""
        wanted = self.chat.status().folds + times
        while self.chat.status().folds < wanted:
            self.step("grep", f"match{self.steps} " * 190, pattern="x")
        return self.text()

    def text(self, ask=None):
        assert_sound(prompt := self.chat.prompt(ask), words)
        return text_of(prompt)
