"""Score a model beside an empty volume and Richardson-Lucy, or disparity and new views."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore.common import choices
from lfcore.common.errors import InputError
from lfcore.plenoptic.choices import DISPARITY_METHODS

from .light_fields import add_read_options, capture_options, read_options
from .options import add_specimens

# The options that go to `evaluate` under their own names.
_MICROSCOPE_KEYS = (
    "specimens",
    "stacks",
    "photons",
    "flaws",
    "each",
    "voxels_per_lenslet",
    "seed",
    "lpips",
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `plenoscope evaluate` to its parser."""
    parser.add_argument("--model", type=Path, metavar="M", help="default: the shipped one")
    parser.add_argument("--scope", type=Path, help="default: three that no shipped model has seen")
    parser.add_argument("-o", "--output", type=Path, metavar="FIGURE.png", help="draw a figure too")
    add_specimens(parser)
    parser.add_argument(
        "--photons", type=float, metavar="P", help="in the brightest pixel; default: 2000"
    )
    parser.add_argument(
        "--flaws", type=float, metavar="F", help="how far the PSF is off, from 0 (default) to 1"
    )
    parser.add_argument(
        "--each", type=int, metavar="N", help="specimens of a kind on each microscope; default: 1"
    )
    parser.add_argument(
        "--voxels-per-lenslet", type=int, metavar="S", help=f"default: {choices.VOXELS_PER_LENSLET}"
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument("--lpips", action="store_true", help="add LPIPS; needs the extra `lpips`")
    camera = parser.add_argument_group("scoring disparity or new views instead")
    scored = camera.add_mutually_exclusive_group()
    scored.add_argument(
        "--light-fields", type=Path, nargs="+", metavar="SCENE", help="with their true disparity"
    )
    scored.add_argument("--disparity", type=Path, metavar="MAP.pfm", help="a map made elsewhere")
    camera.add_argument(
        "--truth", type=Path, metavar="MAP.pfm", help="default: a scene's gt_disp_lowres.pfm"
    )
    camera.add_argument(
        "--upsample",
        action="store_true",
        help="leave out every other view, make it anew, and score those views and the depth",
    )
    camera.add_argument(
        "--method", nargs="+", choices=DISPARITY_METHODS, help="default: learned; both to upsample"
    )
    add_read_options(camera)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Score what the options ask for, and return the table to print and the values of `--json`."""
    if not arguments.light_fields:
        _refuse(arguments, ("upsample",), "needs --light-fields")
    if arguments.upsample:
        return _score_new_views(arguments)
    if arguments.light_fields or arguments.disparity:
        return _score_disparity(arguments)
    _refuse(arguments, ("truth", "method", *read_options(arguments)), "needs --light-fields")
    from lfcore.training.evaluation import evaluate

    given = {
        key: value for key in _MICROSCOPE_KEYS if (value := getattr(arguments, key)) is not None
    }
    result = evaluate(
        arguments.model,
        arguments.scope,
        figure=arguments.output,
        overwrite=arguments.overwrite,
        device=arguments.device,
        progress=True,
        **given,
    )
    return result.table(), asdict(result)


def _score_new_views(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.plenoptic.evaluation import evaluate_upsampling

    _refuse(arguments, ("scope", "output", *_MICROSCOPE_KEYS), "is for microscopes, not new views")
    result = evaluate_upsampling(
        arguments.light_fields,
        arguments.method or DISPARITY_METHODS,
        arguments.truth,
        model=arguments.model,
        progress=True,
        **capture_options(arguments),
    )
    return result.table(), asdict(result)


def _score_disparity(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.plenoptic.evaluation import DepthEvaluation, evaluate_depth, score_disparity

    _refuse(arguments, ("model",), "is for microscopes, or with --upsample, for new views")
    _refuse(arguments, ("scope", "output", *_MICROSCOPE_KEYS), "is for microscopes, not disparity")
    options = capture_options(arguments)
    if arguments.light_fields:
        methods = arguments.method or ["learned"]
        result = evaluate_depth(arguments.light_fields, methods, arguments.truth, **options)
        return result.table(), asdict(result)
    _refuse(arguments, ("method", *read_options(arguments)), "needs --light-fields")
    if arguments.truth is None:
        raise InputError("--disparity needs --truth")
    scores = score_disparity(arguments.disparity, arguments.truth)
    result = DepthEvaluation({arguments.disparity.name: {"given": scores}})
    return result.table(), asdict(result) | scores


def _refuse(arguments: Namespace, keys: tuple[str, ...], reason: str) -> None:
    """Raise InputError for the first of the options in `keys` that was given, with `reason`."""
    for key in keys:
        if (value := getattr(arguments, key)) is not None and value is not False:
            raise InputError(f"--{key.replace('_', '-')} {reason}")
