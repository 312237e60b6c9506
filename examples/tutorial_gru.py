"""A GRU with attention, shaped like that of PyTorch's translation tutorial: train it on a few sentences, and export it.

It pads sources to one length with no mask, keeps its words in dictionaries, and has no unknown token.
"""

import torch
from torch import nn

from seqserve.export import export_modules

MAX_LENGTH, WIDTH, SOS, EOS = 10, 32, 0, 1
PAIRS = {
    "je suis fatigue": "i am tired",
    "j ai froid": "i am cold",
    "elle est tres gentille": "she is very kind",
    "il est en retard": "he is late",
    "tu es pret ?": "are you ready ?",
    "nous sommes a la maison": "we are at home",
}


class Encoder(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embedding = nn.Embedding(words, WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, tokens):
        return self.gru(self.embedding(tokens))


class Decoder(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embedding = nn.Embedding(words, WIDTH)
        self.query, self.key, self.energy = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)
        self.gru = nn.GRU(2 * WIDTH, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, words)

    def forward(self, memory, hidden, target=None):
        """The logits of every step, fed the target or else its own choices."""
        token, steps = torch.full([len(memory), 1], SOS), []
        for place in range(MAX_LENGTH):
            logits, hidden, _ = self.forward_step(token, hidden, memory)
            token = logits.argmax(2) if target is None else target[:, place, None]
            steps.append(logits)
        return torch.cat(steps, 1)

    def forward_step(self, token, hidden, memory):
        weights = self.energy(torch.tanh(self.query(hidden.transpose(0, 1)) + self.key(memory))).softmax(1)
        output, hidden = self.gru(torch.cat([self.embedding(token), weights.transpose(1, 2) @ memory], 2), hidden)
        return self.output(output), hidden, weights


def read(sentences):
    """The words by id, and the sentences as ids, padded with zeros."""
    words = ["SOS", "EOS", *dict.fromkeys(" ".join(sentences).split())]
    rows = [[*map(words.index, sentence.split()), EOS, *[0] * MAX_LENGTH][:MAX_LENGTH] for sentence in sentences]
    return dict(enumerate(words)), torch.tensor(rows)


torch.manual_seed(0)
(source_words, sources), (target_words, targets) = read(PAIRS.keys()), read(PAIRS.values())
encoder, decoder = Encoder(len(source_words)), Decoder(len(target_words))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.02)
for _ in range(50):
    optimizer.zero_grad()
    nn.functional.cross_entropy(decoder(*encoder(sources), targets).transpose(1, 2), targets).backward()
    optimizer.step()

version = export_modules(
    encoder,
    decoder.forward_step,
    source_words,
    target_tokenizer=target_words,
    name="tutorial",
    languages=("fr", "en"),
    source_end="EOS",
    pad_to=MAX_LENGTH,
    max_target_tokens=MAX_LENGTH,
    lowercase=True,
    strip_accents=True,
    replacements=[("([.!?])", r" \1"), ("[^a-zA-Z!?]+", " ")],
)
print(f"Wrote {version}. Run `seqserve serve`, and then:")
print("""  echo "J'ai froid." | seqserve translate --source fr --target en""")
