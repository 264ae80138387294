"""Generating JSON in a given schema with a transformers model, in little time and memory on any CPU."""

import copy
import os
from collections.abc import Sequence
from typing import Any

import llguidance.hf
import numpy as np
import torch
from llguidance import LLMatcher
from transformers import AutoModelForCausalLM, AutoTokenizer

from unskew.errors import UnskewError
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks
from unskew_training.backbones.foreign import quietly, why_not_loaded
from unskew_training.backbones.source import Source
from unskew_training.devices import torch_device
from unskew_training.drafting.questions import Question

_MAX_TOKENS = 80
# A step is bound by reading the weights, so a batch costs little more than one answer. Each row costs memory, though.
_BATCH_SIZE = 8
# As Python's `json` writes the examples.
_STYLE: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
# How many weights are widened at a time: few enough to stay in the processor's cache.
_BLOCK = 2**20


class _WideningLinear(torch.nn.Linear):
    """Keeps bf16 weights and multiplies in fp32, for processors that would emulate bf16 many times more slowly."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        wide = input.float()
        blocks = self.weight.split(max(_BLOCK // self.in_features, 1))
        output = torch.cat([torch.nn.functional.linear(wide, block.float()) for block in blocks], dim=-1)
        return (output if self.bias is None else output + self.bias).to(input.dtype)


@torch.inference_mode()
def generate_answers(source: Source, device: str, questions: Sequence[Question], hint: str) -> list[str]:
    with quietly():
        tokenizer, model = _load(source, torch_device(device))
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    prompts = [tokenizer.apply_chat_template(question.chat(hint), **options) for question in questions]
    # The examples, which all questions share, are read once.
    shared = os.path.commonprefix([prompt[:-1] for prompt in prompts])  # noqa: RUF071
    examples = model(torch.tensor([shared], device=model.device), use_cache=True, logits_to_keep=1).cache
    vocabulary = llguidance.hf.from_tokenizer(tokenizer, model.get_output_embeddings().out_features)
    answers = []
    for batch in progress(list(chunks(range(len(questions)), _BATCH_SIZE)), "Asking", unit="batch"):
        grammars = [LLMatcher.grammar_from_json_schema(questions[row].schema, overrides=_STYLE) for row in batch]
        matchers = [LLMatcher(vocabulary, grammar, log_level=0) for grammar in grammars]
        tokens = _decode(model, copy.deepcopy(examples), [prompts[row][len(shared) :] for row in batch], matchers)
        answers += tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return answers


def _load(source: Source, device: str) -> tuple[Any, Any]:
    name = source.name.removeprefix("hf:")
    notice(f"Running {name} on {device}.")
    try:
        tokenizer = AutoTokenizer.from_pretrained(source.location, **source.loading)
        model: Any = AutoModelForCausalLM.from_pretrained(source.location, dtype=torch.bfloat16, **source.loading)
    except Exception as error:  # A missing, partial or foreign checkpoint surfaces as almost any type.
        raise UnskewError(f"{name}: cannot load it as a language model: {why_not_loaded(error)}") from error
    if not tokenizer.chat_template:
        raise UnskewError(f"{name}: it has no chat template; choose an instruction-tuned model")
    if device == "cpu" and not torch.cpu._is_avx512_bf16_supported():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _WideningLinear
    return tokenizer, model.to(device)


def _decode(model: Any, cache: Any, prompts: list[list[int]], matchers: list[LLMatcher]) -> list[list[int]]:
    """Greedy decoding after what `cache` holds, among the tokens that each schema allows. Finished rows drop out."""
    width, seen = max(map(len, prompts)), cache.get_seq_length()
    cache.batch_repeat_interleave(len(prompts))
    tokens = torch.tensor([[0] * (width - len(each)) + each for each in prompts])
    mask = torch.tensor([[1] * seen + [0] * (width - len(each)) + [1] * len(each) for each in prompts])
    answers: list[list[int]] = [[] for _ in prompts]
    rows = list(range(len(prompts)))
    for _ in range(_MAX_TOKENS):
        positions = (mask.cumsum(dim=1) - 1)[:, -tokens.shape[1] :]
        inputs = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        inputs = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        logits = model(**inputs, cache=cache, logits_to_keep=1).logits[:, -1].float().cpu().numpy()
        for row, scores in zip(rows, logits, strict=True):
            is_allowed = np.frombuffer(matchers[row].compute_logit_bias(), np.uint8) > 0
            answers[row].append(int(np.where(is_allowed, scores, -np.inf).argmax()))
            matchers[row].consume_token(answers[row][-1])
        going = [place for place, row in enumerate(rows) if not matchers[row].is_stopped()]
        if not going:
            break
        if len(going) < len(rows):
            cache.batch_select_indices(torch.tensor(going, device=model.device))
        rows = [rows[place] for place in going]
        tokens = torch.tensor([answers[row][-1:] for row in rows])
        mask = torch.nn.functional.pad(mask[going], (0, 1), value=1)
    return answers
