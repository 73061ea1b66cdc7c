"""Co-segments a collection of any size into a folder, through a cache on disk."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...files import bundles
from ...files.atomic import check_not_foreign, written_by_smalti
from ...files.encoding import encode_arrays, encode_json, encode_picture
from ...files.output_directory import STATE, OutputDirectory
from ...files.stamps import is_damaged
from ...jobs.inputs import Inputs, Item, Reader, Spooled
from ...jobs.results import Outputs, Writer, Written, key_of, stamp_of
from ...jobs.scheduler import Failure, run
from ...jobs.session import JobProgress, Session
from ..coseg import contact_sheets
from ..coseg.consensus.grouping import ABSENT
from ..coseg.examples import Marks
from ..coseg.features.dictionary import DICTIONARY_FORMAT, Dictionary
from ..coseg.options import CosegmentOptions, check_options
from ..coseg.outline.refinement import min_cover_for
from ..coseg.records import LAYOUT, StoredNodes, mosaic_of
from ..coseg.result import Draft, cut_out, find_outline
from ..coseg.solving import Solution, solve
from ..coseg.sources import source_of
from ..coseg.tasks import Describer, cache_name, train_dictionary, workers_fingerprint
from .example_files import Examples, check_examples, read_examples

_DICTIONARY, _PROBABILITIES = f"{STATE}/dictionary.npz", f"{STATE}/beliefs"
_AGREEMENT = "agreement.json"
_MASK, _CUTOUT = ".mask.png", ".cutout.png"


@dataclass
class _MaskWriter(Writer):
    """Writes masks and cutouts.

    An item's `extra` is its hash when it was described, its probabilities, and its example.
    """

    records_key: str
    min_cover: float

    def finish(self, states: list[Outputs], threads: int) -> list[Written]:
        return [self._write(outputs, threads) for outputs in states]

    def _write(self, outputs: Outputs, threads: int) -> Written:
        """Upsample one image's probabilities, and write the files that it lacks."""
        sha256, probability, marks = outputs.item.extra
        if sha256 != outputs.sha256:
            raise ValueError("it changed during the run; run it again")
        record = bundles.load(self.directory.path(cache_name(self.records_key, sha256)))
        draft = Draft(mosaic_of(record), probability, marks, self.min_cover)
        pixels, opacity = source_of(outputs.item, outputs.picture).read()
        outline = find_outline(pixels, opacity, draft, threads)
        for suffix in outputs.missing:
            if suffix == _MASK:
                shown = (outline.scores > 0.5) * np.uint8(255)
            else:
                shown = cut_out(outline, pixels, opacity, threads)
            outputs.put(suffix, encode_picture(shown, outputs.stamp))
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


def _describe(session: Session, task: Describer, items: list[Item]) -> list[tuple[Item, str]]:
    """The images that could be described, in order, with their hashes."""
    hashes = {
        item.name: described.sha256
        for finished in session.stage("Describing", task, session.with_history(items), len(items))
        for item, described in finished
    }
    return [(item, hashes[item.name]) for item in items if item.name in hashes]


def _solution(
    session: Session,
    options: CosegmentOptions,
    records: list[str],
    marks: dict[int, Marks],
    key: str,
) -> Solution:
    """`solve`, or its last result if that had this key."""
    directory = session.directory
    saved = bundles.load(path) if bundles.is_whole(path := directory.path(_PROBABILITIES)) else {}
    if not saved or saved["key"].item() != key:
        session.notify(JobProgress("Agreeing", 0, len(records)))
        probabilities, agreement, groups = solve(
            StoredNodes(lambda number: bundles.load(directory.path(records[number])), len(records)),
            options,
            marks,
            session.pool.workers,
            lambda done, total: session.notify(
                JobProgress("Agreeing", done * (len(records) - 1) // total, len(records))
            ),
        )
        saved = {
            "key": np.array(key),
            "beliefs": np.concatenate(probabilities, dtype=np.float32),
            "ends": np.cumsum([len(probability) for probability in probabilities]),
            "agreement": agreement,
            "groups": groups,
        }
        directory.put(_PROBABILITIES, [bundles.pack(saved)], lambda _: True)
        session.notify(JobProgress("Agreeing", len(records), len(records)))
    probabilities = np.split(saved["beliefs"], saved["ends"][:-1])
    return Solution(probabilities, saved["agreement"], saved["groups"])


def _announce(session: Session, groups: dict[str, int]) -> None:
    """Name the images that lack the object, and count the kinds if there are several."""
    for name, group in groups.items():
        if group == ABSENT:
            session.notify(JobProgress(f"No shared object in {name}, so its mask is empty"))
    sizes = np.bincount([group for group in groups.values() if group != ABSENT])
    if len(sizes) > 1:
        text = f"Found {len(sizes)} kinds of object, in {', '.join(map(str, sizes))} images"
        session.notify(JobProgress(f"{text}; {_AGREEMENT} lists them"))


def _caption(name: str, agreement: float, group: int, has_kinds: bool) -> str:
    if group == ABSENT:
        return f"no object  {name}"
    return f"{f'group {group}  ' * has_kinds}{agreement:.2f}  {name}"


def _remove_damaged_summaries(directory: OutputDirectory) -> None:
    """Delete contact sheets and an `agreement.json` that a crash has damaged.

    Only where a co-segmentation has been written; elsewhere such files are somebody else's.
    """
    if not os.path.exists(directory.path(_PROBABILITIES)):
        return
    for sheet in Path(directory.folder).glob("contact-sheet*.png"):
        if re.fullmatch(r"contact-sheet(-\d+)?", sheet.stem) and is_damaged(sheet.read_bytes()):
            sheet.unlink()
    with contextlib.suppress(FileNotFoundError):
        content = (path := Path(directory.path(_AGREEMENT))).read_bytes()
        start = encode_json("agreement", 1, {}).removesuffix(b"\n}")
        is_cut = start.startswith(content[: len(start)]) and not content.rstrip().endswith(b"\n}")
        if is_cut or bytes(8) in content:
            path.unlink()


def _write_sheets(session: Session, thumbnails: list[contact_sheets.Thumbnail], key: str) -> None:
    """Write the contact sheets, and delete any beyond the last."""
    size, directory = contact_sheets.TILES_PER_SHEET, session.directory
    pages = [thumbnails[first : first + size] for first in range(0, len(thumbnails), size)]
    items = (
        Item(
            contact_sheets.sheet_name(page),
            working_bytes=len(shown) * contact_sheets.BYTES_PER_TILE,
            extra=shown,
        )
        for page, shown in enumerate(pages, 1)
    )
    done = 0
    session.notify(JobProgress("Contact sheets", done, len(pages)))
    for finished in run(contact_sheets.SheetWriter(directory, key), items, session.pool):
        for _, outcome in finished:
            if isinstance(outcome, Failure):
                raise outcome.kind(outcome.message)
        session.notify(JobProgress("Contact sheets", done := done + len(finished), len(pages)))
    for page in itertools.count(len(pages) + 1):  # left from a larger collection
        if not written_by_smalti(stale := Path(directory.path(contact_sheets.sheet_name(page)))):
            break
        stale.unlink()


@dataclass
class _Job:
    """Describes the images, finds the consensus, and writes masks and summaries."""

    options: CosegmentOptions
    reader: Reader
    cutout: bool
    replace: bool
    examples: Examples

    def __call__(self, session: Session, inputs: Inputs) -> None:
        directory, options = session.directory, self.options
        _remove_damaged_summaries(directory)
        for name in (_AGREEMENT, contact_sheets.sheet_name(1)):  # now, not after a night's work
            check_not_foreign(directory.path(name))
        items = _listed(inputs, directory)
        examples, items = read_examples(self.examples, items, self.reader, Path(directory.folder))
        if options.needs_dictionary:
            options = options._replace(dictionary=_dictionary(session, items, self.reader))
        fingerprint = workers_fingerprint(options, session.pool)
        records_key = _records_key(options, self.reader, fingerprint)
        describer = Describer(options, self.reader, directory, records_key, fingerprint)
        described = _describe(session, describer, items)
        if not described:
            return
        records = [cache_name(records_key, sha256) for _, sha256 in described]
        names = [item.name for item, _ in described]
        if lost := examples.keys() - names:
            raise ValueError(
                f"{min(lost)} has an example, but failed; mend it, or remove the example"
            )
        marks = {number: examples[name] for number, name in enumerate(names) if name in examples}
        digests = [(number, one.digest) for number, one in marks.items()]
        settings = key_of(tuning=options.tuning, keep_all=options.keep_all, examples=digests)
        key = stamp_of(settings, *records)
        if session.pool.stop is None:  # the GPUs are the workers', and this step runs here
            options = options._replace(device="cpu")
        solution = _solution(session, options, records, marks, key)

        def with_probabilities() -> Iterator[Item]:
            for (item, sha256), probability in zip(described, solution.probabilities, strict=True):
                yield item._replace(extra=(sha256, probability, examples.get(item.name)))

        suffixes = [_MASK, *[_CUTOUT] * self.cutout]
        task = _MaskWriter(
            session.job,
            key,
            suffixes,
            directory,
            self.reader,
            self.replace,
            records_key,
            min_cover_for(is_classic=options.model is None, is_steered=bool(marks)),
            all_suffixes=[_MASK, _CUTOUT],
        )
        session.write("Masks", task, with_probabilities(), len(described))

        self._summarize(session, names, records, solution, key)

    @staticmethod
    def _summarize(
        session: Session, names: list[str], records: list[str], solution: Solution, key: str
    ) -> None:
        """Write `agreement.json` and the contact sheets."""
        scores = sorted(zip(solution.agreement.round(4).tolist(), names, strict=True))
        failed = session.report.errors.keys() - session.report.edited
        images = {name: score for score, name in scores if name not in failed}
        if not images:  # the summaries that are there go with the masks that were kept
            return
        pairs = zip(names, solution.groups.tolist(), strict=True)
        groups = {name: group for name, group in pairs if name in images}
        present = {name: group != ABSENT for name, group in groups.items()}
        content: dict[str, object] = {"images": images, "present": present, "groups": groups}
        session.directory.put(_AGREEMENT, [encode_json("agreement", 1, content)])
        has_kinds = max(groups.values()) > 0
        thumbnails = [
            contact_sheets.Thumbnail(
                record, name + _MASK, _caption(name, score, groups[name], has_kinds)
            )
            for record, name, score in zip(records, names, solution.agreement, strict=True)
            if name not in session.report.errors
        ]
        _write_sheets(session, thumbnails, key)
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
    return _Job(options, reader, bool(cutout), replace, examples)
