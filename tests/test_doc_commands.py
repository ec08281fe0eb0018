"""The documents' shell examples. They train for minutes, or need a GPU, Slurm or a data set.

So each is taken as far as its program's own parser here, and the slow tests run their like.
"""

import argparse
import re
import runpy
import shlex
import sys
import tomllib

import pytest

from tests.helpers import ROOT
from tests.test_docs import PAGES, text


def commands():
    blocks = re.findall(r"^```sh\n(.*?)^```", "".join(map(text, PAGES)), re.M | re.S)
    rows = "".join(blocks).replace("\\\n", "").splitlines()
    return [words for row in rows if (words := shlex.split(row.removeprefix("srun "), True))]


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_a_documented_command_is_understood(words, monkeypatch):
    program, *arguments = words
    if program == "make":
        assert arguments[0] in re.findall(r"^([\w-]+):", text(ROOT / "Makefile"), re.M)
    elif program == "pip":
        extras = tomllib.loads(text(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
        assert arguments in [["install", name] for name in (".", *(f".[{e}]" for e in extras))]
    else:
        assert program in ("python", "jaxsparse")
        parse_as_python(arguments if program == "python" else ["-m", *words], monkeypatch)


def parse_as_python(arguments, monkeypatch):
    class Parsed(BaseException):
        pass

    def parse_and_stop(parser, *given):
        parse(parser, *given)  # Exits on a flag or a value that it does not know.
        raise Parsed

    parse, is_module = argparse.ArgumentParser.parse_args, arguments[0] == "-m"
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", arguments[is_module:])
    monkeypatch.chdir(ROOT)
    with pytest.raises(Parsed):
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
