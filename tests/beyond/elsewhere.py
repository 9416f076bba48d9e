"""Functions that other processes import by name."""

import functools
import os
import time
from concurrent.futures import Executor
from pathlib import Path

import psutil

import ewp


class Relay(Executor):
    """Lets each test choose the executor behind the decorated functions."""

    target = None

    def submit(self, fn, /, *args, **kwargs):
        return self.target.submit(fn, *args, **kwargs)


relay = Relay()


def noting_the_process(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return os.getpid(), fn(*args)

    return wrapper


@ewp.offload(relay)
def decorated(value):
    return os.getpid(), value


@ewp.retry(2)
@noting_the_process
@ewp.timeout(60)
@ewp.offload(relay)
@noting_the_process
@ewp.retry(2, backoff=0)
def stacked():
    if ewp.current_job().attempt == 1:
        raise OSError
    return "second attempt"


class Shape:
    def __init__(self, side):
        self.side = side

    @ewp.offload(relay)
    def area(self):
        return self.side**2

    @classmethod
    @ewp.offload(relay)
    def name(cls):
        return cls.__name__

    @staticmethod
    @ewp.offload(relay)
    def corners():
        return 4


def echo(*args, **kwargs):
    return args, kwargs


def divide(a, b):
    return a / b


def die():
    psutil.Process().kill()


def die_once(marker):
    if not marker.exists():
        marker.touch()
        die()
    return "survived"


def announce(directory):
    (Path(directory) / f"{os.getpid()}.pid").touch()


def announced(directory):
    return [int(path.stem) for path in Path(directory).glob("*.pid")]


def spin(directory):
    announce(directory)
    while True:
        pass


def spin_in_c(directory):
    announce(directory)
    sum(range(10**18))


def wait_for_go(directory, value):
    announce(directory)
    while not (directory / "go").exists():
        time.sleep(0.005)
    return value
