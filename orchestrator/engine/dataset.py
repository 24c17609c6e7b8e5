"""Which of a model's classes each folder of --dataset holds."""

import re
from pathlib import Path

from orchestrator import models
from orchestrator.engine.prepared import Prepared
from orchestrator.errors import InputError
from orchestrator.measure.top5 import IMAGENET, align, classes_in
from orchestrator.models.inputs import samples
from orchestrator.models.source import Source
from orchestrator.text import listed, quoted


def class_indices(dataset: Path, prepared: Prepared, source: Source) -> dict[str, int]:
    """Each folder's class: by its name among --labels, by its number, or by its place among all classes."""
    workload, given = prepared.workload, f"--dataset {quoted(dataset)}"
    shapes = models.output_shapes(source, workload) or []
    count = next(filter(None, (classes_in(shape, workload.batch) for shape in shapes)), None)
    if not count:
        raise InputError(f"{given} needs a classifier, and no output of {source.name} is one's; leave it out")
    if not (dataset.is_dir() and (folders := samples.class_folders(dataset))):
        raise InputError(f"{given} has no class folders; give a folder with one of images for each class")
    names = (
        [_plain(each) for each in align(prepared.labels, shapes, workload.batch)[1]]
        if prepared.labels
        else []
    )
    if all(names.count(_plain(each)) == 1 for each in folders):
        return {each: names.index(_plain(each)) for each in folders}
    if all(each.isdecimal() and int(each) < count for each in folders):
        return {each: int(each) for each in folders}
    in_order = count == len(folders) or (count, len(folders)) == (IMAGENET + 1, IMAGENET)
    if in_order and not any(each.isdecimal() or _plain(each) in names for each in folders):
        return {each: place for place, each in enumerate(folders, count - len(folders))}
    odd = [each for each in folders if names.count(_plain(each)) != 1]
    raise InputError(
        f"{given} has folders that name none of the {count} classes ({listed(odd, 3)}); "
        f"number them all from 0 to {count - 1}, or name them all as in --labels"
    )


def _plain(name: str) -> str:
    """A class's first name, however its words are joined."""
    return re.sub(r"[\s_-]+", " ", name.partition(",")[0]).strip().casefold()
