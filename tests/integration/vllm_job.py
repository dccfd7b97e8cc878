"""Prints the tokens that vLLM generates. Usage: vllm_job.py RANKS eager|compiled"""

import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    model = LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        tensor_parallel_size=int(sys.argv[1]),
        enforce_eager=sys.argv[2] == "eager",
        dtype="float32",
        max_model_len=128,
        max_num_batched_tokens=128,
        max_num_seqs=1,
        distributed_executor_backend="mp",
    )
    (result,) = model.generate(["The sky is blue because"], SamplingParams(temperature=0, max_tokens=16))
    print("tokens:", *result.outputs[0].token_ids)
