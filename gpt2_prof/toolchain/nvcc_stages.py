"""`nvcc_stages.py NVCC ARGUMENT...` makes the object that `nvcc -c --keep` makes, on two cores.

nvcc runs its stages one after another, although the two front ends are independent, and the host compiler
needs the device code only as bytes to embed. This runs the commands that `nvcc --dryrun` lists, those pairs
side by side. If the list is unfamiliar or a stage fails, nvcc itself runs, and its verdict counts.

It starts once for each build, so it imports only the standard library.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

STAGES = {
    "device source": r' -E .* -o "[^"]*\.cpp1\.ii"',
    "host source": r' -E .* -o "[^"]*\.cpp4\.ii"',
    "cudafe": r"^cudafe\+\+ ",
    "cicc": r'^\S*cicc"? ',
    "ptxas": r"^ptxas ",
    "fatbinary": r"^fatbinary ",
    "host": r' -c -x c\+\+ .* "[^"]*\.cudafe1\.cpp" -o "[^"]*"\s*$',
}
MODULE_ID = re.compile(r'(?:--gen_module_id_file )?--module_id_file_name "([^"]*)"')
IMAGE = re.compile(r' "--image[^"]*"')
EMBEDDED_BYTES = re.compile(rb'(?:"\.quad .*\n)+')
EMBEDDED_SIZE = re.compile(rb"(?<=fatbinData\[)\d+")


class LeftToNvcc(Exception):
    """The stages did not give the object."""


def only_match(pattern: str | re.Pattern[str], command: str) -> str:
    """Return the group of a pattern that a command has exactly once."""
    found: list[str] = re.findall(pattern, command)
    if len(found) != 1:
        raise LeftToNvcc
    return found[0]


def side_by_side(first: Callable[[], bytes], second: Callable[[], bytes]) -> bytes:
    with ThreadPoolExecutor(1) as beside:
        started = beside.submit(second)
        return first() + started.result()


class Stages:
    """One compilation's commands. Each method returns what its commands printed."""

    def __init__(self, nvcc_command: list[str]) -> None:
        listed = subprocess.run([*nvcc_command, "--dryrun"], capture_output=True)
        self.environment, self.warnings, commands = dict(os.environ), b"", []
        for line in os.fsdecode(listed.stderr).splitlines():
            if setting := re.fullmatch(r"#\$ (\w+)=(.*)", line):
                self.environment[setting[1]] = setting[2]
            elif not line.startswith("#$ "):
                self.warnings += os.fsencode(f"{line}\n")
            elif not line.startswith("#$ rm "):
                commands.append(line.removeprefix("#$ "))
        self.commands = {
            stage: command for stage in STAGES for command in commands if re.search(STAGES[stage], command)
        }
        if listed.returncode or not len(commands) == len(self.commands) == len(STAGES):
            raise LeftToNvcc

    def run(self, *commands: str) -> bytes:
        script = " && ".join(commands)
        done = subprocess.run(
            script, shell=True, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if done.returncode:
            raise LeftToNvcc
        return done.stdout

    def front_ends(self) -> bytes:
        """Write the host's C++ and the PTX.

        Under nvcc, one front end names the module and the other reads that name. Here each works it out.
        """
        module_id = only_match(MODULE_ID, self.commands["cudafe"])

        def front_end(source: str, stage: str) -> bytes:
            naming = f'--gen_module_id_file --module_id_file_name "{module_id}.{stage}"'
            return self.run(self.commands[source], MODULE_ID.sub(lambda _: naming, self.commands[stage]))

        printed = side_by_side(
            lambda: front_end("host source", "cudafe"), lambda: front_end("device source", "cicc")
        )
        if Path(f"{module_id}.cudafe").read_bytes() != Path(f"{module_id}.cicc").read_bytes():
            raise LeftToNvcc
        return printed

    def back_ends(self) -> bytes:
        """Write the cubin and the object.

        The host's code is compiled with an .incbin in place of the device code's bytes, and assembled last.
        """
        fatbinary, host = self.commands["fatbinary"], self.commands["host"]
        fatbin = only_match(r'--create="([^"]*)"', fatbinary)
        wrapper = Path(only_match(r'--embedded-fatbin="([^"]*)"', fatbinary))
        source, target = (only_match(part, host) for part in (r'"[^"]*\.cudafe1\.cpp"', r'-o "[^"]*"\s*$'))
        assembly = shlex.quote(f"{fatbin}.s")

        def with_incbin(text: bytes) -> bytes:
            incbin = os.fsencode(f'".incbin \\"{fatbin}\\"\\n"\n')
            return EMBEDDED_SIZE.sub(b"", EMBEDDED_BYTES.sub(lambda _: incbin, text))

        self.run(IMAGE.sub("", fatbinary))  # the wrapper of no device code
        assumed = with_incbin(wrapper.read_bytes())
        wrapper.write_bytes(assumed)
        to_assembly = host.replace(" -c -x c++ ", " -S -x c++ ").replace(target, f"-o {assembly}")
        printed = side_by_side(lambda: self.run(self.commands["ptxas"]), lambda: self.run(to_assembly))
        printed += self.run(fatbinary)
        if with_incbin(wrapper.read_bytes()) != assumed:
            raise LeftToNvcc
        self.run(host.replace(" -c -x c++ ", " -c -x assembler ").replace(source, assembly))
        return printed


def compile_in_stages(nvcc_command: list[str]) -> bytes:
    """Make the object, and return what the stages printed."""
    stages = Stages(nvcc_command)
    return stages.warnings + stages.front_ends() + stages.back_ends()


if __name__ == "__main__":
    try:
        sys.stderr.buffer.write(compile_in_stages(sys.argv[1:]))
    except (LeftToNvcc, OSError):
        os.execv(sys.argv[1], sys.argv[1:])
