"""Records Python's answers in written.txt, and draws the programs of drawn.txt."""

from __future__ import annotations

import argparse
import random
import re
import sys
import types
from pathlib import Path

FOLDER = Path(__file__).parent
DRAWN_CASES = 150

# Each kind of value has a few variables, so that any statement fits anywhere.
NUMBERS = ["m", "n"]
LISTS = ["a", "b"]

# What a program starts with, if it uses the name. Later entries may use earlier ones.
SETUP = {
    "os": "import os",
    "heapq": "import heapq",
    "contextlib": "import contextlib",
    "yes": 'yes = os.sep != ""',
    "no": 'no = os.sep == ""',
    "m": "m = 1",
    "n": "n = 2",
    "a": "a = [3]",
    "b": "b = [4, 5]",
    "d": 'd = {"k": [6]}',
    "Box": "class Box:\n    def put(self, v):\n        self.xs.append(v)",
    "o": "o = Box()\no.v = 7\no.xs = [8]",
}

# The variables whose final values can be the result.
OBSERVED = ["m", "n", "a", "b", "d", "o.v", "o.xs"]

# The grammar: `<rule>` stands for one of that rule's forms. No form can make a list empty.
KNOWN = {
    "digit": list("0123456789"),
    "number_name": NUMBERS,
    "list_name": LISTS,
    "number_place": [*NUMBERS, *NUMBERS, "o.v", "<list>[0]"],
    "list_place": [*LISTS, *LISTS, "o.xs", 'd["k"]'],
    "number": ["<digit>", "<digit>", "<number_place>", "len(<list>)", "<number_name> + <digit>", "sum(<list>) % 7"],
    "list": ["<list_place>"],
    "new_list": [
        "<list>",
        "<list>",
        "[<number>]",
        "<list>[:]",
        "<list> + [<number>]",
        "[v + <number> for v in <list>]",
        "<list> if <test> else <list>",
        "max(<list>, <list>, key=len)",
    ],
    "test": ["<number> > <number>", "<number_name> % 2", "<list> is <list>", "<digit> in <list>"],
    "items": ["range(2)", "(1, 2, 3)", "<list>[:2]"],
    "effect": ["<list>.append(<number>)", "<list>.reverse()", "o.put(<number>)"],
    "simple": [
        "<number_place> = <number>",
        "<number_place> += <number>",
        "<list_place> = <new_list>",
        "<list_place> += [<number>]",
        "<effect>",
        "<effect>",
        "a, b = b, a",
        "<test> and <effect>",
    ],
    "call": ["f()", "f()", "<number_name> = f() or 0"],
    "consume": ["<number_name> = next(g, 0)", "<list_name> = [0, *g]", "next(g, 0)"],
}

# More forms, which the executor cannot follow since it does not model `os` and `heapq`.
UNKNOWN = {
    "test": ["yes", "no"] * 4,
    "items": ["range(len(os.sep) + 1)", "range(len(os.sep) - 1)"],
    "new_list": ["[<list>, <list>][len(os.sep)]", "heapq.nsmallest(1, [<list>])[0]"],
    "effect": ["heapq.heappush(<list>, <digit>)"],
    "call": ["heapq.nsmallest(1, [0], key=lambda _: f())"],
    "consume": ["heapq.nsmallest(1, g)"],
}


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def mentions(text: str, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\b", text) is not None


class Drawer:
    """Draws one program."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.rules = dict(KNOWN)
        # A third of the programs stay fully known, so that "unknown" alone cannot pass.
        self.may_be_unknown = seed % 3 != 0
        if self.may_be_unknown:
            for rule, forms in UNKNOWN.items():
                self.rules[rule] = KNOWN[rule] + forms
        # Calls become statements once there is something to call.
        self.simple = ["<simple>"] * 3

    def fill(self, form: str) -> str:
        """Replaces each `<rule>` by one of its forms."""
        return re.sub(r"<(\w+)>", lambda found: self.fill(self.random.choice(self.rules[found[1]])), form)

    def block(self, depth: int, exits: list[str]) -> list[str]:
        """An indented suite. `exits` are the statements that may leave it, such as `break`."""
        lines = []
        for _ in range(self.random.randint(1, 2)):
            lines += self.statement(depth, exits)
        return indented(lines)

    def statement(self, depth: int, exits: list[str]) -> list[str]:
        if exits and self.random.random() < 0.3:
            return [self.fill("if <test>: " + self.random.choice(exits))]
        if depth == 0 or self.random.random() < 0.5:
            return [self.fill(self.random.choice(self.simple))]
        compound = self.random.choice([self.branch, self.loop, self.attempt, self.suppression])
        return compound(depth - 1, exits)

    def branch(self, depth: int, exits: list[str]) -> list[str]:
        return [self.fill("if <test>:"), *self.block(depth, exits), *self.maybe("else:", depth, exits)]

    def loop(self, depth: int, exits: list[str]) -> list[str]:
        body = self.block(depth, [*exits, "break", "continue"])
        return [self.fill("for i in <items>:"), *body, *self.maybe("else:", depth, exits)]

    def attempt(self, depth: int, exits: list[str]) -> list[str]:
        lines = ["try:", *self.block(depth, [*exits, "raise KeyError"])]
        lines += ["except KeyError:", *self.block(depth, exits)]
        return lines + self.maybe("else:", depth, exits) + self.maybe("finally:", depth, [])

    def suppression(self, depth: int, exits: list[str]) -> list[str]:
        return ["with contextlib.suppress(KeyError):", *self.block(depth, [*exits, "raise KeyError"])]

    def maybe(self, header: str, depth: int, exits: list[str]) -> list[str]:
        """A clause that is often left out."""
        if self.random.random() < 0.6:
            return []
        return [header, *self.block(depth, exits)]

    def function(self) -> list[str]:
        """Defines `f`, which changes variables outside itself."""
        body = self.block(1, ["return <number>"])
        self.simple += ["<call>", "<call>"]
        return ["def f():", "    OUTER", *body]

    def generator(self) -> list[str]:
        """Starts `g`, whose effects interleave with those of its consumer."""
        body = [*self.block(0, ["return"]), self.fill("    yield <number>")]
        self.simple += ["<consume>", "<consume>"]
        loop = [self.fill("for j in <items>:"), *body]
        return ["def steps():", "    OUTER", *indented(loop), "g = steps()"]

    def program(self) -> str:
        lines = []
        if self.random.random() < 0.5:
            lines += self.function()
        if self.random.random() < 0.25:
            lines += self.generator()
        for _ in range(self.random.randint(2, 3)):
            lines += self.statement(2, [])

        # One unknown value hides the whole result, so then only one is asked for.
        used = [name for name in OBSERVED if mentions("\n".join(lines), name)]
        used = used or ["m"]
        shown = self.random.choice(used) if self.may_be_unknown else ", ".join(used)

        # Inside a function the variables are cells, and outside they are globals.
        is_nested = self.random.random() < 0.5
        text = "\n".join(lines)
        shared = [name for name in NUMBERS + LISTS if mentions(text, name)] or ["m"]
        keyword = "nonlocal " if is_nested else "global "
        text = text.replace("OUTER", keyword + ", ".join(shared))
        text += f"\nreturn {shown}" if is_nested else f"\nresult = {shown}"
        for name, setup in reversed(SETUP.items()):
            if mentions(text, name):
                text = f"{setup}\n{text}"
        if is_nested:
            text = "\n".join(["def main():", *indented(text.splitlines()), "result = main()"])
        return text + "\n"


def answer(program: str) -> str:
    """Runs a program, and gives `repr(result)`."""
    # Dataclasses look their module up by its name.
    module = sys.modules["case"] = types.ModuleType("case")
    # Without `dont_inherit`, this file's `__future__` import would apply to the program.
    exec(compile(program, "case", "exec", dont_inherit=True), vars(module))  # noqa: S102
    return repr(module.result)


def case(name: str, program: str) -> str:
    return f"# --- {name}\n{program}# => {answer(program)}\n"


def recorded(text: str) -> str:
    """The same cases, with fresh answers."""
    cases = []
    for old in text.split("# --- ")[1:]:
        name, rest = old.split("\n", 1)
        program = rest.split("# => ")[0]
        cases.append(case(name, program))
    return "".join(cases)


def drawn(seed: int) -> str:
    program = Drawer(seed).program()
    has_unknown = mentions(program, "os") or mentions(program, "heapq")
    return case(f"seed {seed}?" if has_unknown else f"seed {seed}", program)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and exit 1 if a file would change")
    is_check = parser.parse_args().check

    wanted = {
        FOLDER / "written.txt": recorded((FOLDER / "written.txt").read_text()),
        FOLDER / "drawn.txt": "".join(drawn(seed) for seed in range(DRAWN_CASES)),
    }
    stale = [path for path, text in wanted.items() if path.read_text() != text]
    for path in stale:
        if is_check:
            print(f"{path} is out of date")
        else:
            path.write_text(wanted[path])
    return 1 if is_check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
