"""Complex numbers and their parts."""

from __future__ import annotations

from .. import _primitives as P
from .._autograd.chains import steps_to
from .._base import dtypes
from .._base.errors import DTypeError, ShapeError
from .._core.methods import expose
from .._core.tensor import Tensor, storage_of
from .mirrors import Mirror
from .promotion import to_floating
from .registry import elementwise, export, function, operator, plain_method


def _complex_only(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        raise DTypeError(f"expected a complex tensor, not {x.dtype}; convert it with .to(wb.complex64)")
    return x


@function
def real(input: Tensor) -> Tensor:
    """A view of the real part."""
    return view_as_real(input)[..., 0] if input.dtype.is_complex else input


@function
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part."""
    return view_as_real(input)[..., 1]


_conjugate = Mirror(P.conj)


@operator
def conj(input: Tensor) -> Tensor:
    """A view of the complex conjugate, or a real tensor itself."""
    return _conjugate(input) if input.dtype.is_complex else input


@elementwise
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate in new memory, or a real tensor itself."""
    return P.conj(input) if input.dtype.is_complex else input


@plain_method
@export
def is_conj(input: Tensor) -> bool:
    """Whether this is a conjugate view."""
    is_mirrored = input.dtype.is_complex and input._view is not None and storage_of(input).copies
    return is_mirrored and sum(step is _conjugate for step, _ in steps_to(input)) % 2 == 1


@operator
def resolve_conj(input: Tensor) -> Tensor:
    """A copy of a conjugate view, or any other tensor itself."""
    return P.clone(input) if is_conj(input) else input


@operator
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, since negation is never put off."""
    return input


@operator
def adjoint(input: Tensor) -> Tensor:
    """The conjugate of each matrix's transpose."""
    return conj(input.mT)


@function
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`."""
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"both parts must be float32, or both float64, not {real.dtype} and {imag.dtype}")
    return P.complex(real, imag)


@function
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers of these sizes and angles."""
    return complex(abs * angle.cos(), abs * angle.sin())


@operator
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, in radians."""
    if input.dtype.is_complex:
        return P.atan2(P.imag(input), P.real(input))
    return P.real_angle(to_floating(input))


@elementwise
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and zero at zero."""
    if not input.dtype.is_complex:
        return input.sign()
    size = input.abs()
    return (input / size.masked_fill(size == 0, 1)).masked_fill(size == 0, 0)


@operator
def isreal(input: Tensor) -> Tensor:
    """Whether each element has no imaginary part."""
    return P.imag(input) == 0 if input.dtype.is_complex else input.new_ones(input.shape, dtype=dtypes.bool)


@function
def view_as_real(input: Tensor) -> Tensor:
    """A view with the real and imaginary parts along a new last axis."""
    return P.reinterpret(_complex_only(input).unsqueeze(-1), input.dtype.to_real())


@function
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of pairs along the last axis."""
    if input.shape[-1:] != (2,):
        raise ShapeError(f"the last dim must have size 2, not shape {list(input.shape)}")
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"the pairs must be float32 or float64, not {input.dtype}; convert them with .float()")
    return P.reinterpret(input, input.dtype.to_complex()).squeeze(-1)


expose("real", property(real, lambda self, value: real(self).__setitem__(..., value)))
expose("imag", property(imag, lambda self, value: imag(self).__setitem__(..., value)))
expose("mH", property(adjoint))
expose("H", property(lambda self: conj(self.t()), doc="The conjugate of a matrix's transpose."))
