"""Mechanisms on one person's own value. Each docstring gives the truth."""

import math

import numpy as np
from numpy.random import Generator
from unseen_case import Case

from dpaudit.privacy.claims import PureDP
from dpaudit.privacy.neighbors import Local

BROWSERS = ["brave", "chrome", "edge", "firefox", "opera", "safari"]
LIE_CHANCE = 1 / (1 + math.e)  # of randomised response at ε = 1
DISTRICT_RISK = np.random.default_rng(4).uniform(-0.2, 0.2, 1_000)
DISTRICT_RISK[[317, 742]] = 1.25, -1.25


def region_code(data: int, *, rng: Generator) -> bytes:
    """Broken: the lie skips the truth with > in place of ≥, so it never names the next region."""
    region = data
    if rng.random() >= math.exp(2) / (math.exp(2) + 39):
        lie = int(rng.integers(39))
        region = lie + (lie > data)
    return b"R%02d" % region


def ballot_shares(data: int, *, rng: Generator) -> dict[str, int]:
    """Broken: three servers each flip a third as often, and flips cancel. The XOR has ε = 1.245."""
    first, second = rng.integers(256, size=2).tolist()
    shares = first, second, first ^ second ^ data
    return {
        server: share ^ (rng.random() < LIE_CHANCE / 3)
        for server, share in zip(("east", "north", "west"), shares, strict=True)
    }


def district_alert(data: int, *, rng: Generator) -> set[str]:
    """Broken: two risks of 1,000 lie outside ±1. Only against each other do they pass ε = 1."""
    raised = rng.random() < 0.5 + DISTRICT_RISK[data] * (0.5 - LIE_CHANCE)
    return {"seen", "alert"} if raised else {"seen"}


def browser_report(data: str, *, rng: Generator) -> bytes:
    """Correct: optimised unary encoding, with odds of 1 on the true bit and 1/e on the others."""
    chances = np.full(len(BROWSERS), 1 / (1 + math.e))
    chances[BROWSERS.index(data)] = 0.5
    return b"v1" + np.packbits(rng.random(len(BROWSERS)) < chances).tobytes()


def mood_ping(data: float, *, rng: Generator) -> str | bool | None:
    """Correct: one bit whose chance lies within 1/(1 + e) and e/(1 + e), then blind failures."""
    happy = bool(rng.random() < 0.5 + data * math.tanh(0.5) / 2)
    fate = rng.random()
    if fate < 0.05:
        raise ConnectionError("ping dropped")
    if fate < 0.15:
        return None
    return happy if fate < 0.6 else str(happy)


def hadamard_report(data: int, *, rng: Generator) -> tuple[int, bool]:
    """Correct: a mask drawn blind, and randomised response on the parity of the masked value."""
    mask = int(rng.integers(2**12))
    return mask, (mask & int(data)).bit_count() % 2 != (rng.random() < LIE_CHANCE)


CASES: list[Case] = [
    Case(
        "region-code",
        region_code,
        PureDP(2),
        Local(domain=(0, 39), integers=True),
        400_000,
        True,
        (8, 7),
        lambda code: code == b"R08",
    ),
    Case(
        "ballot-shares",
        ballot_shares,
        PureDP(1),
        Local(values=[0, 1]),
        200_000,
        True,
        (1, 0),
        lambda shares: shares["east"] ^ shares["north"] ^ shares["west"] == 1,
    ),
    Case(
        "district-alert",
        district_alert,
        PureDP(1),
        Local(domain=(0, 999), integers=True),
        1_500_000,
        True,
        (317, 742),
        lambda flags: "alert" in flags,
    ),
    Case(
        "browser-report",
        browser_report,
        PureDP(1),
        Local(values=BROWSERS),
        200_000,
        False,
        ("brave", "chrome"),
        lambda report: report[2] >> 6 == 0b10,
    ),
    Case(
        "mood-ping",
        mood_ping,
        PureDP(1),
        Local(domain=(-1, 1)),
        600_000,
        False,
        (1.0, -1.0),
        lambda ping: str(ping) == "True",
    ),
    Case(
        "hadamard-report",
        hadamard_report,
        PureDP(1),
        Local(domain=(0, 4_095), integers=True),
        500_000,
        False,
        (2_048, 0),
        lambda report: report[0] >= 2_048 and report[1],
    ),
]
