"""Runs inside an image: reads a JSON list of commands, and prints the options that the real parsers reject."""

import argparse
import contextlib
import functools
import io
import json
import sys
from unittest import mock


def flexible_parser():
    from vllm import platforms
    from vllm.platforms.cpu import CpuPlatform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    # The parser's defaults ask for a platform, and there is no GPU here.
    platforms.current_platform = CpuPlatform()
    return FlexibleArgumentParser(allow_abbrev=False)


def vllm_serve():
    parser = flexible_parser()
    from vllm.entrypoints.cli.serve import make_arg_parser

    return make_arg_parser(parser)


def dynamo_worker():
    """Dynamo takes this one option for itself, and hands the rest to vLLM's engine."""
    parser = flexible_parser()
    from vllm.engine.arg_utils import AsyncEngineArgs

    parser.add_argument("--disaggregation-mode")
    return AsyncEngineArgs.add_cli_args(parser)


def vllm_bench():
    parser = flexible_parser()
    from vllm.benchmarks.serve import add_cli_args

    add_cli_args(parser)
    return parser


def router():
    from vllm_router.router_args import RouterArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    RouterArgs.add_cli_args(parser)
    return parser


def lmcache_server():
    from lmcache.cli.commands.server import ServerCommand

    parser = argparse.ArgumentParser(allow_abbrev=False)
    ServerCommand().add_arguments(parser)
    return parser


def sglang_server():
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    ServerArgs.add_cli_args(parser)
    return parser


def sglang_router():
    from sglang_router.router_args import RouterArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    RouterArgs.add_cli_args(parser)
    return parser


def sglang_client():
    """Its main function makes the parser, and is stopped where it would use it."""
    from sglang.benchmark import serving

    parser = argparse.ArgumentParser(allow_abbrev=False)
    stopped = mock.patch.object(parser, "parse_args", side_effect=StopIteration)
    with stopped, mock.patch.object(serving, "ArgumentParser", return_value=parser), contextlib.suppress(StopIteration):
        serving.cli_main()
    return parser


PARSERS = {
    "python3 -m sglang.launch_server": sglang_server,
    "python3 -m sglang_router.launch_router": sglang_router,
    "python3 -m sglang.benchmark.serving": sglang_client,
    "vllm serve /model": vllm_serve,
    "python3 -m dynamo.vllm": dynamo_worker,
    "vllm bench serve": vllm_bench,
    "vllm-router": router,
    "lmcache server": lmcache_server,
}


@functools.cache
def parser_of(program):
    parser = PARSERS[program]()
    for action in parser._actions:
        action.required = False  # So that options can be tried one by one.
    return parser


@functools.cache
def complaint(program, words):
    parser, said = parser_of(program), io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            parser.parse_args(list(words))
    except SystemExit:
        return said.getvalue().rpartition("error: ")[2].strip()
    except (KeyError, TypeError, ValueError) as error:  # vLLM's validators raise these past the parser.
        return repr(error)
    return None


def main():
    rejected = {}
    for program, options in json.load(sys.stdin):
        accepted = []
        for words in options:
            if said := complaint(program, tuple(words)):
                rejected[f"{program} {' '.join(words)}"] = said
            else:
                accepted += words
        if said := complaint(program, tuple(accepted)):
            rejected[f"{program} {' '.join(accepted)}"] = said
    print("\n" + json.dumps(rejected))


if __name__ == "__main__":
    main()
