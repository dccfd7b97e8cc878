"""Prints the tokens that vLLM generates, and their log probabilities. Takes the flags of `vllm serve`."""

import json

from vllm import LLM, EngineArgs, SamplingParams
from vllm.entrypoints.cli.serve import make_arg_parser, run_headless
from vllm.utils.argparse_utils import FlexibleArgumentParser

if __name__ == "__main__":
    flags = make_arg_parser(FlexibleArgumentParser()).parse_args()
    if flags.node_rank > 0:
        flags.api_server_count = 0
        run_headless(flags)
    else:
        model = LLM.from_engine_args(EngineArgs.from_cli_args(flags))
        sampling = SamplingParams(temperature=0, max_tokens=16, ignore_eos=True, logprobs=0)
        (output,) = model.generate(["The sky is blue because"], sampling)[0].outputs
        scores = [step[token].logprob for token, step in zip(output.token_ids, output.logprobs)]
        print(f"generated: {json.dumps([list(output.token_ids), scores])}")
