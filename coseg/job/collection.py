"""Co-segments a collection of any size into a folder, through a cache on disk."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...files import bundles
from ...files.output_directory import STATE, OutputDirectory
from ...files.write.encoding import encode_arrays, encode_picture
from ...jobs.found_files import Suffixes
from ...jobs.inputs import CHANGED, Inputs, Item, Reader, Spooled
from ...jobs.keys import key_of, stamp_of
from ...jobs.results import Outputs, Writer, Written
from ...jobs.session import JobProgress, Session
from ..cache import RecordCache
from ..consensus.grouping import ABSENT
from ..examples import Marks
from ..features.dictionary import DICTIONARY_FORMAT, Dictionary
from ..options import CosegmentOptions, check_options
from ..outline.refinement import min_cover_for
from ..records import LAYOUT, StoredNodes, mosaic_of
from ..result import CoarseMask, cut_out, find_outline
from ..solving import Solution, solve
from ..sources import source_of
from ..tasks import ColorReader, Describer, train_dictionary, workers_fingerprint
from .contact_sheets import Thumbnail
from .example_files import Examples, check_examples, grow_examples, read_examples
from .summaries import (
    AGREEMENT,
    SOLUTION,
    check_data_set,
    prepare_summaries,
    write_agreement,
    write_data_set,
    write_sheets,
)

_DICTIONARY = f"{STATE}/dictionary.npz"
_MASK, _CUTOUT = ".mask.png", ".cutout.png"


@dataclass
class _MaskWriter(Writer):
    """Writes masks and cutouts.

    An item's `extra` is its hash when it was described, its probabilities, and its example.
    """

    cache: RecordCache
    min_cover: float
    has_cutouts: bool

    def suffixes_for(self, item: Item) -> Suffixes:
        return Suffixes([_MASK, _CUTOUT] if self.has_cutouts else [_MASK], [_CUTOUT])

    def finish(self, states: list[Outputs], threads: int) -> list[Written]:
        return [self._write(outputs, threads) for outputs in states]

    def _write(self, outputs: Outputs, threads: int) -> Written:
        """Upsample one image's probabilities, and write the files that it lacks."""
        sha256, probability, marks = outputs.item.extra
        if sha256 != outputs.sha256:
            raise ValueError(CHANGED)
        source = source_of(outputs.item, outputs.picture)
        if not self.cache.has_colors(sha256):
            self.cache.put_colors(sha256, source.working_copy)
        coarse = CoarseMask(mosaic_of(self.cache.load(sha256)), probability, marks, self.min_cover)
        pixels, opacity = source.read()
        outline = find_outline(pixels, opacity, coarse, threads)
        for suffix in outputs.missing:
            if suffix == _MASK:
                shown = (outline.scores > 0.5) * np.uint8(255)
            else:
                shown = cut_out(outline, pixels, opacity, threads)
            outputs.put(suffix, encode_picture(shown, outputs.stamp, threads))
        return outputs.written()


def _listed(inputs: Inputs, directory: OutputDirectory) -> list[Item]:
    """The inputs as a list. Each is needed twice, so an iterator's arrays wait on disk."""

    def spooled(number: int, item: Item) -> Item:
        if inputs.total is not None or not isinstance(item.array, np.ndarray) or not item.nbytes:
            return item
        np.save(path := os.path.join(directory.temp_dir, f"{number}.npy"), np.asarray(item.array))
        return item._replace(array=Spooled(path), nbytes=0)

    return list(itertools.starmap(spooled, enumerate(inputs.items)))


def _dictionary(session: Session, items: list[Item], reader: Reader) -> Dictionary | None:
    """The folder's dictionary, trained only once: a new one would void every image's record."""
    with contextlib.suppress(Exception):  # absent, or damaged in any of a zip file's ways
        return Dictionary.load(session.directory.path(_DICTIONARY))
    session.notify(JobProgress("Training the dictionary"))
    if dictionary := train_dictionary(items.__getitem__, len(items), reader, session.pool):
        content = encode_arrays(*DICTIONARY_FORMAT, {"words": dictionary.words}, "")
        session.directory.put(_DICTIONARY, [content], lambda _: True)
    return dictionary


def _records_key(options: CosegmentOptions, reader: Reader, fingerprint: str | None) -> str:
    """A hash of the options that an image's record depends on."""
    return key_of(
        model=fingerprint,
        words=options.dictionary and options.dictionary.words,
        by_recipe=options.by_recipe,
        pages=reader.pages,
        layout=LAYOUT,
    )


def _describe(session: Session, task: Describer, items: list[Item]) -> list[Item]:
    """The images that could be described, in order, each with its hash as its `extra`."""
    hashes = {
        item.name: described.sha256
        for finished in session.stage("Describing", task, session.with_history(items), len(items))
        for item, described in finished
    }
    return [item._replace(extra=hashes[item.name]) for item in items if item.name in hashes]


def _read_colors(session: Session, task: ColorReader, described: list[Item]) -> list[Item]:
    """Measure the colors that this run lacks, and return the images that have theirs."""
    lacking = [item for item in described if not task.cache.has_colors(item.extra)]
    failed = {item.name for item in lacking}
    if lacking:
        items = session.with_history(lacking)
        for finished in session.stage("Reading colors", task, items, len(lacking)):
            failed.difference_update(item.name for item, _ in finished)
    return [item for item in described if item.name not in failed]


def _saved_solution(directory: OutputDirectory, key: str) -> Solution | None:
    """The last result of `_solve`, if it had this key."""
    if not bundles.is_whole(path := directory.path(SOLUTION)):
        return None
    if (saved := bundles.load(path))["key"].item() != key:
        return None
    probabilities = np.split(saved["beliefs"], saved["ends"][:-1])
    return Solution(probabilities, saved["agreement"], saved["groups"])


def _solve(
    session: Session,
    options: CosegmentOptions,
    nodes: StoredNodes,
    marks: dict[int, Marks],
    key: str,
) -> Solution:
    """`solve`, with its result saved under this key."""
    count = len(nodes)

    def show(done: int, total: int) -> None:
        session.notify(JobProgress("Agreeing", done * (count - 1) // total, count))

    if session.pool.stop is None:  # the GPUs are the workers', and this step runs here
        options = options._replace(device="cpu")
    session.notify(JobProgress("Agreeing", 0, count))
    probabilities, agreement, groups = solve(nodes, options, marks, session.pool.workers, show)
    beliefs = np.concatenate(probabilities, dtype=np.float32)
    ends = np.cumsum([len(probability) for probability in probabilities])
    saved = {
        "key": np.array(key),
        "beliefs": beliefs,
        "ends": ends,
        "agreement": agreement,
        "groups": groups,
    }
    session.directory.put(SOLUTION, [bundles.pack(saved)], lambda _: True)
    session.notify(JobProgress("Agreeing", count, count))
    return Solution(np.split(beliefs, ends[:-1]), agreement, groups)


def _marks_of(described: list[Item], examples: dict[str, Marks]) -> dict[int, Marks]:
    """The examples, by their images' numbers."""
    names = [item.name for item in described]
    if lost := examples.keys() - names:
        raise ValueError(f"{min(lost)} has an example, but failed; mend it, or remove the example")
    return {number: examples[name] for number, name in enumerate(names) if name in examples}


def _solution_key(
    options: CosegmentOptions, cache: RecordCache, described: list[Item], examples: dict[str, Marks]
) -> str:
    """A hash of all that the masks depend on."""
    digests = [(number, one.digest) for number, one in _marks_of(described, examples).items()]
    settings = key_of(tuning=options.tuning, keep_all=options.keep_all, examples=digests)
    return stamp_of(settings, *(cache.name(item.extra) for item in described))


def _announce(session: Session, groups: dict[str, int]) -> None:
    """Name the images that lack the object, and count the kinds if there are several."""
    for name, group in groups.items():
        if group == ABSENT:
            session.notify(JobProgress(f"No shared object in {name}, so its mask is empty"))
    sizes = np.bincount([group for group in groups.values() if group != ABSENT])
    if len(sizes) > 1:
        text = f"Found {len(sizes)} kinds of object, in {', '.join(map(str, sizes))} images"
        session.notify(JobProgress(f"{text}; {AGREEMENT} lists them"))


def _caption(name: str, agreement: float, group: int, has_kinds: bool) -> str:
    if group == ABSENT:
        return f"no object  {name}"
    prefix = f"group {group}  " if has_kinds else ""
    return f"{prefix}{agreement:.2f}  {name}"


@dataclass
class _Job:
    """Describes the images, finds the consensus, and writes masks and summaries."""

    options: CosegmentOptions
    reader: Reader
    cutout: bool
    coco: bool
    replace: bool
    examples: Examples

    def __call__(self, session: Session, inputs: Inputs) -> None:
        directory, options = session.directory, self.options
        if self.coco:
            check_data_set(directory)
        items = _listed(inputs, directory)
        # In a folder of inputs, a sheet whose editor dropped smalti's tags looks like one more.
        sheets = prepare_summaries(directory, len(items))
        items = [
            item for item in items if not item.path or os.path.realpath(item.path) not in sheets
        ]
        examples, items = read_examples(
            self.examples, items, self.reader, Path(directory.folder), session.pool
        )
        if options.needs_dictionary:
            options = options._replace(dictionary=_dictionary(session, items, self.reader))
        fingerprint = workers_fingerprint(options, session.pool)
        cache = RecordCache(directory, _records_key(options, self.reader, fingerprint))
        described = _describe(session, Describer(options, self.reader, cache, fingerprint), items)
        cache.prune([item.extra for item in described])
        if not described:
            return
        examples = grow_examples(examples, described, self.reader, cache, session.pool)
        color_reader = ColorReader(self.reader, cache)
        key = _solution_key(options, cache, described, examples)
        if (solution := _saved_solution(directory, key)) is None:
            if not (described := _read_colors(session, color_reader, described)):
                return
            key = _solution_key(options, cache, described, examples)  # less any that failed now
            nodes = StoredNodes(lambda number: cache.load(described[number].extra), len(described))
            solution = _solve(session, options, nodes, _marks_of(described, examples), key)

        def with_probabilities() -> Iterator[Item]:
            for item, probability in zip(described, solution.probabilities, strict=True):
                yield item._replace(extra=(item.extra, probability, examples.get(item.name)))

        task = _MaskWriter(
            job=session.job,
            key=key,
            directory=directory,
            reader=self.reader,
            replace=self.replace,
            cache=cache,
            min_cover=min_cover_for(is_classic=options.model is None, is_steered=bool(examples)),
            has_cutouts=self.cutout,
        )
        session.write("Masks", task, with_probabilities(), len(described))
        self._summarize(session, color_reader, described, solution, key)

    def _summarize(
        self,
        session: Session,
        color_reader: ColorReader,
        described: list[Item],
        solution: Solution,
        key: str,
    ) -> None:
        """Write `agreement.json`, any COCO file, and the contact sheets."""
        names = [item.name for item in described]
        scores = sorted(zip(solution.agreement.round(4).tolist(), names, strict=True))
        failed = session.report.errors.keys() - session.report.edited
        images = {name: score for score, name in scores if name not in failed}
        if not images:  # the summaries that are there go with the masks that were kept
            return
        pairs = zip(names, solution.groups.tolist(), strict=True)
        groups = {name: group for name, group in pairs if name in images}
        present = {name: group != ABSENT for name, group in groups.items()}
        content: dict[str, object] = {"images": images, "present": present, "groups": groups}
        write_agreement(session, content, self.replace)
        masks = {name: session.directory.path(name + _MASK) for name in groups}
        masks = {name: path for name, path in masks.items() if os.path.exists(path)}
        write_data_set(session, masks, groups, self.coco, self.replace)
        has_kinds = max(groups.values()) > 0
        thumbnails = [
            Thumbnail(item.extra, name + _MASK, _caption(name, score, groups[name], has_kinds))
            for item, name, score in zip(described, names, solution.agreement, strict=True)
            if name not in session.report.errors
        ]

        def read_colors(hashes: set[str]) -> None:
            shown = [item for item in described if item.extra in hashes]
            if len(_read_colors(session, color_reader, shown)) < len(shown):
                raise ValueError("an image of a contact sheet can no longer be read; run it again")

        write_sheets(session, color_reader.cache, thumbnails, key, self.replace, read_colors)
        _announce(session, {n: g for n, g in groups.items() if n not in session.report.errors})


def cosegment_job(
    reader: Reader,
    replace: bool,
    device: str,
    is_local: bool,
    /,
    *,
    examples: Examples | None = None,
    keep_all: bool = False,
    features: str = "dinov2",
    model: str | os.PathLike[str] | None = None,
    dictionary: Dictionary | None = None,
    method: str = "consensus",
    n_neighbors: int | None = None,
    cutout: bool = False,
    coco: bool = False,
    **unknown: object,
) -> Callable[[Session, Inputs], None]:
    """Check the options, and return the job."""
    if unknown:
        raise TypeError(f"cosegment has no option {min(unknown)}")
    examples = check_examples(examples)
    options = check_options(
        features, model, dictionary, method, n_neighbors, device, keep_all, bool(examples)
    )
    if is_local:
        options.extractor()  # a missing model is named before any work
    return _Job(options, reader, bool(cutout), bool(coco), replace, examples)
