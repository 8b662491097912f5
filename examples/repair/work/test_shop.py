"""Run with `python test_shop.py`. It prints a line for each failure."""

import sys

from shop import discounted, shipping, subtotal

CASES = [
    (subtotal, [[]], 0),
    (subtotal, [[(250, 2), (100, 3)]], 800),
    (discounted, [1000, 0], 1000),
    (discounted, [1000, 10], 900),
    (shipping, [4999], 499),
    (shipping, [5000], 0),
    (shipping, [5001], 0),
]

if __name__ == "__main__":
    failures = 0
    for function, arguments, expected in CASES:
        if (got := function(*arguments)) != expected:
            failures += 1
            call = f"{function.__name__}({', '.join(map(repr, arguments))})"
            print(f"FAIL: {call} returned {got!r}, expected {expected!r}")
    print(f"{failures} of {len(CASES)} tests failed" if failures else "All tests pass")
    sys.exit(bool(failures))
