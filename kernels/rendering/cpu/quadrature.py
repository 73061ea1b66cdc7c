"""The volume rendering sum and its gradient, each in one pass over packed float32 samples.

A vector holds 16 consecutive samples of a ray. τ is a sample's optical depth, T the transmittance
before it, and w = T(1 - exp(-τ)) its weight. A NaN spoils its own ray, and no other.
"""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel
from ...simd.elementary import exp
from ...simd.lanes import part, repeated, tiled
from ...simd.vectors import (
    every,
    first_lanes,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store_first,
    total,
    where,
)
from ..spec import DENSITY_HEADROOM, MIN_OPACITY, OPAQUE
from .segments import joined, load_where, sums_after, sums_before

_MAX_DENSITY = float(np.finfo(np.float32).max) ** DENSITY_HEADROOM
_DARK = 50  # no light passes this optical depth; products would soon turn subnormal and slow
_AHEAD = 256  # samples between asking for one and using it
_ZERO = np.float32(0)


class Samples(NamedTuple):
    """What the quadrature takes, or the gradients of that. One that is not wanted is empty."""

    t_starts: np.ndarray
    t_ends: np.ndarray
    sigmas: np.ndarray
    rgbs: np.ndarray  # (samples, channels)


class Sums(NamedTuple):
    """What the quadrature gives, or the gradients of that. An empty gradient is zero."""

    colors: np.ndarray  # (rays, channels), with no background
    opacities: np.ndarray
    depths: np.ndarray
    weights: np.ndarray
    trans: np.ndarray


@helper
def _channels(rgbs: np.ndarray, at: int, count: int) -> tuple[Any, Any, Any]:
    """The red, green and blue of up to 16 samples from `at` on."""
    low = load_where(rgbs, 3 * at, first_lanes(3 * count, 16))
    middle = load_where(rgbs, 3 * at + 16, first_lanes(3 * count - 16, 16))
    high = load_where(rgbs, 3 * at + 32, first_lanes(3 * count - 32, 16))
    rgb = part(joined(joined(low, middle), joined(high, high)), 0, 48)
    return every(rgb, 0, 3), every(rgb, 1, 3), every(rgb, 2, 3)


@helper
def _prefetch(samples: Samples, at: int) -> None:
    """Ask for 16 samples of each array that has them. Masked loads and stores do not."""
    for array in (samples.t_starts, samples.t_ends, samples.sigmas):
        if 0 <= at < len(array):
            prefetch(array, at)
    for place in (3 * at, 3 * at + 16, 3 * at + 32):
        if 0 <= place < samples.rgbs.size:
            prefetch(samples.rgbs, place)


@helper
def _prefetch_sums(sums: Sums, at: int) -> None:
    if 0 <= at < len(sums.weights):
        prefetch(sums.weights, at)
        prefetch(sums.trans, at)


@helper
def _passed(tau: Any) -> Any:
    """exp(-τ). The last term keeps a NaN, which `exp` would drop."""
    return where(tau > _DARK, 0, exp(0 - tau)) + 0 * tau


@helper
def _alpha(tau: Any, passed: Any) -> Any:
    """1 - exp(-τ), by its series where the difference would cancel."""
    series = (((tau * (-1 / 720) + 1 / 120) * tau - 1 / 24) * tau + 1 / 6) * tau - 1 / 2
    return where(tau < 0.25, (series * tau + 1) * tau, 1 - passed)


@kernel
def composite(firsts: np.ndarray, samples: Samples, start: int, stop: int, out: Sums) -> None:
    """Fill `out` for the rays from `start` to `stop`."""
    channels = samples.rgbs.shape[1]
    for ray in range(start, stop):
        first, end = firsts[ray], firsts[ray + 1]
        red = green = blue = opacity = depth = splat(_ZERO, 16)
        behind = _ZERO
        for at in range(first, end, 16):
            _prefetch(samples, at + _AHEAD)
            _prefetch_sums(out, at + _AHEAD)
            is_live = first_lanes(end - at, 16)
            near, far = (
                load_where(samples.t_starts, at, is_live),
                load_where(samples.t_ends, at, is_live),
            )
            sigma = minimum(_MAX_DENSITY, load_where(samples.sigmas, at, is_live))
            tau = minimum(OPAQUE, maximum(0, sigma * (far - near)))
            trans = _passed(behind + sums_before(tau))
            weight = trans * _alpha(tau, _passed(tau))
            behind += total(tau)
            store_first(out.trans, at, trans, end - at)
            store_first(out.weights, at, weight, end - at)
            opacity, depth = opacity + weight, depth + weight * (near + far)
            if channels == 3:
                r, g, b = _channels(samples.rgbs, at, end - at)
                red, green, blue = red + weight * r, green + weight * g, blue + weight * b
        out.opacities[ray] = total(opacity)
        out.depths[ray] = total(depth) / (2 * max(total(opacity), MIN_OPACITY))
        color = out.colors[ray]
        if channels == 3:
            color[0], color[1], color[2] = total(red), total(green), total(blue)
            continue
        for channel in range(0, channels, 16):
            mixed, is_live = splat(_ZERO, 16), first_lanes(channels - channel, 16)
            for at in range(first, end):
                values = load_where(samples.rgbs, at * channels + channel, is_live)
                mixed = mixed + out.weights[at] * values
            store_first(color, channel, mixed, channels - channel)


@helper
def _through_colors(
    rgbs: np.ndarray, at: int, count: int, weights: np.ndarray, slope: np.ndarray, out: np.ndarray
) -> Any:
    """`slope · rgb` of up to 16 samples from `at` on. `out` gets `slope × weight`."""
    channels = len(slope)
    if channels == 3:
        if out.size:
            weight = repeated(load_where(weights, at, first_lanes(count, 16)), 3)
            spread = tiled(load(slope, 0, 3), 16)
            store_first(out, 3 * at, part(weight, 0, 16) * part(spread, 0, 16), 3 * count)
            if count > 5:
                store_first(
                    out, 3 * at + 16, part(weight, 16, 32) * part(spread, 16, 32), 3 * count - 16
                )
            if count > 10:
                store_first(
                    out, 3 * at + 32, part(weight, 32, 48) * part(spread, 32, 48), 3 * count - 32
                )
        red, green, blue = _channels(rgbs, at, count)
        return slope[0] * red + slope[1] * green + slope[2] * blue
    products = splat(_ZERO, 16)
    for lane in range(count):
        product = splat(_ZERO, 16)
        for channel in range(0, channels, 16):
            place, left = (at + lane) * channels + channel, channels - channel
            slopes = load_where(slope, channel, first_lanes(left, 16))
            product = product + slopes * load_where(rgbs, place, first_lanes(left, 16))
            if out.size:
                store_first(out, place, weights[at + lane] * slopes, left)
        products = where(first_lanes(lane, 16), products, total(product))
    return products


@kernel
def backpropagate(
    firsts: np.ndarray,
    samples: Samples,
    sums: Sums,
    slopes: Sums,
    start: int,
    stop: int,
    out: Samples,
) -> None:
    """Turn the gradients `slopes` of `composite`'s `sums` into those of its samples.

    With g the gradient of w, that of τᵢ is gᵢTᵢ₊₁ - Σ (gⱼwⱼ + Tⱼ ∂/∂Tⱼ) over the samples j behind.
    """
    for ray in range(stop - 1, start - 1, -1):  # one way through memory, which prefetches well
        first, end, opacity = firsts[ray], firsts[ray + 1], sums.opacities[ray]
        per_depth = slopes.depths[ray] / max(opacity, MIN_OPACITY) if slopes.depths.size else 0.0
        per_weight = slopes.opacities[ray] if slopes.opacities.size else _ZERO
        mean = sums.depths[ray] if opacity >= MIN_OPACITY else _ZERO
        behind = _ZERO
        for at in range(first + (end - first - 1) // 16 * 16, first - 1, -16):
            _prefetch(samples, at - _AHEAD)
            _prefetch(out, at - _AHEAD)
            _prefetch_sums(sums, at - _AHEAD)
            count = min(end - at, 16)
            is_live = first_lanes(count, 16)
            near, far = (
                load_where(samples.t_starts, at, is_live),
                load_where(samples.t_ends, at, is_live),
            )
            given = load_where(samples.sigmas, at, is_live)
            sigma = minimum(_MAX_DENSITY, given)
            raw = sigma * (far - near)
            trans, weight = (
                load_where(sums.trans, at, is_live),
                load_where(sums.weights, at, is_live),
            )
            slope = per_weight + per_depth * (0.5 * (near + far) - mean)
            slope = slope + _through_colors(
                samples.rgbs, at, count, sums.weights, slopes.colors[ray], out.rgbs
            )
            if slopes.weights.size:
                slope = slope + load_where(slopes.weights, at, is_live)
            dimmed = where(is_live, slope * weight, 0)
            if slopes.trans.size:
                dimmed = dimmed + trans * load_where(slopes.trans, at, is_live)
            per_tau = slope * trans * _passed(raw) - (behind + sums_after(dimmed))
            per_tau = where((raw >= 0) & (raw <= OPAQUE), per_tau, 0)
            behind += total(dimmed)
            if out.sigmas.size:
                per_sigma = where(given <= _MAX_DENSITY, per_tau * (far - near), 0)
                store_first(out.sigmas, at, per_sigma, count)
            if out.t_starts.size:
                shared = (0.5 * per_depth) * weight
                store_first(out.t_starts, at, shared - per_tau * sigma, count)
                store_first(out.t_ends, at, shared + per_tau * sigma, count)
