"""What people do with the libraries, on tiny models."""

import json
import tempfile
from pathlib import Path

import language_models
import numpy as np
import torch
import transformers
from either import fill, noise
from language_models import tiny, tokens

WORDS = ["<pad>", "<s>", "</s>", "<unk>", *(f"w{i}" for i in range(124))]
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def _tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")


def _weights(model):
    return np.concatenate([weight.detach().numpy().ravel() for weight in model.parameters()])


def generate():
    results, prompt = {}, tokens("prompt", 2, 5)
    inputs = {"input_ids": prompt, "attention_mask": (torch.arange(5) >= torch.tensor([[0], [2]])).long()}
    models = {
        "decoder": tiny("llama", "LlamaForCausalLM"),
        "experts": tiny("mixtral", "MixtralForCausalLM"),
        "encoder-decoder": tiny("t5", "T5ForConditionalGeneration", decoder_start_token_id=0),
    }
    for name, model in models.items():
        options = {"max_new_tokens": 6, "pad_token_id": 0, **inputs}
        results[f"{name} greedy"] = model.generate(**options, repetition_penalty=1.3).numpy()
        results[f"{name} beam"] = model.generate(**options, num_beams=3, no_repeat_ngram_size=2).numpy()
    results["static cache"] = models["decoder"].generate(**options, cache_implementation="static").numpy()
    return results


def sample():
    """The draws are each library's own, so what is compared is the distribution that they are drawn from."""
    torch.manual_seed(0)
    options = {"do_sample": True, "temperature": 0.7, "top_k": 6, "top_p": 0.9, "num_return_sequences": 400}
    drawn = tiny("gpt2", "GPT2LMHeadModel").generate(
        tokens("prompt", 1, 5), max_new_tokens=2, output_scores=True, return_dict_in_generate=True, **options
    )
    odds = drawn.scores[0][0].softmax(0)
    shares = drawn.sequences[:, 5].bincount(minlength=len(odds)) / 400
    assert (shares - odds).abs().max() < 0.1 and not shares[odds == 0].any()
    return {"odds": odds.numpy()}


def save_and_load():
    model, results = tiny("gpt2", "GPT2LMHeadModel"), {}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        results["file"] = np.frombuffer(Path(folder, "model.safetensors").read_bytes(), np.uint8)
        results["dtype"] = json.loads(Path(folder, "config.json").read_text())["dtype"]
        loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
        assert loaded.lm_head.weight is loaded.transformer.wte.weight and not loaded.training
        results["logits"] = loaded(tokens("input", 1, 6)).logits.detach().numpy()
        narrow = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, device_map="cpu")
        results["bfloat16"] = narrow.lm_head.weight.detach().view(torch.int16).numpy().copy()
        del loaded, narrow
    return results


def pipelines():
    tokenizer = _tokenizer()
    writer = transformers.pipeline("text-generation", tiny("gpt2", "GPT2LMHeadModel"), tokenizer=tokenizer)
    judge = transformers.pipeline(
        "text-classification", tiny("bert", "BertForSequenceClassification"), tokenizer=tokenizer
    )
    return {
        "text": writer("w1 w2 w3", max_new_tokens=5, do_sample=False)[0]["generated_text"],
        "scores": [answer["score"] for answer in judge(["w1 w2", "w5 w6 w7", "w9"], batch_size=2)],
    }


def _trainer(model, folder, **options):
    rows = [{"input_ids": row, "labels": row if model.can_generate() else row[0] % 2} for row in tokens("rows", 8, 6)]
    settings = transformers.TrainingArguments(
        folder, per_device_train_batch_size=4, gradient_accumulation_steps=2, max_steps=4, learning_rate=1e-2,
        weight_decay=0.1, logging_steps=1, save_steps=2, report_to=[], disable_tqdm=True, adam_epsilon=1e-4, **options,
    )  # fmt: skip
    return transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows)  # A step sees all the rows.


def _losses(trainer):
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def trainer():
    with tempfile.TemporaryDirectory() as folder:
        first = _trainer(tiny("bert", "BertForSequenceClassification", **NO_DROPOUT), folder)
        first.train()
        resumed = _trainer(
            tiny("bert", "BertForSequenceClassification", **NO_DROPOUT), folder, gradient_checkpointing=True
        )
        resumed.train(resume_from_checkpoint=f"{folder}/checkpoint-2")
        results = {"losses": _losses(first), "weights": _weights(first.model), "resumed": _weights(resumed.model)}
        return results | {"predictions": first.predict(first.eval_dataset).predictions}


def lora():
    import peft

    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules="all-linear")
    model, text = fill(peft.get_peft_model(tiny("llama", "LlamaForCausalLM"), settings)), tokens("input", 1, 6)
    with tempfile.TemporaryDirectory() as folder:
        (run := _trainer(model, folder)).train()
        model.save_pretrained(folder)
        merged = peft.PeftModel.from_pretrained(tiny("llama", "LlamaForCausalLM"), folder).merge_and_unload()
        return {"losses": _losses(run), "weights": _weights(model), "merged": merged(text).logits.detach().numpy()}


def accelerator():
    import accelerate

    accelerate.state.AcceleratorState._reset_state(True)
    driver, model = accelerate.Accelerator(gradient_accumulation_steps=2), fill(torch.nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    loader = torch.utils.data.DataLoader(torch.from_numpy(noise("rows", 12, 4)), batch_size=3)
    model, optimizer, loader, schedule = driver.prepare(
        model, optimizer, loader, torch.optim.lr_scheduler.StepLR(optimizer, 1)
    )
    for batch in loader:
        with driver.accumulate(model):
            driver.backward(model(batch).square().mean())
            driver.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(), schedule.step(), optimizer.zero_grad()
    with tempfile.TemporaryDirectory() as folder:
        driver.save_state(folder)
        with accelerate.init_empty_weights():
            empty = torch.nn.Linear(4, 2)
        assert empty.weight.is_meta
        loaded = accelerate.load_checkpoint_and_dispatch(empty, f"{folder}/model.safetensors", device_map={"": "cpu"})
        fill(model), driver.load_state(folder)
        return {"weights": _weights(model), "loaded": _weights(loaded)}


def safetensors_files():
    from safetensors import safe_open
    from safetensors.torch import load, load_file, save, save_file

    values = torch.from_numpy(noise("values", 4, 6)) * 200
    kinds = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int16 bool"
    tensors = {kind: values.to(getattr(torch, kind), copy=True) for kind in kinds.split()} | {"empty": torch.ones(0, 2)}
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, path := Path(folder, "file.safetensors"))
        results = {name: tensor.double().numpy().copy() for name, tensor in load_file(path).items() if tensor.numel()}
        with safe_open(path, "pt") as file:
            results["slice"] = file.get_slice("float32")[1:3, 2:].numpy().copy()
        data = path.read_bytes()  # Older writers did not pad the header, so the tensors lie at odd places.
        size = int.from_bytes(data[:8], "little")
        Path(folder, "odd").write_bytes((size + 1).to_bytes(8, "little") + data[8 : 8 + size] + b" " + data[8 + size :])
        results["misaligned"] = load_file(Path(folder, "odd"))["float32"].clone().numpy()
    assert load(save(tensors))["bfloat16"].equal(tensors["bfloat16"])
    return results | {"bytes": np.frombuffer(save(tensors), np.uint8)}


def differential_equations():
    import torchdiffeq

    class Field(torch.nn.Linear):
        def forward(self, t, y):
            return super().forward(y).tanh() * t

    results = {}
    for solve, method in (
        (torchdiffeq.odeint, "rk4"),
        (torchdiffeq.odeint, "dopri5"),
        (torchdiffeq.odeint_adjoint, "dopri5"),
    ):
        field = fill(Field(3, 3))
        path = solve(
            field, torch.from_numpy(noise("start", 2, 3)), torch.linspace(0, 2, 4), rtol=1e-5, atol=1e-6, method=method
        )
        path.square().sum().backward()
        name = f"{solve.__name__} {method}"
        results |= {name: path.detach().numpy(), f"{name} gradient": field.weight.grad.numpy()}
    return results


CASES = (
    generate,
    sample,
    save_and_load,
    pipelines,
    trainer,
    lora,
    accelerator,
    safetensors_files,
    differential_equations,
)


def cases(names):
    """The architectures that are named join in, which saves importing transformers again."""
    own = [(case.__name__, case) for case in CASES if not names or case.__name__ in names]
    return [*own, *(language_models.cases(names) if names else ())]
