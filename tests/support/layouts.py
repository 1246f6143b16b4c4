"""A forward model with another layout of its tensors, to show that its users assume none."""

from lfcore.operators.base import LinearMap


class Rearranged:
    """A forward model whose tensors have their other axes in reverse, and nothing of lenslets."""

    symmetry = None

    def __init__(self, inner):
        self._inner, self.sampling, self.device = inner, inner.sampling, inner.device
        self.forward = self._wrapped(inner.forward)
        self.adjoint, self.white = self.forward.T, inner.white.view(1, -1, 1, 1)
        self.to_zyx = lambda volume: inner.to_zyx(turn(volume))
        self.to_views = lambda measurement: inner.to_views(turn(measurement))
        self.from_views = lambda views: turn(inner.from_views(views))
        self.to_image = lambda measurement: inner.to_image(turn(measurement))

    @staticmethod
    def _wrapped(linear):
        return LinearMap(lambda x: turn(linear(turn(x))), lambda y: turn(linear.T(turn(y))))

    def regularised_inverse(self, lambdas):
        return self._wrapped(self._inner.regularised_inverse(lambdas))

    def from_zyx(self, inside, margin=None):
        return turn(self._inner.from_zyx(inside, None if margin is None else turn(margin)))

    def view_gains(self, *tensors):
        return turn(self._inner.view_gains(*map(turn, tensors)))

    def add_laplacian(self, volume, rate, z_ratio, *, onto):
        self._inner.add_laplacian(turn(volume), rate, z_ratio, onto=onto.transpose(1, 3))


def turn(batch):
    return batch.transpose(1, 3).contiguous()
