"""FFT convolution by the overlap-save method, whose cost hardly depends on the length of the filter."""

import attrs
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from chronotope.numerics.arrays import Array


@attrs.frozen(kw_only=True, eq=False)
class OverlapSave:
    """The spectra of overlapping segments of a multivariate series. Each window lies entirely within one segment.

    Filters are shaped (lag, column, function), with the newest lag first. Outputs are shaped (window, function).
    """

    spectra: Array
    """The real FFT of each segment, shaped (frequency, segment, column)."""
    segment_length: int
    window_count: int
    span: int
    stride: int

    @classmethod
    def from_series(cls, series: Array, span: int, stride: int) -> "OverlapSave":
        """Split `series` (time, column) into segments for windows of `span` samples, and transform them."""
        segment_length = scipy.fft.next_fast_len(min(2 * span, len(series)), real=True)
        window_count = len(series) - span + 1
        step = segment_length - span + 1
        padded = np.pad(series, ((0, -window_count % step), (0, 0)))
        segments = sliding_window_view(padded, segment_length, axis=0)[::step].transpose(2, 0, 1)
        spectra = scipy.fft.rfft(segments, axis=0)
        return cls(spectra=spectra, segment_length=segment_length, window_count=window_count, span=span, stride=stride)

    def apply_filters(self, filters: Array) -> Array:
        """Return the spectra of the outputs of `filters`, summed over columns. `to_time_domain` inverts them."""
        taps = np.zeros((self.segment_length, *filters.shape[1:]), filters.dtype)
        taps[: self.span : self.stride] = filters
        return np.asarray(self.spectra @ scipy.fft.rfft(taps, axis=0))

    def to_time_domain(self, spectra: Array) -> Array:
        """Convert output `spectra` to outputs shaped (window, function)."""
        # The first samples of each segment have wrapped around. The previous segment supplies them.
        valid = scipy.fft.irfft(spectra, self.segment_length, axis=0)[self.span - 1 :]
        return np.asarray(valid.transpose(1, 0, 2).reshape(-1, valid.shape[2])[: self.window_count])

    def to_frequency_domain(self, outputs: Array) -> Array:
        """Return the spectra that `to_time_domain` maps to `outputs`."""
        step = self.segment_length - self.span + 1
        full_count, remainder = divmod(len(outputs), step)
        padded = np.zeros((self.segment_length, full_count + bool(remainder), outputs.shape[1]), outputs.dtype)
        full_segments = outputs[: full_count * step].reshape(full_count, step, outputs.shape[1])
        padded[self.span - 1 :, :full_count] = full_segments.swapaxes(0, 1)
        padded[self.span - 1 :][:remainder, -1] = outputs[full_count * step :]
        return np.asarray(scipy.fft.rfft(padded, axis=0))

    def correlate_outputs(self, spectra: Array) -> Array:
        """Sum each lag and column times each output over the windows. This is the adjoint of `apply_filters`."""
        correlations = scipy.fft.irfft(self.spectra.conj().swapaxes(1, 2) @ spectra, self.segment_length, axis=0)
        return np.array(correlations[: self.span : self.stride])
