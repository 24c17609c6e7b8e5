"""Models from Hugging Face: ONNX files, language models, and trained weights for the built-in ResNets."""

import fnmatch
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

from orch_worker.host.cache import Cache
from orchestrator.errors import InputError, suggestion
from orchestrator.models import files, language, locate, memo
from orchestrator.models.formats import HEAD_BYTES, onnx_file
from orchestrator.models.hub.reference import Reference, parse
from orchestrator.models.hub.snapshot import Snapshot, resolve
from orchestrator.models.hub.weights import trained_resnet
from orchestrator.models.inputs import preprocessing
from orchestrator.models.inputs.preprocessing import PROCESSOR_FILE, Preprocessing
from orchestrator.models.source import Recipe, Wishes
from orchestrator.models.specs import PRETRAINED
from orchestrator.text import listed, one_line, quoted
from orchestrator.values import Blob

_USUAL_FILES = ("model.onnx", "onnx/model.onnx")
_WEIGHTS_FILE = "model.safetensors"


def find(text: str, cache: Cache, wishes: Wishes) -> Recipe:
    snapshot = resolve(parse(text))
    if parts := _language_model(snapshot):
        config, paths = snapshot.fetch(language.CONFIG), list(map(snapshot.fetch, parts))
        found = language.find(config, paths, _name(snapshot, "model"), snapshot.origin(parts[0]), cache)
        return replace(found, warnings=snapshot.warnings(parts[0]))
    file = _choose(snapshot)
    if file.endswith(".safetensors"):
        return _resnet(snapshot, file)
    path = _fetch_onnx(snapshot, file)
    return replace(
        files.find(str(path), cache, Wishes(shapes=wishes.shapes)),
        name=_name(snapshot, file),
        origin=snapshot.origin(file),
        preprocessing=_preprocessing(snapshot, file),
        warnings=snapshot.warnings(file),
    )


def find_pretrained(name: str, cache: Cache) -> Recipe:
    """A built-in with real weights, under a name of its own, so that its history is apart."""
    if name not in PRETRAINED:
        raise InputError(
            f"--pretrained has no weights for {name}, only for {listed(PRETRAINED)}; "
            "leave the flag out, or name a trained model with hf:, timm: or torchvision:"
        )
    snapshot = resolve(Reference(PRETRAINED[name], _WEIGHTS_FILE))
    return replace(_resnet(snapshot, _choose(snapshot)), name=f"{name}-pretrained")


def _language_model(snapshot: Snapshot) -> list[str]:
    """The weights of a language model for transformers, if they are named or there is no ONNX file."""
    parts, asked = sorted(fnmatch.filter(snapshot.files, language.PARTS)), snapshot.asked.file
    wanted = asked in parts if asked else not fnmatch.filter(map(str.lower, snapshot.files), "*.onnx")
    return parts if parts and wanted and language.is_causal(_config(snapshot, "", language.CONFIG)) else []


def _choose(snapshot: Snapshot) -> str:
    asked = snapshot.asked
    if asked.file in snapshot.files:
        return str(asked.file)
    everywhere = sorted(file for file in snapshot.files if file.lower().endswith(".onnx"))
    folder = f"{asked.file}/" if asked.file else ""
    inside = [file for file in everywhere if file.startswith(folder)]
    usual = [file for file in inside if file.removeprefix(folder) in _USUAL_FILES]
    if len(usual or inside) == 1:
        return (usual or inside)[0]
    repo = quoted(asked.repo)
    if inside:
        example = one_line(replace(asked, file=(usual or inside)[0]))
        raise InputError(
            f"{repo} has {len(inside)} ONNX files ({listed(inside, 5)}); name one, as in {example}"
        )
    if snapshot.failure:
        raise snapshot.failure
    if asked.file:
        fix = f"its ONNX files are {listed(everywhere, 5)}" if everywhere else "it has no ONNX file at all"
        raise InputError(
            f"{repo} has no file {quoted(asked.file)}{suggestion(asked.file, everywhere)}; {fix}"
        )
    owner, _, model = asked.repo.partition("/")
    fix = f"use timm:{model} --pretrained" if owner == "timm" else "export one with: optimum-cli export onnx"
    raise InputError(f"{repo} has no ONNX file; {fix}, or look for a repository that has one")


def _fetch_onnx(snapshot: Snapshot, file: str) -> Path:
    """Download an ONNX file and its external data. Other formats can hold code, so they are refused."""
    shown = Path(snapshot.origin(file))
    onnx_file.check_size(shown, snapshot.files[file] or 0)
    path = snapshot.fetch(file)
    with files.reading(path):
        with path.open("rb") as opened:
            if not onnx_file.recognizes(opened.read(HEAD_BYTES)):
                raise InputError(
                    f"{quoted(shown)} is not an ONNX model; name an .onnx file in that repository"
                )
        onnx_file.check_size(shown, path.stat().st_size)
        locations = onnx_file.companions(path)
    for location in locations:
        data = posixpath.normpath(posixpath.join(posixpath.dirname(file), location.replace("\\", "/")))
        if data not in snapshot.files:
            raise snapshot.failure or InputError(
                f"{quoted(shown)} keeps weights in {quoted(location)}, which the repository lacks; "
                "try another file or revision"
            )
        snapshot.fetch(data)
    return path


def _resnet(snapshot: Snapshot, file: str) -> Recipe:
    origin, config = snapshot.origin(file), _config(snapshot, file, "config.json")
    built_in = config.get("architecture")
    plain = not config.get("model_args") and config.get("global_pool", "avg") == "avg"
    if not (isinstance(built_in, str) and built_in in PRETRAINED and plain):
        raise (not config and snapshot.failure) or InputError(
            f"{quoted(origin)} holds no graph, and is not timm's {listed(PRETRAINED)}; name an .onnx file"
        )
    onnx_file.check_size(Path(origin), snapshot.files[file] or 0)
    path = snapshot.fetch(file)
    with files.reading(path):
        key = memo.key_of("trained", built_in, Blob.of(path).sha256)
    return Recipe(
        key,
        _name(snapshot, file),
        origin,
        lambda: trained_resnet(built_in, path, origin),
        preprocessing=preprocessing.from_timm(config.get("pretrained_cfg", config)),
        warnings=snapshot.warnings(file),
    )


def _preprocessing(snapshot: Snapshot, file: str) -> Preprocessing | None:
    return preprocessing.from_transformers(
        _config(snapshot, file, PROCESSOR_FILE)
    ) or preprocessing.from_timm(_config(snapshot, file, "config.json").get("pretrained_cfg", {}))


def _config(snapshot: Snapshot, file: str, name: str) -> dict[str, Any]:
    """The config called `name`: the one beside the file, or else the repository's."""
    for candidate in (posixpath.join(posixpath.dirname(file), name), name):
        if candidate in snapshot.files:
            return preprocessing.read_config(snapshot.fetch(candidate))
    return {}


def _name(snapshot: Snapshot, file: str) -> str:
    """The repository's name, with whatever the file's path adds to it."""
    repo = snapshot.asked.repo.rpartition("/")[2]
    parts = posixpath.splitext(file)[0].split("/")
    own = [
        part.removeprefix("model_") for part in parts if part.lower() not in ("onnx", "model", repo.lower())
    ]
    return one_line("-".join([repo, *own]), locate.MAX_NAME - 1)
