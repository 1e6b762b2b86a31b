"""A worker that takes the steps that its job names."""

import os
import sys
import time

from gpt2_prof.measure.engine.child import ChildJob, serve
from gpt2_prof.measure.engine.jobs import Remark


class Script(ChildJob):
    module = "scripted_worker"
    steps: list[str]


def play(script, channel):
    turns = []
    steps = {
        "wait": lambda: turns.append(channel.await_turn(Remark)),
        "post": lambda: channel.post(turns[-1]),
        "pid": lambda: channel.post(Remark(text=str(os.getpid()))),
        "kernels": lambda: channel.enter("kernels"),
        "hang": lambda: time.sleep(600),
        "abort": os.abort,
        "exit": sys.exit,
    }
    for step in script.steps:
        steps[step]()


if __name__ == "__main__":
    serve(Script, play)
