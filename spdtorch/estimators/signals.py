"""Scikit-learn transformers from ``(samples, channels, times)`` signals to matrices."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from torch import Tensor

from spdtorch.estimators.inputs import as_batch, like
from spdtorch.estimators.matrix_estimator import MatrixEstimator
from spdtorch.linalg import covariance, gram
from spdtorch.linalg.internal import identity
from spdtorch.runtime.devices import chunk_length
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import Count, Number

# So few signals at a time keep their overlapping windows in the processor's cache.
_CHUNK = 16


def as_signals(estimator: MatrixEstimator, X: Any, fitting: bool) -> Tensor:
    """Return finite signals as a tensor."""
    x = as_batch(estimator, X, fitting)
    finite = x.sum((1, 2)).isfinite()
    if not finite.all():
        raise DataError(
            f"signal {int(finite.int().argmin())} is not finite: remove or fill its NaN or infinite values"
        )
    return x


class _Stateless(TransformerMixin, MatrixEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any, y: object = None) -> Self:
        """Note the number of channels. Nothing is learned, so ``transform`` works without this."""
        as_signals(self, X, fitting=True)
        return self


class Covariances(_Stateless):
    """From ``(samples, channels, times)`` signals to their ``(samples, channels, channels)`` covariances.

    The axes are those of MNE and pyRiemann; the function ``spdtorch.covariance`` has time first. The divisor is
    ``times - 1``.

    Args:
        shrinkage: Towards a multiple of the identity: a number in [0, 1], ``"ledoit_wolf"`` or ``"oas"``.

    >>> Covariances().fit_transform([[[1.0, 2.0, 3.0]]]).tolist()
    [[[1.0]]]
    """

    def __init__(self, shrinkage: Any = None) -> None:
        self.shrinkage = shrinkage

    def transform(self, X: Any) -> Any:
        return like(X, covariance(as_batch(self, X, fitting=False).mT, shrinkage=self.shrinkage))


class Cospectra(_Stateless):
    """From ``(samples, channels, times)`` signals to ``(samples, frequencies, channels, channels)`` cospectra.

    A cospectrum is the covariance at one frequency: the real part of the one-sided cross-spectral density per
    cycle a sample, by Welch's method with Hann windows. ``frequencies_`` lists the frequencies.

    Args:
        window: How many times each Fourier transform takes.
        overlap: The share of a window that the next one repeats.
        fmin, fmax: The band to keep, in the units of ``fs``, the sampling rate.
        shrinkage: A number in [0, 1], as for `Covariances`. With few windows, cospectra are singular without it.
        imaginary: Keep the imaginary part too, which gives complex Hermitian matrices.

    >>> Cospectra(window=4, fs=100).fit(torch.ones(1, 2, 10)).frequencies_.tolist()
    [0.0, 25.0, 50.0]
    """

    def __init__(
        self,
        window: int = 128,
        overlap: float = 0.75,
        fmin: float | None = None,
        fmax: float | None = None,
        fs: float | None = None,
        shrinkage: float = 0.0,
        imaginary: bool = False,
    ) -> None:
        self.window, self.overlap, self.fmin, self.fmax, self.fs = window, overlap, fmin, fmax, fs
        self.shrinkage, self.imaginary = shrinkage, imaginary

    def fit(self, X: Any, y: object = None) -> Self:
        self.frequencies_ = self._band()[1]
        return super().fit(X)

    def _band(self) -> tuple[slice, np.ndarray]:
        """Check the options, and return which of a window's frequencies are kept, and their values."""
        Count("a length", least=3).check("window", self.window)
        Number("a share", zero=True, most=1).check("overlap", self.overlap)
        Number("a share", zero=True, most=1).check("shrinkage", self.shrinkage)
        Number("a rate", (None,)).check("fs", self.fs)
        if self.fs is None and (self.fmin is not None or self.fmax is not None):
            raise OptionError("fmin and fmax need the sampling rate: pass fs")
        frequencies = np.arange(self.window // 2 + 1) * (self.fs or 1) / self.window
        highest = np.inf if self.fmax is None else self.fmax
        kept = np.flatnonzero((frequencies >= (self.fmin or 0)) & (frequencies <= highest))
        if not len(kept):
            raise OptionError(
                f"none of the frequencies, {frequencies[1]:g} apart up to {frequencies[-1]:g}, is from "
                f"{self.fmin} to {self.fmax}: widen the band, or lengthen the window"
            )
        return slice(kept[0], kept[-1] + 1), frequencies[kept]

    def transform(self, X: Any) -> Any:
        band, x = self._band()[0], as_signals(self, X, fitting=False)
        if x.shape[-1] < self.window:
            raise DataError(f"the signals have {x.shape[-1]} times, and a window {self.window}: shorten it")
        windows = x.unfold(-1, self.window, max(1, int((1 - self.overlap) * self.window)))
        length = chunk_length(min(len(x), _CHUNK), 4 * windows[0].numel() * x.element_size(), x.device)
        return like(X, torch.cat([self._spectra(part, band) for part in windows.split(length)]))

    def _spectra(self, windows: Tensor, band: slice) -> Tensor:
        taper = torch.hann_window(self.window, periodic=False, dtype=windows.dtype, device=windows.device)
        # Each frequency but 0 and the Nyquist stands for its negative too.
        bins = torch.arange(band.start, band.stop, device=taper.device)[:, None, None]
        sides = torch.where((bins > 0) & (bins < self.window / 2), 2, 1)
        scale = sides / (windows.shape[2] * taper.square().sum())
        amplitudes = torch.fft.rfft(windows * taper)[..., band].permute(0, 3, 1, 2).contiguous()
        terms = amplitudes.conj() if self.imaginary else torch.view_as_real(amplitudes).flatten(3)
        spectra = scale * gram(terms)
        level = spectra.diagonal(0, 2, 3).mean(2)[..., None, None]
        return spectra.lerp(level * identity(spectra), self.shrinkage) if self.shrinkage else spectra
