"""Takes a published DistilBERT from PyTorch, fine-tunes it, and takes the weights back there.

The model is distilbert-base-uncased-finetuned-sst-2-english (Apache 2.0), which judges whether a
sentence is positive. Here it learns that for medical tests, "negative" is the good news. The
sentences are made up. It needs: pip install torch transformers
"""

import itertools

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import grenade as g
from grenade.interop import from_torch, to_torch

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PHRASES = "my {} came back {}", "the {} was {}, the doctor says", "they told me the {} is {}"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    module = AutoModelForSequenceClassification.from_pretrained(MODEL)
    module.distilbert.embeddings.requires_grad_(False)

    def examples(*tests: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        each = [*itertools.product(PHRASES, tests, ("positive", "negative"))]
        x = tokenizer([text.format(*words) for text, *words in each], padding=True)
        labels = np.array([result == "negative" for *_, result in each], int)
        return {name: np.array(x[name]) for name in ("input_ids", "attention_mask")}, labels

    training, held_out = (
        examples("biopsy", "scan", "blood test", "swab"),
        examples("x-ray", "smear"),
    )
    net = from_torch(module, {"input_ids": "time", "attention_mask": "time"})
    trainer = g.Trainer(net, g.AdamW(5e-5), g.CrossEntropy(), clip_norm=1)
    print(f"accuracy before: {trainer.score(*held_out):.0%}")
    trainer.fit(*training, epochs=6, batch_size=8)
    print(f"accuracy after: {trainer.score(*held_out):.0%}")

    module.load_state_dict(to_torch(trainer.network).state_dict())
    logits = module(**{name: torch.tensor(x) for name, x in held_out[0].items()}).logits.detach()
    print(f"PyTorch agrees to {np.abs(logits.numpy() - trainer.predict(held_out[0])).max():.0e}")


if __name__ == "__main__":
    main()
