"""Keeps a password in a source's address out of the process list and of the parameters, which anyone can read."""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capsule_pose_ros.devices.address import without_secrets

# Unlike its command line, a process's environment is closed to other users.
SOURCE_VARIABLES = {"source": "CAPSULE_POSE_SOURCE", "right_source": "CAPSULE_POSE_RIGHT_SOURCE"}
# In /proc/PID/stat, counted from the field after the program's name.
ARG_START_FIELD = 45


def source_environment(values: Mapping[str, Any]) -> Mapping[str, str]:
    """What a node with these parameters needs beside its sources `without_secrets`."""
    sources = {variable: values.get(name, "") for name, variable in SOURCE_VARIABLES.items()}
    return {variable: source for variable, source in sources.items() if without_secrets(source) != source}


def whole_source(name: str, source: str) -> str:
    """The environment's address, if `source` is that address without its secrets."""
    whole = os.environ.get(SOURCE_VARIABLES[name], "")
    return whole if without_secrets(whole) == source else source


def public_word(word: str) -> str:
    """A word of a command line, with the secrets of a `source:=ADDRESS` taken out."""
    name, sign, value = word.partition(":=")
    if not sign or name.rpartition(":")[2] not in SOURCE_VARIABLES:
        return without_secrets(word) if "://" in word and not sign else word
    bare = value.strip("\"'")
    return word if without_secrets(bare) == bare else name + sign + without_secrets(bare)


def scrub_command_line() -> None:
    """Overwrites the secrets in the memory from which Linux shows this process's arguments. `sys.argv` keeps them."""
    address = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[ARG_START_FIELD])
    if not address:
        return
    for word in Path("/proc/self/cmdline").read_bytes().split(b"\0"):
        public = os.fsencode(public_word(os.fsdecode(word)))
        if public != word:
            ctypes.memmove(address, public.ljust(len(word)), len(word))
        address += len(word) + 1
