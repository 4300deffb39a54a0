"""Solving the `fresh` battery from its text alone, by other methods than those that made it."""

import contextlib
import io
import re
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import combinations, count, permutations, product

import sympy


def numbers(text):
    return [int(number) for number in re.findall(r"-?\d+", text.replace("- ", "-"))]


def _formula(latex):
    return sympy.sympify(re.sub(r"(\d)([a-z])", r"\1*\2", latex))


def value_of(gold):
    gold = re.sub(r"\\frac\{(\d+)\}\{(\d+)\}", r"(\1/\2)", gold)
    return sympy.sympify(re.sub(r"(\d*)\\sqrt\{(\d+)\}", lambda root: f"{root[1] or 1}*sqrt({root[2]})", gold))


def _formulas(text):
    return text.split("$")[1::2]


def calendar(text):
    days = [datetime(2024, 1, 1) + timedelta(nth) for nth in range(7)]
    start = next(day for day in days if f"{day:%A}" in text)
    return f"{start + timedelta(sum(numbers(text))):%A}"


def timetables(text):
    hour, minute, *legs, _ = numbers(text)
    return f"{datetime(2024, 1, 1, hour, minute) + timedelta(minutes=sum(legs)):%H:%M}"


def programs(text):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(text.partition("\n\n")[2], {})
    return printed.getvalue().strip()


def bits(text):
    ones = {"AND": (2,), "OR": (1, 2), "XOR": (1,)}[re.search(r"bitwise (\w+)", text)[1]]
    return int("".join(str(int(int(digit) in ones)) for digit in str(sum(numbers(text)))), 2)


def ordering(text):
    facts = re.findall(r"(\w+) finished before (\w+)", text)
    facts += [(a, b) for b, a in re.findall(r"(\w+) finished after (\w+)", text)]
    orders = permutations({name for fact in facts for name in fact})
    [order] = (order for order in orders if all(order.index(a) < order.index(b) for a, b in facts))
    return order[numbers(text)[-1] - 1]


def logic(text):
    claims, known = re.findall(r"(\w+) says that (\w+) is (\w+)", text), re.search(r"know that (\w+) is (\w+)", text)
    people = sorted({name for claim in claims for name in claim[:2]})
    worlds = (dict(zip(people, flags, strict=True)) for flags in product((False, True), repeat=len(people)))
    [world] = (
        world
        for world in worlds
        if world[known[1]] == (known[2] == "honest")
        and all(world[speaker] == (world[other] == (word == "honest")) for speaker, other, word in claims)
    )
    return sum(world.values())


def tracking(text):
    holder = re.search(r"What does (\w+)", text)[1]
    for a, b in reversed(re.findall(r"Then (\w+) and (\w+)", text)):
        holder = {a: b, b: a}.get(holder, holder)
    return re.search(rf"{holder} has the (\w+)", text)[1]


def navigation(text):
    gone, facing = [0] * 4, 0
    for side, steps in re.findall(r"turns (\w+) and goes (\d+)", text):
        facing += 1 if side == "left" else -1
        gone[facing % 4] += int(steps)
    return abs(gone[0] - gone[2]) + abs(gone[1] - gone[3])


def physics(text):
    speeds = [numbers(text)[0]]
    for gain, seconds in re.findall(r"at (\d+) m/s\^2 for (\d+)", text):
        speeds += [speeds[-1] + int(gain) * (tick + 1) for tick in range(int(seconds))]
    return Fraction(sum(speeds[1:]) + sum(speeds[:-1]), 2)


def chemistry(text):
    moles, formula = re.search(r"(\d+) moles of (\w+)", text).groups()
    atoms = re.sub(r"(\D)(\d+)", lambda element: element[1] * int(element[2]), formula) * int(moles)
    return sum(int(re.search(rf"{atom} = (\d+)", text)[1]) for atom in atoms)


def genetics(text):
    parents = re.search(r"cross (\w+) x (\w+)", text).groups()
    offspring = list(product(*re.findall("..", "".join(parents))))
    traits = re.findall(r"(dominant|recessive) for (\w)", text)
    fitting = sum(all((gene in child) == (kind == "dominant") for kind, gene in traits) for child in offspring)
    return Fraction(fitting, len(offspring))


def business(text):
    price = Fraction(numbers(text)[0])
    for way, percent in re.findall(r"(rises|falls) by (\d+)", text):
        price += price * int(percent) / (100 if way == "rises" else -100)
    return price


def statistics(text):
    *values, rank = numbers(text)
    return next(value for value in values if sum(other <= value for other in values) == rank)


def networks(text):
    roads, (start, end) = re.findall(r"(\w) to (\w) is (\d+)", text), re.search(r"from (\w) to (\w)", text).groups()

    def routes(town):
        return [0] if town == end else [int(km) + rest for a, b, km in roads if a == town for rest in routes(b)]

    return min(routes(start))


def fraction_sum(text):
    return value_of(_formulas(text)[0])


def shared_work(text):
    time = sympy.Symbol("t")
    return sympy.solve(sum(time / hours for hours in numbers(text)) - 1)[0]


def linear_system(text):
    equations = [sympy.Eq(*map(_formula, equation.split("="))) for equation in _formulas(text)[:2]]
    return sympy.prod(sympy.solve(equations).values())


def series(text):
    first, second, last = numbers(text)
    return sum(range(first, last + 1, second - first))


def root_powers(text):
    roots = sympy.roots(_formula(_formulas(text)[2].partition("=")[0]), multiple=True)
    return sympy.expand(sum(root ** numbers(text)[-1] for root in roots))


def remainder(text):
    return sympy.rem(*map(_formula, _formulas(text)))


def modular_power(text):
    base, exponent, modulus = numbers(text)
    return base**exponent % modulus


def divisor_sum(text):
    [number] = numbers(text)
    return sum(divisor for divisor in range(1, number + 1) if number % divisor == 0)


def committee(text):
    size, nurses, doctors, least = numbers(text)
    return sum(team.count("d") >= least for team in combinations("n" * nurses + "d" * doctors, size))


def dice(text):
    how_many, _, sides, total = numbers(text)
    sums = [sum(roll) for roll in product(range(1, sides + 1), repeat=how_many)]
    return Fraction(sums.count(total), len(sums))


def triangle_area(text):
    return abs(sympy.Triangle(*map(numbers, _formulas(text))).area)


def box_diagonal(text):
    return sympy.Point(numbers(text)).distance((0, 0, 0))


def determinant(text):
    entries = numbers(text)
    size = next(size for size in count() if size * size == len(entries))
    return sympy.Matrix(size, size, entries).det()


def complex_power(text):
    a, b, power = numbers(text)
    return round((complex(a, b) ** power).real)
