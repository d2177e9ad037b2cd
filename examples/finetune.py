"""Trains a language model of 1.3 billion parameters. Whether it fits depends on the card."""

import torch
from torch import nn
from torch.utils.data import DataLoader

VOCABULARY, WIDTH, LENGTH = 32_000, 2048, 1024


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 16, 8192, batch_first=True) for _ in range(24))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1), tokens.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden)


model = LanguageModel().to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
for tokens in DataLoader(torch.randint(VOCABULARY, (1000, LENGTH + 1)), batch_size=8):
    tokens = tokens.cuda()
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save(model.state_dict(), "model.pt")
