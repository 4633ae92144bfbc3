"""The commands that work on labelled data: prepare, train, evaluate, promote; and export."""

import json
import logging
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from cpnet import DEFAULT_MODEL
from cpnet.errors import UsageError
from pipelines.cli.options import (
    MAX_SIDE,
    REFERENCES,
    UNFINISHED,
    CamerasFile,
    Device,
    Exact,
    Json,
    Model,
    NoBlur,
    finish,
    text_option,
    using,
)

log = logging.getLogger(__name__)


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("it must be a number above zero")
    return value


Data = Annotated[list[str], typer.Argument(metavar="DATA...", description="Prepared folders or raw data sets.")]
Fold = Annotated[int | None, typer.Option(ge=1, le=5, metavar="N", description="UCF_CC_50's test fold.")]
Minutes = Annotated[float | None, typer.Option(callback=_positive, description="Fit the training into this time.")]
Epochs = Annotated[int | None, typer.Option(ge=1, metavar="N", description="Replaces the recipe's.")]
Workers = Annotated[
    int | None, typer.Option(ge=1, metavar="N", description="Default: sized to the cluster and the batch.")
]
Register = Annotated[str, text_option("NAME", "The model's name in the registry.")]
Fresh = Annotated[bool, typer.Option("--fresh", description="Start over, where the same command would resume.")]
Checkpoints = Annotated[
    str | None, typer.Option(envvar="CPNET_CHECKPOINTS", metavar="DIR", description="Default: under CPNET_HOME.")
]
Split = Annotated[str, text_option("NAME", "test, val or train.")]

FORMATS = (
    "shanghaitech, ucf-qnrf, ucf-cc-50, worldexpo, beijing-brt, cvat, label-studio, labelme, csv, coco, voc, yolo, "
    "mot, counts, no-people or unlabelled."
)
QNRF_HELP = (
    "get UCF-QNRF from https://www.crcv.ucf.edu/data/ucf-qnrf/, unpack it, and give the folder that holds "
    "Train/ and Test/ as --data or CPNET_QNRF_DATA"
)


def prepare(
    source: Annotated[
        str, typer.Argument(metavar="SRC", description="A benchmark, or images with a labelling tool's export.")
    ],
    out: Annotated[str, text_option("DIR", "Where the Parquet files go.")],
    layout: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", description=FORMATS),
    ] = None,
    max_side: Annotated[int, MAX_SIDE] = 2048,
    label: Annotated[str | None, text_option("NAME", "The label of people, among several; or a list, as a,b.")] = None,
    boxes: Annotated[Literal["heads", "bodies"] | None, typer.Option(description="What the boxes are around.")] = None,
    teacher: Annotated[str | None, text_option("REF", "A model whose density maps are kept, to distil it.")] = None,
    cameras_file: CamerasFile = None,
) -> None:
    """Check a labelled data set and write it as Parquet."""
    from cpnet.labels.people import Meaning
    from pipelines.datasets import preparation
    from pipelines.models import registry

    options = preparation.ReadOptions(layout, Meaning(label, boxes), max_side, _cameras(cameras_file))
    report = preparation.prepare(source, out, options, registry.resolve(teacher) if teacher else None)
    print(*report.lines(), f"Prepared data: {out}", sep="\n")
    finish(len(report.inventory.failures))


def train(
    data: Data,
    *,
    recipe: Annotated[
        str | None,
        text_option("NAME", "general, lite, large, paper, an ablation or tiny; with --init, fine-tune."),
    ] = None,
    init: Annotated[str | None, text_option("REF", f"The model to start from. {REFERENCES}")] = None,
    minutes: Minutes = None,
    register: Register = "cpnet",
    out: Annotated[str | None, text_option("FILE", "Also write the weights to this file.")] = None,
    epochs: Epochs = None,
    batch_size: Annotated[
        int | None, typer.Option(ge=1, metavar="N", description="Crops a step, over all workers.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(callback=_positive, description="Replaces the recipe's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(ge=0, metavar="N", description="Default: 0.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    fold: Fold = None,
    fresh: Fresh = False,
    checkpoints: Checkpoints = None,
    cameras_file: CamerasFile = None,
) -> None:
    """Train a model and register it. If it is interrupted, the same command resumes."""
    from cpnet.training.setup import Method
    from pipelines.train import run

    given = {"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate, "seed": seed}
    overrides = {name: value for name, value in given.items() if value is not None}
    method = Method(recipe or ("fine-tune" if init else "general"), overrides, minutes, fold)
    places: dict[str, Any] = {
        "register": register,
        "out": out,
        "checkpoints": checkpoints,
        "cameras": _cameras(cameras_file),
    }
    with using(device):
        trained = run.train(run.Request(data=data, method=method, init=init, workers=workers, fresh=fresh, **places))
    score = "not validated" if trained.validation_mae is None else f"validation MAE {trained.validation_mae:.1f}"
    print(f"Registered {trained.reference} ({score}, MLflow run {trained.run_id})")
    finish(trained.unusable_inputs)


def train_qnrf(
    data: Annotated[
        str | None, typer.Option(envvar="CPNET_QNRF_DATA", metavar="DIR", description="UCF-QNRF, raw or prepared.")
    ] = None,
    recipe: Annotated[str, text_option("NAME", "paper, general, lite or tiny.")] = "paper",
    minutes: Minutes = None,
    epochs: Epochs = None,
    workers: Workers = None,
    register: Register = "cpnet-qnrf",
    fresh: Fresh = False,
    checkpoints: Checkpoints = None,
    device: Device = "auto",
) -> None:
    """Train CP-Net on UCF-QNRF with the paper's recipe, and register it."""
    from pipelines import storage

    if not data or not storage.filesystem(url := storage.canonical(data)).exists(url):
        raise UsageError(f"{f'{data} does not exist' if data else 'no training data'}: {QNRF_HELP}")
    train(
        [data],
        recipe=recipe,
        minutes=minutes,
        register=register,
        epochs=epochs,
        workers=workers,
        fresh=fresh,
        checkpoints=checkpoints,
        device=device,
    )


def evaluate(
    data: Data,
    model: Model = DEFAULT_MODEL,
    split: Split = "test",
    fold: Fold = None,
    cameras_file: CamerasFile = None,
    worst: Annotated[str | None, text_option("DIR", "Write the ten worst images as pictures.")] = None,
    exact: Exact = False,
    no_blur: NoBlur = False,
    as_json: Json = False,
    *,
    device: Device = "auto",
) -> None:
    """Score a model against labelled counts."""
    from pipelines.models import evaluation

    selection = evaluation.Selection(data, split, fold, _cameras(cameras_file))
    with using(device):
        summary = evaluation.evaluate(selection, model, exact, worst, not no_blur)
    if as_json:
        print(json.dumps(summary))
    else:
        print(_scores_line(f"{summary['model']} on {split}", summary))
        for key, title in (
            ("datasets", "data set"),
            ("crowd_sizes", "crowd of"),
            ("cameras", "camera"),
            ("scenes", "scene"),
        ):
            for name, scores in summary.get(key, {}).items():
                print(_scores_line(f"  {title} {name}", scores))
        if "scenes" in summary:
            print(f"  mean of the scenes' MAE: {summary['scene_mean_mae']:.2f}")
    if summary["seen_in_training"] and split == "test":
        log.warning(
            "Warning: the model trained on %d of these images, so the scores flatter it.", summary["seen_in_training"]
        )
    finish(summary["unusable_inputs"])


def promote(
    reference: Annotated[str, typer.Argument(metavar="REF", description="models:/NAME/VERSION; with --undo, NAME.")],
    data: Annotated[list[str] | None, text_option("DIR", "Labelled images that neither model has seen.")] = None,
    fold: Fold = None,
    cameras_file: CamerasFile = None,
    undo: Annotated[bool, typer.Option("--undo", description="Take back the model's last promotion.")] = False,
    as_json: Json = False,
) -> None:
    """Make a model the @champion, if it beats the present one. The exit status is 1 if it does not."""
    if undo == bool(data):
        raise UsageError("give either --data DIR or --undo")
    from dataclasses import asdict

    from pipelines.models import promotion
    from pipelines.models.evaluation import Selection

    if not data:
        name = re.split("[/@]", reference.removeprefix("models:/"))[0]
        restored = promotion.undo(name)
        print(f"The champion is models:/{name}/{restored} again." if restored else f"{name} has no champion now.")
        return
    verdict = promotion.promote(reference, Selection(data, "test", fold, _cameras(cameras_file)))
    print(json.dumps(asdict(verdict)) if as_json else "\n".join(_verdict_lines(asdict(verdict))))
    if not verdict.promoted:
        raise typer.Exit(UNFINISHED)


def export(
    reference: Annotated[str, typer.Argument(metavar="REF", description=REFERENCES)],
    out: Annotated[str, text_option("FILE", "The .onnx file to write.")],
) -> None:
    """Write a model as float32 ONNX, for any batch and image size."""
    if not out.endswith(".onnx"):
        raise UsageError(f"--out {out} must end in .onnx")
    from pipelines.models.registry import export_onnx

    max_side = export_onnx(reference, out).max_side
    print(f"Wrote {out}. Give it upright RGB pixels, shrunk to at most {max_side} on the long side.")


def _cameras(file: str | None) -> Any:
    from pipelines.footage.cameras_file import read_cameras

    return read_cameras(file)


def _verdict_lines(verdict: dict[str, Any]) -> Iterator[str]:
    text = (
        "On {images} images: MAE {candidate_mae:.2f} for {candidate}, and {champion_mae:.2f} for {champion}.\n"
        "The difference is {difference:+.2f} (95% interval {difference_low:+.2f} to {difference_high:+.2f})."
    )
    yield text.format(**verdict)
    for camera, scores in verdict["cameras"].items():
        yield f"  camera {camera}: error {_percent(scores['candidate'])}, against {_percent(scores['champion'])}"
    if verdict["promoted"]:
        yield f"Promoted: {verdict['candidate']} is the champion."
    elif verdict["worse_cameras"]:
        yield f"Refused: it is clearly worse on {', '.join(verdict['worse_cameras'])}."
    else:
        yield "Refused: it is not clearly better."


def _percent(scores: dict[str, Any]) -> str:
    if scores["error_percent"] is None:
        return f"{scores['mae']:.2f} people"
    interval = "" if scores["error_percent_low"] is None else " ({error_percent_low:.1f} to {error_percent_high:.1f})"
    return ("{error_percent:.1f}%" + interval).format(**scores)


def _scores_line(title: str, scores: dict[str, Any]) -> str:
    line = "{images} images, MAE {mae:.2f}, RMSE {rmse:.2f}, bias {bias:+.2f}"
    if scores["error_percent"] is not None:
        line += f", error {_percent(scores)}"
    if scores["psnr"] is not None:
        line += ", PSNR {psnr:.2f} dB, SSIM {ssim:.3f}"
    return f"{title}: {line.format(**scores)}"
