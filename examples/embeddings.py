"""A published sentence encoder, written as a Module and given its own weights.

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), a BERT of six blocks.
It needs: pip install huggingface_hub tokenizers
"""

import argparse
import json
from pathlib import Path
from typing import TypedDict

import numpy as np
from safetensors.numpy import load_file

import grenade as g

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps on the sofa.", "The kitten is having a nap.", "Interest rates rose."]


class Config(TypedDict):
    vocab_size: int
    type_vocab_size: int
    max_position_embeddings: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int
    layer_norm_eps: float


class AddAndNormalize(g.Module):
    def __init__(self, inputs: int, width: int, eps: float) -> None:
        self.dense, self.LayerNorm = g.FullyConnected(inputs, width), g.LayerNorm(width, eps=eps)

    def forward(self, x: g.Array, skipped: g.Array) -> g.Array:
        return self.LayerNorm(self.dense(x) + skipped)


class Attention(g.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        self.self = {name: g.FullyConnected(width, width) for name in ("query", "key", "value")}
        self.output, self.heads = AddAndNormalize(width, width, eps), heads

    def forward(self, x: g.Array) -> g.Array:
        q, k, v = (project(x).reshape(x.shape[0], self.heads, -1) for project in self.self.values())
        return self.output(g.attention(q, k, v).reshape(x.shape), x)


class Block(g.Module):
    """Its attributes are named and nested as the published keys are."""

    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        self.attention = Attention(width, heads, eps)
        self.intermediate = {"dense": g.FullyConnected(width, hidden)}
        self.output = AddAndNormalize(hidden, width, eps)

    def forward(self, x: g.Array) -> g.Array:
        x = self.attention(x)
        return self.output(g.Gelu()(self.intermediate["dense"](x)), x)


class SentenceEncoder(g.Module):
    def __init__(self, config: Config) -> None:
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.embeddings = {
            "word_embeddings": g.Embedding(config["vocab_size"], width),
            "token_type_embeddings": g.Embedding(config["type_vocab_size"], width),
            "position_embeddings": g.PositionEmbedding(config["max_position_embeddings"], width),
            "LayerNorm": g.LayerNorm(width, eps=eps),
        }
        block = Block(width, config["intermediate_size"], config["num_attention_heads"], eps)
        self.encoder = {"layer": [block] * config["num_hidden_layers"]}

    def forward(self, tokens: g.Array) -> g.Array:
        words, kinds, add_positions, normalize = self.embeddings.values()
        x = normalize(add_positions(words(tokens) + kinds.parameters["weight"][0]))
        for block in self.encoder["layer"]:
            x = block(x)
        mean = x.mean(axis=0)  # of the real steps
        return mean / np.linalg.norm(mean)


def pretrained(folder: Path) -> g.Network:
    encoder = SentenceEncoder(json.loads((folder / "config.json").read_bytes())).initialized("time")
    weights = load_file(folder / "model.safetensors")
    encoder = encoder.with_parameters({key: weights[key] for key in encoder.parameters})
    return g.Network("time", encoder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args().sentences

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    for name in "config.json", "model.safetensors", "tokenizer.json":
        folder = Path(hf_hub_download(MODEL, name)).parent
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    vectors = pretrained(folder).predict([each.ids for each in tokenizer.encode_batch(sentences)])
    for sentence, vector in zip(sentences, vectors, strict=True):
        print(f"{vector @ vectors[0]:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
