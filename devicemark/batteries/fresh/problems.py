"""Mathematics problems. Each generator takes a level from 1 to 3, and gives a problem and its answer in LaTeX."""

import math
from collections.abc import Callable
from fractions import Fraction
from random import Random

Problem = tuple[str, str]


def _latex(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value)
    return f"{'-' * (value < 0)}\\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"


def _signed(rng: Random, most: int) -> int:
    return rng.choice((-1, 1)) * rng.randint(2, most)


def _polynomial(coefficients: list[int]) -> str:
    powers = [f"x^{power}" for power in range(len(coefficients) - 1, 1, -1)] + ["x", ""]
    terms = (f"{factor}{power}" for factor, power in zip(coefficients, powers, strict=True))
    return " + ".join(terms).replace("+ -", "- ")


def fraction_sum(rng: Random, level: int) -> Problem:
    terms = [Fraction(rng.randint(1, size - 1), size) for size in rng.sample(range(3, 7 + 4 * level), level + 1)]
    return f"Write ${' + '.join(map(_latex, terms))}$ in lowest terms.", _latex(sum(terms, Fraction()))


def shared_work(rng: Random, level: int) -> Problem:
    hours = rng.sample(range(2, 8 + 5 * level), 2 + level // 3)
    text = (
        f"Working alone, some pumps would fill a tank in {' and '.join(map(str, hours))} hours respectively. "
        "How many hours do they take together? Give an exact value."
    )
    return text, _latex(1 / sum((Fraction(1, alone) for alone in hours), Fraction()))


def linear_system(rng: Random, level: int) -> Problem:
    x, y = _signed(rng, 7 * level), _signed(rng, 7 * level)
    a, b, c, d = (rng.randint(2, 3 + 3 * level) for _ in range(4))
    return f"If ${a}x + {b}y = {a * x + b * y}$ and ${c}x - {d}y = {c * x - d * y}$, what is $xy$?", str(x * y)


def series(rng: Random, level: int) -> Problem:
    first, step, count = rng.randint(1, 15 * level), rng.randint(2, 4 * level), rng.randint(8 * level, 16 * level)
    last = first + step * (count - 1)
    text = f"Find the sum of the arithmetic series ${first} + {first + step} + \\dots + {last}$."
    return text, str(count * (first + last) // 2)


def root_powers(rng: Random, level: int) -> Problem:
    a, b, c = rng.randint(2, 1 + 2 * level), _signed(rng, 9), _signed(rng, 9)
    total, product = Fraction(-b, a), Fraction(c, a)
    power = 2 + level // 3
    value = total**2 - 2 * product if power == 2 else total**3 - 3 * total * product
    text = f"Let $r$ and $s$ be the roots of ${_polynomial([a, b, c])} = 0$. Find $r^{power} + s^{power}$."
    return text, _latex(value)


def remainder(rng: Random, level: int) -> Problem:
    coefficients, root = [_signed(rng, 9) for _ in range(level + 2)], _signed(rng, 4)
    value = sum(factor * root**power for power, factor in enumerate(reversed(coefficients)))
    divisor = f"x {'-' if root > 0 else '+'} {abs(root)}"
    return f"Find the remainder when ${_polynomial(coefficients)}$ is divided by ${divisor}$.", str(value)


def modular_power(rng: Random, level: int) -> Problem:
    base, exponent = rng.randint(2, 12), rng.randint(4**level, 3 * 7**level)
    modulus = rng.choice([size for size in range(7, 12 * level + 6) if math.gcd(size, base) == 1])
    text = f"What is the remainder when ${base}^{{{exponent}}}$ is divided by ${modulus}$?"
    return text, str(pow(base, exponent, modulus))


def divisor_sum(rng: Random, level: int) -> Problem:
    primes = rng.sample((2, 3, 5, 7, 11, 13), 2 + level // 2)
    powers = {prime: rng.randint(1, 3 if prime < 5 else 2) for prime in primes}
    number = math.prod(prime**power for prime, power in powers.items())
    total = math.prod((prime ** (power + 1) - 1) // (prime - 1) for prime, power in powers.items())
    return f"What is the sum of all positive divisors of ${number}$?", str(total)


def committee(rng: Random, level: int) -> Problem:
    nurses, doctors, size = rng.randint(4, 5 + level), rng.randint(3, 5 + level), level + 2
    least = rng.randint(1, level + 1)
    ways = sum(math.comb(doctors, taken) * math.comb(nurses, size - taken) for taken in range(least, size + 1))
    text = (
        f"A team of {size} is chosen from {nurses} nurses and {doctors} doctors. "
        f"In how many of the possible teams is the number of doctors at least {least}?"
    )
    return text, str(ways)


def dice(rng: Random, level: int) -> Problem:
    count, sides = level + 1, rng.choice((4, 6, 8, 10))
    total = rng.randint(count + 1, count * sides - 1)
    ways = sum(
        (-1) ** over * math.comb(count, over) * math.comb(total - sides * over - 1, count - 1)
        for over in range((total - count) // sides + 1)
    )
    text = f"We roll {count} fair dice, each numbered 1 to {sides}. What is the probability that the sum is {total}?"
    return text, _latex(Fraction(ways, sides**count))


def triangle_area(rng: Random, level: int) -> Problem:
    (ax, ay), (bx, by), (cx, cy) = points = [(_signed(rng, 5 * level), _signed(rng, 5 * level)) for _ in range(3)]
    doubled = abs((bx - ax) * (cy - ay) - (cx - ax) * (by - ay))
    if not doubled:
        return triangle_area(rng, level)
    corners = ", ".join(f"${point}$" for point in points)
    return f"Find the area of the triangle with vertices {corners}.", _latex(Fraction(doubled, 2))


def box_diagonal(rng: Random, level: int) -> Problem:
    a, b, c = (rng.randint(level, 6 * level) for _ in range(3))
    square = a * a + b * b + c * c
    outside = max(factor for factor in range(1, math.isqrt(square) + 1) if square % factor**2 == 0)
    inside = square // outside**2
    gold = str(outside) if inside == 1 else f"{outside if outside > 1 else ''}\\sqrt{{{inside}}}"
    return f"A rectangular box measures {a} by {b} by {c}. Find the exact length of its space diagonal.", gold


def determinant(rng: Random, level: int) -> Problem:
    size = 2 + level // 2
    rows = [[_signed(rng, 3 * level + 2) for _ in range(size)] for _ in range(size)]

    def expand(matrix: list[list[int]]) -> int:
        minors = ([row[:at] + row[at + 1 :] for row in matrix[1:]] for at in range(len(matrix)))
        return sum((-1) ** at * matrix[0][at] * expand(minor) for at, minor in enumerate(minors)) if matrix else 1

    body = " \\\\ ".join(" & ".join(map(str, row)) for row in rows)
    return f"Compute the determinant of $\\begin{{pmatrix}} {body} \\end{{pmatrix}}$.", str(expand(rows))


def complex_power(rng: Random, level: int) -> Problem:
    a, b, power = _signed(rng, 6), rng.randint(2, 6), level + 1
    real = sum(math.comb(power, k) * a ** (power - k) * b**k * (-1) ** (k // 2) for k in range(0, power + 1, 2))
    return f"What is the real part of $({a} + {b}i)^{power}$?", str(real)


GENERATORS: dict[str, Callable[[Random, int], Problem]] = {
    f"{subject}:{generator.__name__}": generator
    for subject, generators in {
        "Algebra": (linear_system, series),
        "Counting & Probability": (committee, dice),
        "Geometry": (triangle_area, box_diagonal),
        "Intermediate Algebra": (root_powers, remainder),
        "Number Theory": (modular_power, divisor_sum),
        "Prealgebra": (fraction_sum, shared_work),
        "Precalculus": (determinant, complex_power),
    }.items()
    for generator in generators
}
