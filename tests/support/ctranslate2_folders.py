"""Tiny folders that CTranslate2's own converters write, from random checkpoints in each toolkit's format."""

import json
import shutil
from argparse import Namespace

import numpy as np
import sentencepiece
import torch
import yaml
from ctranslate2 import converters

from tests.support.checkpoints import checkpoint

WIDTH, HEADS, HIDDEN, LAYERS = 32, 4, 48, 2


def pieces(side="source"):
    model = sentencepiece.SentencePieceProcessor(model_file=str(checkpoint("marian") / f"{side}.spm"))
    return model.id_to_piece(list(range(3, len(model))))


def from_transformers(source, folder, files, quantization=None):
    converter = converters.TransformersConverter(str(source), copy_files=files)
    return converter.convert(str(folder), quantization=quantization) and folder


class _Weights(dict):
    def __init__(self):
        self._random = np.random.default_rng(3)

    def add(self, name, *shape, scale=None, mean=0):
        self[name] = (mean + self._random.standard_normal(shape) * (scale or WIDTH**-0.5)).astype(np.float32)


def marian_checkpoint(folder, activation="swish", pre_norm=False):
    """As OPUS-MT publishes its models."""
    folder.mkdir()
    tokens, weights = ["</s>", "<unk>", *sorted({*pieces(), *pieces("target")})], _Weights()

    def norm(name):
        weights.add(f"{name}_ln_scale", 1, WIDTH, scale=1)
        weights.add(f"{name}_ln_bias", 1, WIDTH, scale=0.05)

    weights.add("Wemb", len(tokens), WIDTH, scale=0.3)
    weights["Wemb"][0] *= 1 if pre_norm else 2  # so that outputs end at varied lengths
    weights.add("decoder_ff_logit_out_b", 1, len(tokens))
    for side, attentions in (("encoder", ["self"]), ("decoder", ["self", "context"])):
        if pre_norm:
            norm(f"{side}_top")
        for layer in (f"{side}_l{number + 1}" for number in range(LAYERS)):
            sizes = {f"{each}_W{part}": (WIDTH, WIDTH) for each in attentions for part in "qkvo"}
            for name, shape in (sizes | {"ffn_W1": (WIDTH, HIDDEN), "ffn_W2": (HIDDEN, WIDTH)}).items():
                weights.add(f"{layer}_{name}", *shape)
                weights.add(f"{layer}_{name.replace('_W', '_b')}", 1, shape[1], scale=0.05)
            for name in ("ffn_ffn", *(f"{each}_Wo" for each in attentions)):
                norm(f"{layer}_{name}")
    steps = ("n", "da", "n") if pre_norm else ("", "dan", "")
    options = dict(zip(("preprocess", "postprocess", "postprocess-top"), steps, strict=True))
    options |= {"ffn-activation": activation, "postprocess-emb": "d", "decoder-autoreg": "self-attention"}
    options |= {"no-projection": False, "guided-alignment-layer": "last", "heads": HEADS}
    config = {f"transformer-{name}": value for name, value in options.items()}
    config |= {"type": "transformer", "enc-depth": LAYERS, "dec-depth": LAYERS}
    weights["special:model.yml"] = np.frombuffer(yaml.dump(config).encode() + b"\0", np.int8)
    np.savez(folder / "model.npz", **weights)
    lines = (f"{json.dumps(token, ensure_ascii=False)}: {index}\n" for index, token in enumerate(tokens))
    (folder / "vocab.yml").write_text("".join(lines))
    (folder / "decoder.yml").write_text(yaml.dump({"models": ["model.npz"], "vocabs": ["vocab.yml"] * 2}))
    return folder


def from_marian(folder, quantization=None, **options):
    raw = marian_checkpoint(folder.with_name(f"{folder.name}-raw"), **options)
    converters.OpusMTConverter(str(raw)).convert(str(folder), quantization=quantization)
    return _with_sentencepiece(folder)


def opennmt_checkpoint(path, reach=0, multiquery=False, features=False):
    first, weights = ["<unk>", "<blank>", "<s>", "</s>"], _Weights()
    vocab = {"src": [*first, *pieces()], "tgt": [*first, *pieces("target")]}

    def linear(name, outputs, inputs=WIDTH):
        weights.add(f"{name}.weight", outputs, inputs)
        weights.add(f"{name}.bias", outputs, scale=0.05)

    def norm(name):
        weights.add(f"{name}.weight", WIDTH, scale=0.2, mean=1)
        weights.add(f"{name}.bias", WIDTH, scale=0.05)

    sides = (
        ("encoder", "src", "transformer", ["self_attn"], ["layer_norm"]),
        ("decoder", "tgt", "transformer_layers", ["self_attn", "context_attn"], ["layer_norm_1", "layer_norm_2"]),
    )
    for side, words, layers, attentions, norms in sides:
        weights.add(f"{side}.embeddings.make_embedding.emb_luts.0.weight", len(vocab[words]), WIDTH)
        weights.add(f"{side}.embeddings.make_embedding.pe.pe", 2000, 1, WIDTH, scale=1)
        norm(f"{side}.layer_norm")
        for layer in (f"{side}.{layers}.{number}" for number in range(LAYERS)):
            for name in (*norms, "feed_forward.layer_norm"):
                norm(f"{layer}.{name}")
            linear(f"{layer}.feed_forward.w_1", HIDDEN)
            linear(f"{layer}.feed_forward.w_2", WIDTH, HIDDEN)
            weights.add(
                f"{layer}.self_attn.relative_positions_embeddings.weight", 2 * reach + 1, WIDTH // HEADS, scale=1
            )
            for attention in attentions:
                for name in ("linear_query", "final_linear", "linear_keys", "linear_values"):
                    linear(f"{layer}.{attention}.{name}", WIDTH // HEADS if multiquery and name[-1] == "s" else WIDTH)
    if features:
        vocab["src_feats"] = {"case": ["lower", "upper"]}
        weights.add("encoder.embeddings.make_embedding.emb_luts.1.weight", 2, WIDTH)
    linear("generator", len(vocab["tgt"]))
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    generator = {name: tensors.pop(f"generator.{name}") for name in ("weight", "bias")}
    opt = Namespace(encoder_type="transformer", decoder_type="transformer", enc_layers=LAYERS, dec_layers=LAYERS)
    vars(opt).update(heads=HEADS, position_encoding=not reach, max_relative_positions=reach, multiquery=multiquery)
    torch.save({"model": tensors, "generator": generator, "vocab": vocab, "opt": opt}, path)
    return path


def from_opennmt(folder, quantization=None, edit=lambda spec: None, **options):
    """`edit` changes the specification, as other converters would have filled it in."""

    class Converter(converters.OpenNMTPyConverter):
        def _load(self):
            with torch.serialization.safe_globals([Namespace]):
                edit(spec := super()._load())
            return spec

    Converter(str(opennmt_checkpoint(folder.with_suffix(".pt"), **options))).convert(str(folder), None, quantization)
    return _with_sentencepiece(folder)


def _with_sentencepiece(folder):
    for name in ("source.spm", "target.spm"):
        shutil.copy(checkpoint("marian") / name, folder)
    return folder
