"""Records which PTX instructions the installed TVM accepts: `python record_forms.py > forms.txt`.

TVM decides much of this in functions of an instruction's modifiers. They are called on every combination, and their
answers are written as a few conditions. `forms.rs` describes the format.
"""

import itertools
from functools import partial

import numpy as np
import tvm
from tvm.backend.cuda.ptx import table


def options(slot):
    return [""] * slot.optional + list(slot.choices)


def spell(slot, chosen):
    return slot.name + "=" + "|".join(options(slot)[index] or "-" for index in chosen)


def conditions(form, wanted, allowed):
    """Conditions that together cover the `wanted` combinations, and hold only for `allowed` ones."""
    left = wanted.copy()
    while left.any():
        box = [[index] for index in np.unravel_index(left.argmax(), left.shape)]
        # Dropping a slot altogether gives a shorter condition than adding some of its choices.
        for axis, size in enumerate(left.shape):
            wider = [*box[:axis], list(range(size)), *box[axis + 1 :]]
            if allowed[np.ix_(*wider)].all():
                box = wider
        for axis, size in enumerate(left.shape):
            slices = ([*box[:axis], [index], *box[axis + 1 :]] for index in range(size))
            box[axis] = [part[axis][0] for part in slices if allowed[np.ix_(*part)].all()]
        left[np.ix_(*box)] = False
        yield " ".join(spell(slot, chosen) for slot, chosen in zip(form.slots, box) if len(chosen) < len(options(slot)))


def outside(form, places):
    """An array with an axis for each slot, which is true for all combinations but these."""
    marks = np.ones([len(options(slot)) for slot in form.slots], bool)
    for place in places:
        marks[place] = False
    return marks


def cases(form, accepted, question):
    """The answers to a question about the accepted combinations, each with its conditions."""
    answers = {place: question(modifiers) for place, modifiers in accepted.items()}
    different = list(dict.fromkeys(answers.values()))
    rejected = outside(form, accepted)
    found = []
    # The first case that holds counts, so the last needs no condition.
    for answer in different[:-1]:
        wanted = ~outside(form, [place for place in accepted if answers[place] == answer])
        found += [f"{answer} if {condition}" for condition in conditions(form, wanted, wanted | rejected)]
    return ", ".join([*found, str(different[-1])])


def role(operand, modifiers):
    if operand.kind == "imm":
        return " ".join(["constant", *(operand.choices or ())])
    if operand.kind == "ptr":
        return "pointer"
    if operand.kind == "addr":
        space = table.operand_space(operand, modifiers)
        return "shared" if space.startswith("shared") else "tmem" if space == "tmem" else "generic"
    if operand.rw == "r" and table.operand_type(operand, modifiers) == "pred":
        return "predicate"
    direction = {"r": "in", "w": "out", "rw": "inout"}[operand.rw]
    return " ".join([direction, *table.operand_dtypes(operand, modifiers)])


def record(form):
    names = [slot.name for slot in form.slots]
    choices = [options(slot) for slot in form.slots]
    accepted = {}
    for place, words in zip(np.ndindex(*map(len, choices)), itertools.product(*choices)):
        modifiers = dict(zip(names, words))
        if not (form.check and form.check(modifiers)):
            accepted[place] = modifiers
    rejected = outside(form, accepted)
    print(" ".join([form.family, *(spell(slot, range(len(options(slot)))) for slot in form.slots)]))
    for condition in conditions(form, rejected, rejected):
        print("  never", condition)
    for operand in form.operands:
        if operand.literal is None:
            counts = cases(form, accepted, partial(table.lanes_of, operand))
            roles = cases(form, accepted, partial(role, operand))
            print(f"  {operand.name}; {counts}; {roles}")


print(f"# The PTX instructions of Apache TVM {tvm.__version__}, written by record_forms.py.")
for form in sorted(table.TABLE.values(), key=lambda form: form.family):
    record(form)
