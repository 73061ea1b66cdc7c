"""The training loop that all field models share: budgets, checkpoints and resuming."""

import contextlib
import hashlib
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..core.checks import check_choice, check_float, check_int
from ..core.devices import check_device
from ..core.threads import check_workers
from .models.field import ORIGIN_KEYS, Field, read_field, write_checkpoint
from .models.protocol import Runtime
from .models.registry import MODELS, get_model
from .scene.cameras import to_table
from .scene.geometry import Arrays, SceneGeometry
from .scene.layout import without_outliers
from .scene.views import Scene, View

_DEFAULT_SECONDS, _DEFAULT_TINY_STEPS = 30.0, 1000
_MIN_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE = 3.0, 20


@dataclass(frozen=True)
class Progress:
    """What `fit` passes to its callback. The counts include the run that it resumed."""

    field: Field
    steps: int
    seconds: float
    share: float  #: of the budget, from 0 to 1


def _check_device(device: str, model: str) -> None:
    """Check that the device is present, and with it the library that runs this model there."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or like 'cuda:1', not {device!r}")
    if model == "tiny":
        from .primitives._compile import torch_device

        torch_device(device)
        return
    try:
        check_device(device)
    except ModuleNotFoundError as error:
        raise ValueError(f"device is {device!r}, but {error}") from None


def _fingerprint(views: Sequence[View]) -> str:
    """The SHA-256 of the views' cameras, pixels and masks."""
    digest = hashlib.sha256(to_table([view.camera for view in views]).astype(np.float32).data)
    for view in views:
        digest.update(np.ascontiguousarray(view.pixels).data)
        digest.update(b"" if view.mask is None else view.mask.tobytes())
    return digest.hexdigest()


def _is_same_scene(saved: Arrays, views: Sequence[View], fingerprint: str) -> bool:
    """Whether a checkpoint was trained on these views."""
    if str(saved.get("scene")) == fingerprint:
        return True
    # A checkpoint without this key hashed colors and masks as they were before conversion, so
    # only its cameras can be compared.
    if "converted" in saved or not any(v.converted or v.mask is not None for v in views):
        return False
    table, earlier = to_table([v.camera for v in without_outliers(views)]), saved.get("cameras", ())
    return "scene" in saved and np.shape(earlier) == table.shape and np.allclose(earlier, table)


def was_fitted_to(path: Path, scene: Scene) -> bool | None:
    """Whether a saved field was trained on this scene; None if it holds no record of one."""
    with np.load(path) as archive:
        if "scene" not in archive:
            return None
        return _is_same_scene(archive, scene.train, _fingerprint(scene.train))


@contextlib.contextmanager
def _reading(path: str | PathLike[str] | None) -> Iterator[None]:
    """Report a missing key as a damaged file."""
    try:
        yield
    except (KeyError, IndexError) as error:
        raise ValueError(f"{path} is damaged: a part is missing ({error})") from None


def load_field(path: str | PathLike[str], *, device: str = "cpu") -> Field:
    """Open a checkpoint, or what `Field.save` wrote, whichever device made it.

    Returns
    -------
    Field
        It renders on `device`, which is as in `fit`.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is not one of smalti's fields or is damaged, or the device is absent.

    Examples
    --------
    >>> from smalti import nerf
    >>> scene = nerf.generated_scene(views=16, size=32)
    >>> field = nerf.fit(scene, steps=20)
    >>> field.save("field.npz")
    >>> len(nerf.load_field("field.npz").cameras)
    14
    """
    arrays = read_field(path)
    with _reading(path):
        model = get_model(str(arrays["model"]))
        _check_device(device, str(arrays["model"]))
        field = model.load(SceneGeometry.from_arrays(arrays), arrays, Runtime(device))
    field._origin = {key: arrays[key] for key in ORIGIN_KEYS if key in arrays}
    return field


def _resumed(path: Path, identity: dict[str, Any], views: Sequence[View]) -> Arrays:
    """Read the checkpoint, if there is one, and check that it has this model, seed and scene."""
    if path.suffix != ".npz":
        raise ValueError(f"checkpoint must end in .npz, not {path}")
    saved = read_field(path) if path.exists() else {}
    if saved and "steps" not in saved:
        raise ValueError(f"{path} holds a saved field, not a checkpoint; write elsewhere")
    for key, value in identity.items():
        is_same = _is_same_scene(saved, views, value) if key == "scene" else saved.get(key) == value
        if saved and not is_same:
            what = "scene, or another size of it" if key == "scene" else key
            raise ValueError(f"{path} holds a fit of another {what}; remove it, or write elsewhere")
    return saved


def _budget(model: str, seconds: float | None, steps: int | None) -> Callable[[int, float], float]:
    """A function from the steps and seconds spent to the fraction of the budget."""
    if seconds is not None and steps is not None:
        raise ValueError("give seconds or steps, not both")
    if seconds is None and (steps is not None or model == "tiny"):
        most = check_int(_DEFAULT_TINY_STEPS if steps is None else steps, "steps", 1)
        return lambda done, _: min(1, done / most)
    allowed = check_float(_DEFAULT_SECONDS if seconds is None else seconds, "seconds", 1e-3, 1e7)
    return lambda _, spent: min(1, spent / allowed)


def check_options(model: str, seconds: float | None, steps: int | None, device: str) -> None:
    """Validate `fit`'s options, for a caller that has yet to load the scene or make a folder."""
    _budget(model, seconds, steps)
    _check_device(device, model)


@contextlib.contextmanager
def _deferring_interrupt(is_wanted: bool) -> Iterator[None]:
    """Defer a first Ctrl-C to the block's end, so that half a step is not saved."""
    usual = signal.getsignal(signal.SIGINT)
    if not (
        is_wanted and callable(usual) and threading.current_thread() is threading.main_thread()
    ):
        yield
        return
    held: list[tuple[Any, ...]] = []

    def hold(*given: Any) -> None:
        held.append(given)
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(*held[0])


def fit(
    scene: Scene,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    model: str = "voxel",
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    callback: Callable[[Progress], object] | None = None,
    device: str = "cpu",
    workers: int | None = None,
) -> Field:
    """Fit a radiance field to `scene.train`.

    Parameters
    ----------
    seconds, steps : optional
        The budget: one or the other. By default 30 seconds, or 1,000 steps for "tiny". Compiling,
        saving and the callback are not counted. With `steps`, a seed always gives the same field
        on one CPU.
    model : "voxel" or "tiny"
        A view-dependent sparse grid, or the Tiny NeRF network.
    checkpoint : path, optional
        A `.npz` file, saved every few seconds, at Ctrl-C and at the end. If it exists, the fit goes
        on from it, and what it has spent counts toward the budget. It holds the optimizer's state;
        share what `Field.save` writes instead, which is a tenth of the size.
    callback : function of a `Progress`, optional
        Called after each step.
    device : "cpu" or "cuda"
        On CUDA, "voxel" needs the `cuda12` or `cuda13` extra, and "tiny" a CUDA build of torch.
    workers : int, optional
        Threads for "voxel". Torch, which runs "tiny", keeps its own setting.

    Returns
    -------
    Field
        The field when the budget is spent.

    Raises
    ------
    TypeError
        If `scene` is not a `Scene`.
    ValueError
        If both `seconds` and `steps` are given, the device is absent, or `checkpoint` holds a fit
        of another scene, model or seed.

    See Also
    --------
    fit_project : Start from photographs, and keep the work in a folder.
    extract_mesh : Turn the field into a mesh.

    Examples
    --------
    >>> from smalti import nerf
    >>> scene = nerf.generated_scene(views=16, size=32)
    >>> field = nerf.fit(scene, steps=20)
    >>> field.render(scene.test[0].camera).shape
    (32, 32, 3)
    """
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, as from load_scene, not {type(scene).__name__}")
    fraction_of = _budget(check_choice(model, "model", MODELS), seconds, steps)
    _check_device(device, model)
    workers = check_workers(workers)
    identity: dict[str, Any] = {"seed": check_int(seed, "seed", 0, 2**63 - 1)}
    saved: Arrays = {}
    if checkpoint is not None:
        identity["scene"] = _fingerprint(scene.train)
        saved = _resumed(Path(checkpoint), {"model": model} | identity, scene.train)
        identity["converted"] = any(view.converted for view in scene.train)
    with _reading(checkpoint) if saved else contextlib.nullcontext():
        geometry = SceneGeometry.from_arrays(saved) if saved else SceneGeometry.of(scene.train)
        runtime = Runtime(device, workers)
        trainer = get_model(model).make_trainer(geometry, scene.train, saved, seed, runtime)
    trainer.field._origin = {key: identity[key] for key in ORIGIN_KEYS if key in identity}
    done, spent = int(saved.get("steps", 0)), float(saved.get("seconds", 0))
    first = saved_at = done
    save_after = spent + _MIN_SECONDS_BETWEEN_SAVES
    unsaved_seconds = 0.0  # those of finishing, which a fit that goes on spends again
    del saved

    def share_spent() -> float:
        return fraction_of(done, spent * (1 + trainer.finishing_share()))

    def finish() -> None:
        nonlocal saved_at, unsaved_seconds
        started = time.perf_counter()
        if share_spent() == 1 and trainer.finish():
            saved_at, unsaved_seconds = -1, time.perf_counter() - started

    def save() -> None:
        nonlocal saved_at, save_after
        if checkpoint is not None and done > saved_at:
            started, counts = time.perf_counter(), {"steps": done, "seconds": spent}
            write_checkpoint(checkpoint, trainer.field, **trainer.arrays(), seed=seed, **counts)
            pause = _WORK_PER_SAVE * (time.perf_counter() - started)
            saved_at, save_after = done, spent + max(pause, _MIN_SECONDS_BETWEEN_SAVES)

    try:
        while (share := share_spent()) < 1:
            started = time.perf_counter()
            own_seed = np.random.SeedSequence([seed, done]).generate_state(1)[0]
            is_compiled = done > first
            with _deferring_interrupt(trainer.has_short_steps and is_compiled):
                trainer.step(done, share, int(own_seed))
                trainer.synchronize()
                spent += (time.perf_counter() - started) * is_compiled
                done += 1
            finish()
            if spent > save_after:
                save()
            if callback:
                callback(Progress(trainer.field, done, spent + unsaved_seconds, share_spent()))
        finish()  # if an earlier run was stopped there
    except KeyboardInterrupt:
        save()
        raise
    save()
    return trainer.field
