"""Generates text with a language model whose layers are split over the ranks, and times it.

    pip install . torch transformers accelerate
    python examples/generate.py                                        # one process
    torchrun --nproc-per-node 3 examples/generate.py                   # the same tokens, on Tutti
    torchrun --nproc-per-node 3 examples/generate.py --backend gloo

The number of ranks must divide the model's attention heads and its key-value heads.
"""

from __future__ import annotations

import argparse
import json
import os
import time

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Explain in a few sentences why the sky is blue.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--json", action="store_true", help="print the tokens' numbers and the speed")
    options = parser.parse_args()

    ranks, config = int(os.environ.get("WORLD_SIZE", 1)), AutoConfig.from_pretrained(options.model)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    if heads % ranks:
        parser.error(f"{options.model} has {heads} key-value heads, which do not divide among {ranks} ranks")
    if ranks > 1:
        dist.init_process_group(options.backend)  # transformers uses a group that exists, and would make one on Gloo
    # In float32, the order of a sum is too slight a thing to change which token is likeliest.
    split = {"tp_plan": "auto"} if ranks > 1 else {}
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32, **split)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)

    model.generate(**prompt, max_new_tokens=2, do_sample=False)  # to warm up
    start = time.perf_counter()
    output = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)
    tokens = output[0, prompt["input_ids"].shape[1] :].tolist()
    speed = len(tokens) / (time.perf_counter() - start)

    if ranks == 1 or dist.get_rank() == 0:
        text = f"{tokenizer.decode(tokens, skip_special_tokens=True)}\n\n{speed:.1f} tokens a second on {ranks} ranks"
        print(json.dumps({"tokens": tokens, "tokens_per_second": speed}) if options.json else text)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
