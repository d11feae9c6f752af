"""A recurrent language model and a regression, in the spellings of PyTorch's early years."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.autograd import Variable
from torch.nn.parameter import Parameter

torch.manual_seed(0)
torch.cuda.manual_seed_all(0)


class Model(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.encoder, self.rnn, self.decoder = (
            nn.Embedding(4, 8),
            getattr(nn, kind)(8, 8, 2, dropout=0.1),
            nn.Linear(8, 4),
        )
        self.gain = Parameter(torch.Tensor(1).fill_(2))
        self.encoder.weight.data.uniform_(-1, 1)

    def forward(self, input, hidden):
        output, hidden = self.rnn(self.encoder(input), hidden)
        return F.log_softmax(self.gain * self.decoder(output).view(-1, 4), dim=1), hidden

    def init_hidden(self, batch):
        zeros = Variable(next(self.parameters()).data.new(2, batch, 8).zero_())
        return (zeros, zeros) if self.rnn.mode == "LSTM" else zeros


def repackage(h):
    return h.detach() if torch.is_tensor(h) else tuple(repackage(v) for v in h)


data = torch.LongTensor([i % 4 for i in range(10)]).view(2, -1).t().contiguous()
for kind in ("LSTM", "GRU"):
    model, criterion = Model(kind), nn.NLLLoss()
    hidden = model.init_hidden(2)
    for _ in range(60):
        model.zero_grad()
        output, hidden = model(data[:-1], repackage(hidden))
        criterion(output, data[1:].view(-1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-0.6)
    with open("model.pt", "wb") as f:
        torch.save(model, f)
    with open("model.pt", "rb") as f:
        model = torch.load(f, weights_only=False)
    model.rnn.flatten_parameters()
    output = model.eval()(data[:-1], hidden)[0]
    correct = output.data.max(1, keepdim=True)[1].eq(data[1:].view(-1, 1)).cpu().sum()
    assert correct >= 7, correct
    assert torch.multinomial(output[0].div(0.5).exp(), 1)[0].item() in range(4)

x = torch.FloatTensor(20, 1).uniform_(-1, 1)
features = torch.cat([x**i for i in range(1, 3)], 1).type(torch.DoubleTensor)
target = features.mm(torch.Tensor([[2], [-1]]).type_as(features))
line = nn.Linear(2, 1).double()
optimizer = torch.optim.LBFGS(line.parameters())


def closure():
    optimizer.zero_grad()
    loss = F.smooth_l1_loss(line(Variable(features, requires_grad=False)), target, beta=5.0)
    loss.backward()
    return loss


optimizer.step(closure)
torch.testing.assert_close(line.weight.data.view(-1).tolist(), [2.0, -1.0], rtol=0, atol=0.01)
print(f"learned: {line.weight[0, 0]:+.2f}")
