"""Multiple-choice questions. Each generator takes a level from 1 to 3, and gives a question, its answer and options."""

from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from math import prod
from random import Random

Question = tuple[str, str, list[str]]
_OPTIONS = 10
_NAMES = ("Amara", "Bao", "Chloe", "Dev", "Elif", "Femi", "Goran", "Hana", "Ivo", "Jun")
_THINGS = ("apple", "book", "coin", "drum", "egg", "flag", "glove", "hat", "key", "lamp")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ATOMIC_MASSES = {"C": 12, "H": 1, "N": 14, "O": 16, "S": 32}


def _numeric(rng: Random, question: str, value: int, step: int = 1, write: Callable[[int], str] = str) -> Question:
    """The answer is a random point of a scattered grid, so that it is no likelier to be the middle one."""
    grid = rng.sample(range(2 * _OPTIONS), _OPTIONS)
    anchor = rng.choice([point for point in grid if value < 0 or value + (min(grid) - point) * step >= 0])
    return question, write(value), [write(value + (point - anchor) * step) for point in grid]


def calendar(rng: Random, level: int) -> Question:
    start, moves = rng.randrange(7), [rng.randint(8, 40 * level**2) for _ in range(level)]
    later = ", the next ".join(f"{days} days after that" for days in moves)
    text = f"A delivery came on a {_WEEKDAYS[start]}. The next came {later}. On which day did the last one come?"
    return text, _WEEKDAYS[(start + sum(moves)) % 7], list(_WEEKDAYS)


def timetables(rng: Random, level: int) -> Question:
    def clock(minutes: int) -> str:
        return f"{minutes // 60 % 24:02}:{minutes % 60:02}"

    start, legs = rng.randrange(360, 1380), [rng.randint(25, 190) for _ in range(level + 1)]
    text = (
        f"A journey starts at {clock(start)}. Its stages follow each other with no break, and take "
        f"{', '.join(map(str, legs))} minutes. When does it end, on a 24-hour clock?"
    )
    return _numeric(rng, text, start + sum(legs), 10, clock)


def programs(rng: Random, level: int) -> Question:
    total, end = rng.randint(20, 60), rng.randint(2, 4) + 3 * level
    divisor, factor = rng.randint(2, 4), rng.randint(2, 7)
    code = (
        f"total = {total}\nfor i in range(1, {end}):\n    if i % {divisor} == 0:\n        total += i * {factor}\n"
        "    else:\n        total -= 1\nprint(total)"
    )
    multiples = (end - 1) // divisor
    total += factor * divisor * multiples * (multiples + 1) // 2 - (end - 1 - multiples)
    return _numeric(rng, f"What does this Python program print?\n\n{code}", total)


def bits(rng: Random, level: int) -> Question:
    a, b = rng.sample(range(2 ** (2 * level + 2), 2 ** (2 * level + 4)), 2)
    name, value = rng.choice((("AND", a & b), ("OR", a | b), ("XOR", a ^ b)))
    return _numeric(rng, f"What is the bitwise {name} of the binary numbers {a:b} and {b:b}, in decimal?", value)


def ordering(rng: Random, level: int) -> Question:
    order = rng.sample(_NAMES, 2 + 2 * level)
    facts = [rng.choice((f"{a} finished before {b}.", f"{b} finished after {a}.")) for a, b in pairwise(order)]
    rng.shuffle(facts)
    place = rng.randrange(len(order))
    text = f"{len(order)} people ran a race, with no ties. {' '.join(facts)} Who finished in place {place + 1}?"
    return text, order[place], list(order)


def logic(rng: Random, level: int) -> Question:
    people = rng.sample(_NAMES, 3 + 2 * level)
    honest = {name: rng.random() < 0.5 for name in people}

    def claim(truthful: bool) -> str:
        return "is honest" if truthful else "is a liar"

    facts = [f"{b} says that {a} {claim(honest[a] == honest[b])}." for a, b in pairwise(people)]
    rng.shuffle(facts)
    text = (
        f"Each of {len(people)} people is honest and always tells the truth, or is a liar and always lies. "
        f"We know that {people[0]} {claim(honest[people[0]])}. {' '.join(facts)} How many of them are honest?"
    )
    return text, str(sum(honest.values())), [str(count) for count in range(len(people) + 1)]


def tracking(rng: Random, level: int) -> Question:
    people = rng.sample(_NAMES, 3 + level)
    held = dict(zip(people, rng.sample(_THINGS, len(people)), strict=True))
    story = [f"{name} has the {thing}." for name, thing in held.items()]
    for _ in range(1 + 2 * level):
        a, b = rng.sample(people, 2)
        held[a], held[b] = held[b], held[a]
        story.append(f"Then {a} and {b} swap.")
    asked = rng.choice(people)
    return f"{' '.join(story)} What does {asked} have now?", held[asked], list(held.values())


def navigation(rng: Random, level: int) -> Question:
    heading, place, moves = 1j, 0j, []
    for _ in range(1 + 2 * level):
        (side, turn), steps = rng.choice((("left", 1j), ("right", -1j))), rng.randint(4, 19)
        heading *= turn
        place += heading * steps
        moves.append(f"turns {side} and goes {steps}")
    text = (
        f"A robot on a grid turns by right angles. It {', '.join(moves)} squares. "
        "Moving along the grid, what is the fewest squares that take it back to its start?"
    )
    return _numeric(rng, text, round(abs(place.real) + abs(place.imag)))


def physics(rng: Random, level: int) -> Question:
    speed = start = rng.randint(2, 15)
    distance, phases = 0, []
    for _ in range(level):
        gain, seconds = rng.randint(1, 6), 2 * rng.randint(1, 5)
        distance, speed = distance + speed * seconds + gain * seconds**2 // 2, speed + gain * seconds
        phases.append(f"at {gain} m/s^2 for {seconds} s")
    text = f"A cart moving at {start} m/s accelerates {', then '.join(phases)}. How many metres does it cover?"
    return _numeric(rng, text, distance, 2)


def chemistry(rng: Random, level: int) -> Question:
    atoms = {element: rng.randint(2, 4 * level + 2) for element in list(_ATOMIC_MASSES)[: 2 + level]}
    moles, formula = rng.randint(2, 3 * level), "".join(f"{element}{count}" for element, count in atoms.items())
    masses = ", ".join(f"{element} = {_ATOMIC_MASSES[element]}" for element in atoms)
    text = f"Take the atomic masses {masses}. What is the mass in grams of {moles} moles of {formula}?"
    return _numeric(rng, text, moles * sum(_ATOMIC_MASSES[element] * count for element, count in atoms.items()), moles)


def genetics(rng: Random, level: int) -> Question:
    def cross() -> tuple[str, str, str, Fraction]:
        genes = []
        for big in "ABCD"[: level + 1]:
            both, small = big + big.lower(), big.lower() * 2
            other = rng.choice((both, both, small))
            recessive, dominant = Fraction(1, 4 if other == both else 2), rng.random() < 0.6
            trait = f"{'dominant' if dominant else 'recessive'} for {big}"
            genes.append((*rng.sample((both, other), 2), trait, 1 - recessive if dominant else recessive))
        mothers, fathers, traits, chances = zip(*genes, strict=True)
        return "".join(mothers), "".join(fathers), ", ".join(traits), prod(chances, start=Fraction(1))

    # Every option is the answer to some such cross, and the one asked is chosen last.
    crosses = {str(drawn[3]): drawn for drawn in (cross() for _ in range(60))}
    options = rng.sample(sorted(crosses), min(_OPTIONS, len(crosses)))
    mother, father, traits, chance = crosses[rng.choice(options)]
    text = (
        f"Genes assort independently, and a capital letter is fully dominant. In the cross {mother} x {father}, "
        f"what share of the offspring have a phenotype that is {traits}?"
    )
    return text, str(chance), options


def business(rng: Random, level: int) -> Question:
    price = start = rng.randint(2, 40) * 10 ** (level + 1)
    changes = []
    for _ in range(level + 1):
        percent = rng.choice((-40, -30, -20, -10, 10, 20, 30, 50))
        price = price * (100 + percent) // 100
        changes.append(f"{'rises' if percent > 0 else 'falls'} by {abs(percent)}%")
    text = f"A price of {start} dollars {', then '.join(changes)}. What is it now, in dollars?"
    return _numeric(rng, text, price, max(1, start // 100))


def statistics(rng: Random, level: int) -> Question:
    values = rng.sample(range(10, 100 * level), 3 + 4 * level)
    rank = rng.randint(2, len(values) - 1)
    text = f"A sample holds {', '.join(map(str, values))}. Sorted from least to greatest, which is value number {rank}?"
    right = sorted(values)[rank - 1]
    others = rng.sample([value for value in values if value != right], min(_OPTIONS, len(values)) - 1)
    return text, str(right), [str(value) for value in (right, *others)]


def networks(rng: Random, level: int) -> Question:
    towns = "PQRSTUV"[: 4 + level]
    roads = {(a, b): rng.randint(4, 30) for at, a in enumerate(towns) for b in towns[at + 1 : at + 3]}
    shortest = {towns[0]: 0}
    for town in towns[1:]:
        shortest[town] = min(shortest[a] + length for (a, b), length in roads.items() if b == town)
    listed = ", ".join(f"{a} to {b} is {length} km" for (a, b), length in rng.sample(list(roads.items()), len(roads)))
    text = f"These roads are one-way: {listed}. How many km is the shortest route from {towns[0]} to {towns[-1]}?"
    return _numeric(rng, text, shortest[towns[-1]])


GENERATORS: dict[str, Callable[[Random, int], Question]] = {
    generator.__name__: generator
    for generator in (
        *(bits, business, calendar, chemistry, genetics, logic, navigation),
        *(networks, ordering, physics, programs, statistics, timetables, tracking),
    )
}
