"""Small models written the ways that people write them, and their eager results."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

WORDS = ["<unk>", "<pad>", "<s>", "</s>", *"abcdefghijklmnopqrstuvwxyz"]
UNKNOWN, PAD, START, END = range(4)
SIZE = len(WORDS)


def padding(lengths: Tensor, padded: Tensor) -> Tensor:
    return torch.arange(padded.size(1), device=padded.device) >= lengths[:, None]


def attend(query: Tensor, memory: Tensor, lengths: Tensor) -> Tensor:
    scores = torch.bmm(memory, query.unsqueeze(2)).squeeze(2).masked_fill(padding(lengths, memory), -1e9)
    return torch.bmm(scores.softmax(1).unsqueeze(1), memory).squeeze(1)


class PackedLSTM(nn.Module):
    """Gives the decoder the last h and c of every layer and direction."""

    def __init__(self, width=8, **options):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6)
        self.lstm = nn.LSTM(6, width, batch_first=True, **options)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embedding(tokens), lengths.cpu(), batch_first=True, enforce_sorted=False)
        output, state = self.lstm(packed)
        return pad_packed_sequence(output, batch_first=True)[0], state


class PlainLSTM(PackedLSTM):
    """Reads the padding too."""

    def forward(self, tokens):
        return self.lstm(self.embedding(tokens))


class LSTMStep(nn.Module):
    def __init__(self, memory=8, width=8, **options):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6)
        self.lstm = nn.LSTM(6, width, **options)
        hidden = options.get("proj_size", width)
        self.query = nn.Linear(hidden, memory)
        self.output = nn.Linear(hidden + memory, SIZE)

    def forward(self, token, state: tuple[Tensor, Tensor], memory, lengths):
        hidden, state = self.lstm(self.embedding(token).unsqueeze(0), state)
        context = attend(self.query(hidden[0]), memory, lengths)
        return self.output(torch.cat([hidden[0], context], 1)), state


class PackedGRU(nn.Module):
    """Length first, sorted rows only, and a memory that brings its own mask."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6, padding_idx=PAD)
        self.gru = nn.GRU(6, 5, num_layers=2, bidirectional=True, dropout=0.5)
        self.pad = PAD

    def forward(self, tokens, lengths):
        output, h = self.gru(pack_padded_sequence(self.embedding(tokens.t()), lengths))
        memory = {"values": pad_packed_sequence(output)[0], "hidden": tokens == self.pad}
        return memory, torch.cat([h[-2], h[-1]], 1)


class GRUCellStep(nn.Module):
    """Additive attention, whose weights it also returns."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6)
        self.energy = nn.Sequential(nn.Linear(20, 7), nn.Tanh(), nn.Linear(7, 1))
        self.cell = nn.GRUCell(16, 10)
        self.output = nn.Linear(10, SIZE)

    def forward(self, token, h, memory: dict[str, Tensor], lengths):
        values = memory["values"].transpose(0, 1)
        scores = self.energy(torch.cat([h.unsqueeze(1).repeat(1, values.shape[1], 1), values], 2)).squeeze(2)
        weights = scores.masked_fill(memory["hidden"], float("-inf")).softmax(1)
        h = self.cell(torch.cat([self.embedding(token), torch.einsum("bl,blw->bw", weights, values)], 1), h)
        return self.output(h).log_softmax(1), h, weights


class PeepholeCell(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.gates = nn.Linear(inputs + width, 4 * width)
        self.peepholes = nn.Parameter(torch.randn(3, width))
        self.gate, self.candidate, self.squash = nn.Hardsigmoid(), nn.LeakyReLU(0.2), nn.Softsign()

    def forward(self, x, h, c):
        i, f, g, o = self.gates(torch.cat([x, h], 1)).chunk(4, 1)
        c = self.gate(f + self.peepholes[1] * c) * c + self.gate(i + self.peepholes[0] * c) * self.candidate(g)
        return self.gate(o + self.peepholes[2] * c) * self.squash(c), c


class PeepholeEncoder(nn.Module):
    """A Python loop over the tokens, which a trace would unroll."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6)
        self.cell = PeepholeCell(6, 8)

    def forward(self, tokens, lengths):
        x = self.embedding(tokens)
        h = c = x.new_zeros(x.size(0), 8)
        outputs = []
        for place in range(x.size(1)):
            new_h, new_c = self.cell(x[:, place], h, c)
            inside = (place < lengths).unsqueeze(1)
            h, c = torch.where(inside, new_h, h), torch.where(inside, new_c, c)
            outputs.append(h)
        return torch.stack(outputs, 1), (h, c)


class PeepholeStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 6)
        self.cell = PeepholeCell(14, 8)
        self.output = nn.Linear(8, SIZE)

    def forward(self, token, state: tuple[Tensor, Tensor], memory, lengths):
        h, c = state
        h, c = self.cell(torch.cat([self.embedding(token), attend(h, memory, lengths)], 1), h, c)
        return self.output(h), (h, c)


class CoverageEncoder(PackedLSTM):
    """A plain RNN's state, and the attention that each token has had so far."""

    def forward(self, tokens, lengths):
        memory, (h, _) = super().forward(tokens, lengths)
        return memory, (h[0], torch.zeros_like(memory[:, :, 0]))


class CoverageStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 8)
        self.cell = nn.RNNCell(8, 8)
        self.output = nn.Linear(8, SIZE)

    def forward(self, token, state: tuple[Tensor, Tensor], memory, lengths):
        h, coverage = state
        scores = 9 * (memory @ h.unsqueeze(2)).squeeze(2) - 5 * coverage
        weights = scores.masked_fill(padding(lengths, memory), float("-inf")).softmax(1)
        h = self.cell(self.embedding(token) + (weights.unsqueeze(2) * memory).sum(1), h)
        return self.output(h), (h, coverage + weights)


class FixedLength(PackedLSTM):
    """Two packed layers in a row, padded to a constant length."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(8, 4, bidirectional=True)

    def forward(self, tokens, lengths):
        packed, state = self.lstm(pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True))
        return pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length=40)[0], state


class Half(nn.Module):
    """One side of an `nn.Transformer` as it comes: length first, with a table of 40 positions."""

    def __init__(self, layers):
        super().__init__()
        self.embedding = nn.Embedding(SIZE, 8)
        self.positions = nn.Parameter(torch.randn(40, 1, 8))
        self.layers = layers
        self.output = nn.Linear(8, SIZE)

    def embed(self, tokens):
        return self.embedding(tokens.t()) * math.sqrt(8) + self.positions[: tokens.size(1)]


class EncoderHalf(Half):
    def forward(self, tokens, lengths):
        return self.layers(self.embed(tokens), src_key_padding_mask=padding(lengths, tokens))


class DecoderHalf(Half):
    def forward(self, target, memory, lengths):
        causal = torch.full([target.size(1), target.size(1)], float("-inf"), device=target.device).triu(1)
        hidden = self.layers(
            self.embed(target), memory, causal, memory_key_padding_mask=padding(lengths, memory.transpose(0, 1))
        )
        return self.output(hidden).transpose(0, 1)


def transformer():
    whole = nn.Transformer(8, 2, 1, 1, 16)
    return EncoderHalf(whole.encoder), DecoderHalf(whole.decoder)


def lstms(**options):
    return PackedLSTM(**options), LSTMStep(**options)


def projected(encoder=PackedLSTM, **options):
    """Two layers in two directions start four layers; h has 3 values and c has 8."""
    options["proj_size"] = 3
    return encoder(num_layers=2, bidirectional=True, **options), LSTMStep(memory=6, num_layers=4, **options)
