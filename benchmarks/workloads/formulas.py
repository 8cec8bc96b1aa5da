"""What `linear(…)` costs beside the same model written by hand, with the kernels already compiled."""

import statistics

import numpy as np
from timing import seconds, verdict

import likelier as lk

CASES = {
    "2 × 3 and a covariate, 60 rows": ("y ~ normal(linear(a*b + x), s)", 60),
    "2 × 3 and a covariate, 200,000 rows": ("y ~ normal(linear(a*b + x), s)", 200_000),
    "Logistic with 500 levels, 50,000 rows": ("y > 0 ~ bernoulli(logistic(linear(item + x)))", 50_000),
    "Crossed effects, 20,000 rows": ("y ~ normal(linear(a + (1 + a | subject) + (1 | item)), s)", 20_000),
}


def study(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    a, b, subject, item = (rng.integers(0, count, rows) for count in (2, 3, 40, 500))
    x, own = rng.normal(size=rows), rng.normal(0, 0.3, (3, 500))
    y = x + own[0, subject] + own[1, subject] * a + own[2, item] + rng.normal(size=rows)
    factors = {name: np.char.add(name, codes.astype(str)) for name, codes in {"a": a, "b": b, "item": item}.items()}
    return factors | {"subject": subject, "x": x, "y": y}


def run() -> None:
    for name, (model, rows) in CASES.items():
        data = study(rows)
        own, by_hand = (
            statistics.median(seconds(lambda text=text, data=data: lk.fit(text, data)) for _ in range(7))
            for text in (model, lk.fit(model, data).expanded)
        )
        is_close = own < 1.5 * by_hand + 0.002
        verdict(f"{name}: {own * 1e3:.1f} ms, and {by_hand * 1e3:.1f} ms by hand", is_close, "+50% and 2 ms")
