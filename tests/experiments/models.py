"""Correct models, built in as many ways as possible. Each gives (model, batch, loss)."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

CORRECT = {}


class Net(nn.Module):
    """A model from a function of itself and its inputs, and the parts that the function uses."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def correct(build):
    CORRECT[build.__name__] = build
    return build


def rows(*shape, classes=3):
    return torch.randn(16, *shape), torch.randint(classes, (16,))


def around(function, width=8):
    """A classifier with `function` between its two layers."""
    net = Net(lambda m, x: m.b(function(m.a(x))), a=nn.Linear(6, 8), b=nn.Linear(width, 3))
    return net, rows(6), F.cross_entropy


@correct
def relu_in_place_on_its_kink():
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))
    nn.init.zeros_(model[0].bias)
    x, y = rows(6)
    x[:8] = 0
    return model, (x, y), nn.CrossEntropyLoss()


@correct
def convolution_with_batch_norm_and_pooling():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(36, 3)), rows(2, 8, 8), F.cross_entropy


@correct
def channels_last_segmenter():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.SiLU(), nn.ConvTranspose2d(4, 3, 2, 2)
    ).to(memory_format=torch.channels_last)
    x = torch.randn(12, 2, 6, 6).to(memory_format=torch.channels_last)
    return model, (x, torch.randint(3, (12, 6, 6))), F.cross_entropy


@correct
def dropout():
    layers = nn.Linear(6, 16), nn.Dropout(0.3), nn.GELU(), nn.AlphaDropout(0.1), nn.Linear(16, 3)
    return nn.Sequential(*layers), rows(6), nn.CrossEntropyLoss(label_smoothing=0.1)


@correct
def fused_dropout():
    return around(lambda h: torch.native_dropout(h, 0.4, True)[0])


@correct
def stacked_lstm():
    rnn = nn.LSTM(4, 6, 2, batch_first=True, dropout=0.2, bidirectional=True)
    net = Net(lambda m, x: m.head(m.rnn(x)[0][:, -1]), rnn=rnn, head=nn.Linear(12, 3))
    return net, rows(3, 4), F.cross_entropy


@correct
def packed_gru():
    def forward(m, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        return m.head(m.rnn(packed)[1][0])

    x, y = rows(4, 4)
    net = Net(forward, rnn=nn.GRU(4, 6), head=nn.Linear(6, 3))
    return net, (x, torch.randint(1, 5, (16,)), y), F.cross_entropy


@correct
def transformer_encoder():
    def forward(m, x, padding):
        return m.head(m.body(x, src_key_padding_mask=padding)[:, 0])

    body = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
    x, y = rows(5, 8)
    padding = torch.arange(5) >= torch.randint(2, 6, (16, 1))
    return Net(forward, body=body, head=nn.Linear(8, 3)), (x, padding, y), F.cross_entropy


@correct
def tied_causal_language_model():
    def forward(m, tokens):
        h = m.embed(tokens)
        q, k, v = m.qkv(h).unsqueeze(1).chunk(3, -1)
        h = h + F.scaled_dot_product_attention(q, k, v, is_causal=True).squeeze(1)
        return F.linear(m.norm(h), m.embed.weight).transpose(1, 2)

    net = Net(forward, embed=nn.Embedding(11, 8), qkv=nn.Linear(8, 24), norm=nn.RMSNorm(8))
    text = torch.randint(11, (12, 7))
    return net, (text[:, :-1], text[:, 1:]), F.cross_entropy


@correct
def embedding_with_a_padding_row():
    embed = nn.Embedding(5, 6, padding_idx=0)
    net = Net(lambda m, x: m.head(m.embed(x).mean(1)), embed=embed, head=nn.Linear(6, 3))
    return net, (torch.randint(5, (16, 4)), rows()[1]), F.cross_entropy


@correct
def sparse_embeddings():
    users, items = nn.Embedding(30, 4, sparse=True), nn.Embedding(30, 4, sparse=True)
    net = Net(lambda m, u, i: (m.users(u) * m.items(i)).sum(1), users=users, items=items)
    return net, (*torch.randint(30, (2, 16)), torch.randn(16)), F.mse_loss


@correct
def graph_convolution():
    edges = (torch.rand(16, 16) < 0.2).float().to_sparse()
    return around(lambda h: torch.sparse.mm(edges, h).tanh())


@correct
def writes_to_slices():
    def fill(h):
        out = torch.zeros(16, 10)
        out[:, :8] = h
        out[:, 8] += h[:, 0].sin()
        out[::2].mul_(2)
        return out

    return around(fill, 10)


@correct
def fourier_layer():
    def mix(h):
        spectrum = torch.fft.rfft(h)
        return torch.fft.irfft(spectrum * spectrum.conj().roll(1, 1)) + spectrum.real.sum(1, True)

    return around(mix)


def checkpointed(reentrant):
    def forward(m, x):
        h = m.a(x)
        for _ in range(2):
            h = h + checkpoint(m.block, h, use_reentrant=reentrant)
        return m.b(h)

    block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh())
    return Net(forward, a=nn.Linear(6, 8), block=block, b=nn.Linear(8, 3)), rows(6), F.cross_entropy


@correct
def reentrant_checkpoint():
    return checkpointed(True)


@correct
def plain_checkpoint():
    return checkpointed(False)


@correct
def bfloat16_autocast():
    def forward(m, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return m.body(x).float()

    body = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))
    return Net(forward, body=body), rows(6), F.cross_entropy


@correct
def variational_autoencoder():
    def forward(m, x):
        mean, log_std = m.encode(x).chunk(2, 1)
        posterior = torch.distributions.Normal(mean, log_std.exp())
        error = (m.decode(posterior.rsample()) - x).square().mean()
        return error + (mean.square() + (2 * log_std).exp() - 2 * log_std).mean()

    return Net(forward, encode=nn.Linear(6, 4), decode=nn.Linear(2, 6)), rows(6)[0], None


@correct
def stop_gradients():
    def normalise(h):
        with torch.no_grad():
            scale = h.abs().amax(1, keepdim=True)
        return h / scale + (h.round() - h).detach() + h.data.cos()

    return around(normalise)


@correct
def mixture_of_experts():
    def forward(m, x):
        weights, chosen = m.router(x).softmax(1).max(1)
        out = torch.zeros(len(x), 3)
        for number in chosen.unique().tolist():
            mine = chosen == number
            out[mine] = weights[mine, None] * m.experts[number](x[mine])
        return out

    experts = nn.ModuleList(nn.Linear(6, 3) for _ in range(3))
    return Net(forward, router=nn.Linear(6, 3), experts=experts), rows(6), F.cross_entropy


@correct
def spectral_and_weight_norm():
    first = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 8))
    last = nn.utils.parametrizations.weight_norm(nn.Linear(8, 1))
    batch = torch.randn(16, 6), torch.randint(2, (16, 1)).float()
    return nn.Sequential(first, nn.LeakyReLU(), last), batch, nn.BCEWithLogitsLoss()


@correct
def gradient_penalty():
    def forward(m, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(m.body(x).sum(), x, create_graph=True)
        return (slope.norm(dim=1) - 1).square().mean()

    body = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))
    return Net(forward, body=body), rows(6)[0], None


@correct
def frozen_backbone_and_zero_head():
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
    model[0].requires_grad_(False)
    nn.init.zeros_(model[4].weight)
    return model, rows(6), F.cross_entropy


class GatedProduct(torch.autograd.Function):
    @staticmethod
    def forward(a, b, power):
        return a * b.sigmoid() ** power, b.argmax(1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.power = inputs[2]
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx, grad, _):
        a, b = ctx.saved_tensors
        gate = b.sigmoid() ** ctx.power
        return grad * gate, grad * a * gate * ctx.power * (1 - b.sigmoid()), None


@correct
def custom_function_on_two_halves():
    return around(lambda h: GatedProduct.apply(*h.chunk(2, 1), 2)[0], 4)


class InPlaceRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.clamp_(min=0))
        return x

    @staticmethod
    def backward(ctx, grad):
        grad = grad.clone()
        grad[ctx.saved_tensors[0] <= 0] = 0
        return grad


@correct
def custom_function_in_place():
    return around(InPlaceRelu.apply)
