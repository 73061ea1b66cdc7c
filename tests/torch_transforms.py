"""Each way in which torch differentiates or maps a function, apart from `backward`."""

import torch
from torch import func
from torch.autograd import forward_ad


def _direction(point):
    return torch.linspace(-1, 2, point.numel(), dtype=point.dtype).view(point.shape)


def _jvp(function):
    return lambda point: func.jvp(function, (point,), (_direction(point),))[1]


def _grad(function):
    return func.grad(lambda point: function(point).square().sum())


def _forward_ad(function, point):
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(point, _direction(point)))
        return forward_ad.unpack_dual(result).tangent


def _along_two_directions(function, point):
    """The function of two numbers, whose Jacobian is small for a point of any size."""
    return lambda steps: function(point + steps[0] + steps[1] * _direction(point))


TRANSFORMS = {
    "jvp": lambda function, point: _jvp(function)(point),
    "grad": lambda function, point: _grad(function)(point),
    "forward_ad": _forward_ad,
    "jacfwd": lambda *given: func.jacfwd(_along_two_directions(*given))(torch.zeros(2)),
    "vmap": lambda function, point: func.vmap(function)(torch.stack([point, point / 2])),
    "grad of vmap": lambda function, point: _grad(func.vmap(function))(point[None]),
    "vmap of grad": lambda function, point: func.vmap(_grad(function))(point[None]),
    "jvp of grad": lambda function, point: _jvp(_grad(function))(point),
    "jvp of jvp": lambda function, point: _jvp(_jvp(lambda at: function(at * at)))(point),
}


def assert_same_derivatives(transform, function, reference, point):
    found = TRANSFORMS[transform](function, point)
    expected = TRANSFORMS[transform](reference, point)
    largest = float(expected.abs().max())
    assert largest > 0
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * largest)
