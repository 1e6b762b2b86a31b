"""A worker that takes the steps that its job names."""

import os
import sys
import time
from pathlib import Path

from gpt2_prof.measure.engine.child import ChildJob, serve
from gpt2_prof.measure.engine.jobs import Remark


class Script(ChildJob):
    module = "scripted_worker"
    steps: list[str]


def measure(channel):
    with channel.gpu_alone():
        note(channel, "measuring")


def note(channel, doing):
    """Post what it does, and from when until when."""
    began = time.monotonic()
    time.sleep(0.05)
    channel.post(Remark(text=f"{doing} {began} {time.monotonic()}"))


def crash_in_turn(channel):
    with channel.gpu_alone():
        os.abort()


def play(script, channel):
    turns = []
    steps = {
        "wait": lambda: turns.append(channel.await_turn(Remark)),
        "post": lambda: channel.post(turns[-1]),
        "pid": lambda: channel.post(Remark(text=str(os.getpid()))),
        "kernels": lambda: channel.enter("kernels"),
        "hang": lambda: time.sleep(600),
        "set-up": lambda: note(channel, "set-up"),
        "measure": lambda: measure(channel),
        "crash-in-turn": lambda: crash_in_turn(channel),
        "cwd": lambda: channel.post(Remark(text=f"{Path.cwd()} {os.environ.get('ADDED')}")),
        "abort": os.abort,
        "exit": sys.exit,
    }
    for step in script.steps:
        steps[step]()


if __name__ == "__main__":
    serve(Script, play)
