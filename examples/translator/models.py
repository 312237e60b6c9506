"""Two encoders and two decoders, in ordinary PyTorch. Either encoder works with either decoder."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

MAX_TOKENS = 256  # of a source and of a target
DROPOUT = 0.1
HEADS = 4
LAYERS = 2  # of a Transformer


def padding(lengths: Tensor, padded: Tensor) -> Tensor:
    """True past each row's end: [batch, length]."""
    return torch.arange(padded.size(1), device=padded.device) >= lengths[:, None]


class Embedding(nn.Module):
    """Small weights, scaled up on the way in, so that a decoder's output layer can share them."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.table.weight, std=width**-0.5)
        self.scale = width**0.5
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.table(tokens) * self.scale)


class Positions(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        angles = torch.arange(MAX_TOKENS)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table[: x.size(1)]


class BiLSTMEncoder(nn.Module):
    """Its two directions are concatenated, each half of `width`, or added."""

    def __init__(self, vocabulary: int, width: int, add_directions: bool = False) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width if add_directions else width // 2, batch_first=True, bidirectional=True)
        self.add_directions = add_directions

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embedding(tokens), lengths.cpu(), batch_first=True, enforce_sorted=False)
        memory, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        if self.add_directions:
            forwards, backwards = memory.chunk(2, dim=-1)
            return forwards + backwards
        return memory  # [batch, length, width]


class TransformerEncoder(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(Embedding(vocabulary, width), Positions(width))
        layer = nn.TransformerEncoderLayer(width, HEADS, 2 * width, DROPOUT, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, LAYERS, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return self.layers(self.embedding(tokens), src_key_padding_mask=padding(lengths, tokens))


class WithFirstState(nn.Module):
    """An encoder that also gives an LSTM decoder its first state, from the mean of the memory."""

    def __init__(self, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.bridge = nn.Linear(width, 2 * width)

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        memory = self.encoder(tokens, lengths)
        mean = memory.masked_fill(padding(lengths, memory)[:, :, None], 0.0).sum(dim=1) / lengths[:, None]
        h, c = self.bridge(mean).tanh()[None].chunk(2, dim=-1)  # [1, batch, width]
        return memory, (h.contiguous(), c.contiguous())


class AttentionLSTMDecoder(nn.Module):
    """Luong-style global attention. It takes a whole target in training, and one token in serving."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.query = nn.Linear(width, width, bias=False)
        self.combine = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh(), nn.LayerNorm(width), nn.Dropout(DROPOUT))
        self.output = nn.Linear(width, vocabulary)
        self.output.weight = self.embedding.table.weight

    def forward(
        self, tokens: Tensor, state: tuple[Tensor, Tensor], memory: Tensor, lengths: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, state = self.lstm(self.embedding(tokens), state)  # [batch, steps, width]
        scores = self.query(hidden) @ memory.transpose(1, 2)  # [batch, steps, length]
        weights = scores.masked_fill(padding(lengths, memory)[:, None], float("-inf")).softmax(dim=-1)
        return self.output(self.combine(torch.cat([hidden, weights @ memory], dim=-1))), state


class TransformerDecoder(nn.Module):
    """It takes the whole target so far. The ONNX export gives its layers a cache."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        embedding = Embedding(vocabulary, width)
        self.embedding = nn.Sequential(embedding, Positions(width))
        layer = nn.TransformerDecoderLayer(width, HEADS, 2 * width, DROPOUT, batch_first=True, norm_first=True)
        self.layers = nn.TransformerDecoder(layer, LAYERS, nn.LayerNorm(width))
        self.output = nn.Linear(width, vocabulary)
        self.output.weight = embedding.table.weight

    def forward(self, tokens: Tensor, memory: Tensor, lengths: Tensor) -> Tensor:
        steps = torch.arange(tokens.size(1), device=tokens.device)
        hidden = self.layers(
            self.embedding(tokens),
            memory,
            tgt_mask=steps[None, :] > steps[:, None],
            memory_key_padding_mask=padding(lengths, memory),
        )
        return self.output(hidden)  # [batch, steps, vocabulary]


class Translator(nn.Module):
    """A pairing of the above."""

    def __init__(self, encoder: str, decoder: str, vocabulary: int, width: int) -> None:
        super().__init__()
        self.recurrent = decoder == "lstm"
        self.encoder: nn.Module
        if encoder == "transformer":
            self.encoder = TransformerEncoder(vocabulary, width)
        else:
            self.encoder = BiLSTMEncoder(vocabulary, width, add_directions=encoder == "bilstm-add")
        if self.recurrent:
            self.encoder = WithFirstState(self.encoder, width)
        self.decoder = (AttentionLSTMDecoder if self.recurrent else TransformerDecoder)(vocabulary, width)

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """The logits of the token after each one of `target`: [batch, steps, vocabulary]."""
        if self.recurrent:
            memory, state = self.encoder(source, lengths)
            return self.decoder(target, state, memory, lengths)[0]
        return self.decoder(target, self.encoder(source, lengths), lengths)
