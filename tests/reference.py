"""Section IV-C of Plagianakos, Magoulas and Vrahatis (2002) in plain NumPy.

It shares no code with nmjax. Where the paper is silent or cannot be followed, it takes the readings
of docs/algorithms.md: the first step is tested like the rest, and an uphill step that fails ten
halvings gives way to the negative gradient.
"""

from typing import NamedTuple

import numpy as np


def sum_of_squares(sizes, activation, x, y):
    """E(w) and its gradient for a network with one hidden layer and a linear output."""
    inputs, units, outputs = sizes

    def evaluate(w):
        w1, b1, w2, b2 = np.split(w, np.cumsum([inputs * units, units, units * outputs]))
        w1, w2 = w1.reshape(inputs, units), w2.reshape(units, outputs)
        if activation == "tanh":
            hidden = np.tanh(x @ w1 + b1)
            slope = 1 - hidden**2
        else:
            hidden = 0.5 + 0.5 * np.tanh((x @ w1 + b1) / 2)
            slope = hidden * (1 - hidden)
        error = hidden @ w2 + b2 - y
        delta = 2 * error @ w2.T * slope
        parts = x.T @ delta, delta.sum(0), 2 * hidden.T @ error, 2 * error.sum(0)
        return np.sum(error**2), np.concatenate([part.ravel() for part in parts])

    return evaluate


class Point(NamedTuple):
    weights: np.ndarray
    value: float
    accepted: bool


def nonmonotone_training(evaluate, w, method, horizon, first_horizon=10):
    """Yield every point evaluated, without end."""
    value, grad = evaluate(w)
    yield Point(w, value, True)
    values, lipschitz, s, y = [value], [], None, None
    m = first_horizon if horizon == "adaptive" else horizon
    while True:
        if method == "nmbpm":  # eq. 15
            d = -(1 - 0.9) * 0.1 * grad + (0 if s is None else 0.9 * s)
        elif s is None:  # step 1
            d = -0.1 * grad
        elif method == "nmbpvs":  # eq. 16
            d = -np.linalg.norm(s) / (2 * np.linalg.norm(y)) * grad
        else:  # eq. 17
            d = -(s @ s) / (s @ y) * grad

        if horizon == "adaptive" and len(lipschitz) >= 3:  # eq. 13
            if lipschitz[-1] < lipschitz[-2] < lipschitz[-3]:
                m = min(m + 1, 10)
            elif lipschitz[-1] > lipschitz[-2] > lipschitz[-3]:
                m = max(m - 1, 1)
        reference = max(values[-(m + 1) :])  # step 4

        t, halvings = 1.0, 0
        while True:  # steps 5 and 6
            value, new_grad = evaluate(w + t * d)
            accepted = value - reference <= 1e-5 * t * (grad @ d)
            yield Point(w + t * d, value, accepted)
            if accepted:
                break
            if halvings == 10 and grad @ d >= 0:
                t, d = 1.0, -grad * np.abs(d).sum() / np.abs(grad).sum()
            else:
                t /= 2
            halvings += 1

        s, y = t * d, new_grad - grad
        w, grad = w + s, new_grad
        values.append(value)
        lipschitz.append(np.linalg.norm(y) / np.linalg.norm(s))  # eq. 14


def scaled_conjugate_gradient(loss, gradient, w, sigma=5e-5):
    """Yield each point that Møller's algorithm evaluates, by the numbered steps of his paper."""
    yield w
    r = p = -gradient(w)
    lam, lam_bar, success, age = 1e-12 * np.linalg.norm(r), 0.0, True, 1
    while True:
        if success:  # 2
            sigma_k = sigma / np.linalg.norm(p)
            yield w + sigma_k * p
            delta = p @ (gradient(w + sigma_k * p) + r) / sigma_k
        delta += (lam - lam_bar) * (p @ p)  # 3
        if delta <= 0:  # 4
            lam_bar = 2 * (lam - delta / (p @ p))
            delta, lam = -delta + lam * (p @ p), lam_bar
        mu = p @ r  # 5
        trial = w + mu / delta * p
        yield trial
        comparison = 2 * delta * (loss(w) - loss(trial)) / mu**2  # 6
        raised = delta * (1 - comparison) / (p @ p)
        success, lam_bar = comparison >= 0, 0.0 if comparison >= 0 else lam
        if success:  # 7
            w, new_r = trial, -gradient(trial)
            p = new_r + (new_r @ new_r - new_r @ r) / mu * p
            restarts = age == len(w) or p @ new_r <= 0
            r, p, age = new_r, new_r if restarts else p, 1 if restarts else age + 1
            lam /= 4 if comparison >= 0.75 else 1
        lam += raised if comparison < 0.25 else 0  # 8
