"""Train with an optimiser that writes into its gradients. STYLE says how the loop calls it."""

import os

import torch

STYLE = os.environ["STYLE"]
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, nesterov=True, foreach=True)  # line: optimizer
scaler = torch.amp.GradScaler("cpu", enabled=STYLE == "scaler")


def closure(factor=1.0):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 8)).square().mean()
    hook = model.weight.register_hook(lambda gradient: gradient * factor)
    scaler.scale(loss).backward()
    hook.remove()
    return loss


for step in range(10):
    if STYLE == "closure":
        optimizer.step(closure=closure)
    else:
        closure(float("inf") if STYLE == "scaler" and step == 0 else 1.0)
        scaler.step(optimizer)
        scaler.update()
