"""A sweep of pole draws in PyTorch, all at once on a GPU, in full float32."""

import functools
import itertools

import torch


def sweeps(y, poles, B, dt, k):
    """Calls that give the scores of all draws, by the name of their solver."""
    y, poles, B = (torch.as_tensor(x, device="cuda") for x in (y, poles, B))
    # A graph spares Python's time for each of the filter's steps.
    standard_states(y, poles, B, dt)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        z = standard_states(y, poles, B, dt)

    def call(solver, *setting, inputs=(y, poles, B)):  # the graph does not keep its inputs alive
        graph.replay()
        scores = solver(z, k, *setting)
        torch.cuda.synchronize()
        return scores

    return {
        f"{solver.__name__}, width {width}, {turns} turns": functools.partial(
            call, solver, width, turns
        )
        for solver in (svd_lowrank, subspace_iteration)
        for width, turns in itertools.product((4, 8, 16), (0, 1, 2, 4))
    }


def standard_states(y, poles, B, dt):
    """(draws, T, n), for one B or one for each draw."""
    x = poles.double() * dt
    phi1 = torch.expm1(x) / x
    phi2 = (phi1 - 1) / x
    a, b, c = (w.float() for w in (x.exp(), dt * (phi1 - phi2), dt * phi2))
    v = (y @ B.flatten(0, 1).T).unflatten(1, B.shape[:2])
    z = v * c
    z[0] = -v[0] / poles
    z[1:].addcmul_(v[:-1], b)
    for before, row in itertools.pairwise(z.unbind()):
        row.addcmul_(a, before)
    variance, mean = torch.var_mean(z, 0)
    scale = variance.rsqrt()
    return torch.addcmul(-mean * scale, z, scale, out=z).transpose(0, 1)


def svd_lowrank(z, k, width, turns):
    left, sizes, _ = torch.svd_lowrank(z, width, turns)
    return left[..., :k] * sizes[:, None, :k]


def subspace_iteration(z, k, width, turns):
    """With Cholesky factors, since PyTorch's QR takes a batch one matrix at a time."""
    images = torch.randn(z.shape[1], width, device=z.device).expand(len(z), -1, -1)
    for _ in range(turns + 1):
        basis = (z.mT @ images).double()
        factor = torch.linalg.cholesky_ex(basis.mT @ basis).L
        eye = torch.eye(width, dtype=factor.dtype, device=z.device)
        images = z @ (basis @ torch.linalg.solve_triangular(factor, eye, upper=False).mT).float()
    mixes = torch.linalg.eigh((images.mT @ images).nan_to_num()).eigenvectors
    return images @ mixes[..., -k:].flip(-1)
