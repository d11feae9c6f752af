"""transformers' own code on both sides. The weights are random, since speed does not depend on them."""

from harness import Workload


def _transformers(lib):
    getattr(lib.t, "as_torch", int)()
    import transformers

    transformers.logging.set_verbosity_error()
    return transformers


def generation(lib):
    transformers = _transformers(lib)
    model = lib.seeded(transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))).eval()  # DistilGPT2's sizes.
    model.forward, prompt = lib.compile(model.forward), lib.labels(50257, 1, 8)
    return lambda: model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def fine_tuning(lib):
    """BERT-Mini on 16 padded texts of up to 64 tokens. Each library draws its own dropout, so there is none."""
    transformers = _transformers(lib)
    sizes = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 1024}
    config = transformers.BertConfig(**sizes, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    model = lib.seeded(transformers.BertForSequenceClassification(config)).train()
    optimizer = lib.t.optim.AdamW(model.parameters(), 2e-5)
    mask = (lib.t.arange(64) < 33 + lib.labels(32, 16, 1)).long()
    batch = {"input_ids": lib.labels(30522, 16, 64), "attention_mask": mask, "labels": lib.labels(2, 16)}

    @lib.compile
    def step():
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


WORKLOADS = [
    Workload("DistilGPT2 generate, 16 tokens, eager", generation, {"torch": 1.2}),
    Workload("DistilGPT2 generate, 16 tokens, compiled", generation, {"torch": 1.6}, "wb.compile"),
    Workload("BERT-Mini fine-tuning step, eager", fine_tuning, {"torch": None}),
    Workload("BERT-Mini fine-tuning step, compiled", fine_tuning, {"torch": 1.2, "inductor": 1.2}, "wb.compile"),
]
