"""Fine-tunes distilgpt2 for four steps. See docs/figures.md."""

import torch
from data import PAIRS, Answers, collate
from evaluate import answer_loss, reply
from model import NAME, build
from transformers import AutoTokenizer


def main():
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    loader = torch.utils.data.DataLoader(Answers(tokenizer), batch_size=2, collate_fn=collate, pin_memory=True)
    model = build(device).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=3e-3)
    for epoch in range(2):
        for batch in loader:
            batch = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
            loss = answer_loss(model, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            print(f"epoch {epoch}: loss {loss.item():.6f}")
    print(repr(reply(model, tokenizer, PAIRS[0][0])))


if __name__ == "__main__":
    main()
