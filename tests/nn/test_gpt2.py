"""The course's DistilGPT2, against the transformers library. The first run downloads the model."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch, transformers, hub = require("torch"), require("transformers"), require("huggingface_hub")
NAME, COUNT = "distilbert/distilgpt2", 12


def test_logits_and_greedy_tokens_equal_the_transformers_librarys():
    try:
        weights = wb.load(hub.hf_hub_download(NAME, "model.safetensors"))
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{NAME} cannot be downloaded: {error}")
    cells = json.loads((Path(__file__).parents[2] / "notebooks/08-gpt2.ipynb").read_text())["cells"]
    course = {"wb": wb, "nn": wb.nn, "F": wb.nn.functional}
    exec("".join(next(cell["source"] for cell in cells if cell["id"] == "model")), course)
    model, seen = course["from_checkpoint"](weights), []
    prompt = transformers.AutoTokenizer.from_pretrained(NAME).encode("The best way to understand a machine is to")
    expected = transformers.AutoModelForCausalLM.from_pretrained(NAME).generate(
        torch.tensor([prompt]), max_new_tokens=COUNT, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    for run in (model, wb.compile(model)):

        def step(*args, run=run):
            seen.append(run(*args))
            return seen[-1]

        assert course["generate"](step, model.new_cache(32), prompt, COUNT) == expected.sequences[0].tolist()
        np.testing.assert_allclose(wb.cat(seen[-COUNT:]).numpy(), torch.cat(expected.logits).numpy(), rtol=0, atol=1e-3)
