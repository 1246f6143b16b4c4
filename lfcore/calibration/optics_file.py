"""Reading optics from our own YAML, or from the files of pyolaf, oLaF and napari-LF."""

import re
from collections.abc import Collection, Mapping
from dataclasses import MISSING, Field, fields, replace
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError, check_choice, prefix_errors
from lfcore.io.settings import check_keys, get_number, parse_settings, read_small_file
from lfcore.optics.parameters import AnyOptics, FourierOptics, Optics

from .other_tools import parse_napari_metadata, read_lfc

# The values of the key `geometry`, of which the first is the default.
_GEOMETRIES: dict[str, type[AnyOptics]] = {"lenslet": Optics, "fourier": FourierOptics}
FOURIER_HINT = "If the lenslets are in the pupil plane, add geometry: fourier to the optics."
# Lenslets in the image plane are hardly ever this far apart, in µm.
_LARGE_PITCH_UM = 500
# In `lenslet_angles_deg`, these stand for a lenslet on the axis.
_ON_AXIS = "centre", "center", "none"
# These keys of our own may be added to an oLaF file.
_DEPTH_KEYS = "z_min_um", "z_max_um", "z_step_um"
_EXTRA_KEYS = "lenslet_fill_factor", "dark_level", "saturation_level"
_OLAF_REQUIRED = "m", "na", "n", "fm", "lenspitch", "pixelpitch", "wavelength"
_OLAF_OPTIONAL = "ftl", "tube2mla", "mla2sensor", "gridtype", "focus", "plenoptic", "ulensmask"
# oLaF keeps its depths in its scripts. A file without any gets this many planes to each side of
# z = 0, and from one to the next the outermost view moves by about so many lenslets.
_OLAF_PLANES_PER_SIDE, _OLAF_STEP_LENSLETS = 12, 0.5


def read_optics(path: str | Path) -> AnyOptics:
    """Read the optics from our YAML, oLaF's or pyolaf's, or napari-LF's .lfc or metadata.txt."""
    with prefix_errors(path):
        if lfc := read_lfc(Path(path)):
            return _from_napari(lfc.settings)
        content = read_small_file(Path(path))
        if (napari := parse_napari_metadata(content)) is not None:
            return _from_napari(napari)
        settings = parse_settings(content, lists=("fm", "comment", "lenslet_angles_deg"))
        settings.pop("comment", None)
        if {"lenspitch", "pixelpitch"} & set(settings):
            return _from_olaf(settings)
        return optics_from_settings(settings)


def optics_from_settings(settings: Mapping[str, Any]) -> AnyOptics:
    """Return the optics for the keys of an optics file, whose values are numbers or text."""
    settings = dict(settings)
    geometry = str(settings.pop("geometry", "lenslet")).lower()
    check_choice("geometry", geometry, _GEOMETRIES)
    known = {field.name: field for field in fields(_GEOMETRIES[geometry])}
    required = [key for key, field in known.items() if field.default is MISSING]
    _check_geometry(settings, geometry)
    check_keys(settings, required, [*dict.fromkeys([*known, "geometry"])])
    values = {
        key: _typed_value(known[key], value)
        for key, value in settings.items()
        if value is not None or known[key].default is not None
    }
    try:
        return _GEOMETRIES[geometry](**values)
    except InputError as error:
        if geometry == "lenslet" and _has_large_lenslets(values):
            raise InputError(
                f"{error}{'' if str(error).endswith('?') else '.'} {FOURIER_HINT}"
            ) from error
        raise


def _check_geometry(keys: Collection[str], geometry: str) -> None:
    """Refuse keys that point to the other geometry."""
    lenslet, fourier = ({field.name for field in fields(kind)} for kind in _GEOMETRIES.values())
    if geometry == "fourier":
        if foreign := sorted(set(keys) & lenslet - fourier):
            raise InputError(
                f"{foreign[0]} is for lenslets in the image plane, and not for geometry: fourier"
            )
    elif foreign := sorted(set(keys) & fourier - lenslet):
        raise InputError(f"{foreign[0]} is for a Fourier microscope; add geometry: fourier")
    elif "magnification" in keys and not any(key.startswith(("lens", "num")) for key in keys):
        raise InputError(
            "missing numerical_aperture and the lenslets' keys. For a Fourier microscope with a "
            "measured PSF, add geometry: fourier instead"
        )


def _has_large_lenslets(values: Mapping[str, Any]) -> bool:
    """Return whether the values of lenslet optics would be those of a Fourier microscope."""
    shared = {field.name for field in fields(FourierOptics)} & set(values)
    try:
        optics = FourierOptics(**{key: values[key] for key in shared})
    except InputError:
        return False
    return (optics.lenslet_pitch_um or 0) >= _LARGE_PITCH_UM


def _typed_value(field: Field[Any], value: Any) -> Any:
    """Return a value that was typed or stored as the text, number or numbers of its field."""
    if field.type is str:
        return str(value).lower()
    if field.name == "lenslet_angles_deg":
        listed = re.findall(r"[^\s,;\[\]()]+", value) if isinstance(value, str) else value
        return tuple(
            None if str(one).lower() in _ON_AXIS else get_number({field.name: one}, field.name)
            for one in listed
        )
    number = get_number({field.name: value}, field.name)
    return int(number) if field.type == int | None and number.is_integer() else number


def _from_napari(settings: Mapping[str, Any]) -> Optics:
    """Convert napari-LF's settings. Its z rises towards the objective, so it changes sign."""
    step, centre = get_number(settings, "um_per_slice"), -get_number(settings, "z_center")
    half = (get_number(settings, "num_slices") - 1) * step / 2
    return Optics(
        magnification=get_number(settings, "objective_magnification"),
        numerical_aperture=get_number(settings, "objective_na"),
        medium_index=get_number(settings, "medium_index"),
        wavelength_nm=get_number(settings, "center_wavelength"),
        lenslet_pitch_um=get_number(settings, "ulens_pitch"),
        lenslet_focal_length_um=get_number(settings, "ulens_focal_length"),
        pixel_size_um=get_number(settings, "pixel_size"),
        z_min_um=centre - half,
        z_max_um=centre + half,
        z_step_um=step,
        sensor_distance_um=_optional_number(settings, "ulens_focal_distance"),
        lenslet_shape="round" if settings.get("ulens_profile") == "circ" else "square",
        lenslet_fill_factor=_optional_number(settings, "ulens_fill_factor") or 1.0,
    )


def _from_olaf(settings: Mapping[str, str]) -> Optics:
    """Convert oLaF's settings, refusing the designs of microscope that are not modelled."""
    known = _OLAF_REQUIRED + _OLAF_OPTIONAL + _DEPTH_KEYS + _EXTRA_KEYS
    check_keys(settings, _OLAF_REQUIRED, known)
    tube_to_lenslets = _optional_number(settings, "tube2mla")
    if settings.get("focus", "single").lower() != "single":
        raise InputError("multi-focus lenslet arrays are not supported")
    is_focused = _optional_number(settings, "plenoptic") == 2
    if is_focused or tube_to_lenslets not in (None, _optional_number(settings, "ftl")):
        raise InputError(
            "lenslets off the tube lens's image plane (plenoptic: 2, or tube2mla other than ftl) "
            "are not supported"
        )
    grid = settings.get("gridtype", "reg").lower()
    optics = Optics(
        magnification=get_number(settings, "m"),
        numerical_aperture=get_number(settings, "na"),
        medium_index=get_number(settings, "n"),
        wavelength_nm=1000 * get_number(settings, "wavelength"),
        lenslet_pitch_um=get_number(settings, "lenspitch"),
        lenslet_focal_length_um=_olaf_focal_length_um(settings),
        pixel_size_um=get_number(settings, "pixelpitch"),
        z_min_um=0,
        z_max_um=0,
        z_step_um=1,
        sensor_distance_um=_optional_number(settings, "mla2sensor"),
        lenslet_shape="round" if settings.get("ulensmask") == "0" else "square",
        lenslet_grid="square" if grid == "reg" else grid,
    )
    if any(key in settings for key in _DEPTH_KEYS):
        low, high, step = (get_number(settings, key) for key in _DEPTH_KEYS)
    else:
        step = float(f"{_OLAF_STEP_LENSLETS / optics.parallax_lenslets_per_um:.1g}")
        low, high = -_OLAF_PLANES_PER_SIDE * step, _OLAF_PLANES_PER_SIDE * step
    extra: dict[str, Any] = {
        key: get_number(settings, key) for key in _EXTRA_KEYS if key in settings
    }
    return replace(optics, z_min_um=low, z_max_um=high, z_step_um=step, **extra)


def _olaf_focal_length_um(settings: Mapping[str, str]) -> float:
    """Return the lenslets' focal length from oLaF's `fm`.

    `fm` may list several lengths although the array has a single focus. The one that equals the
    sensor's distance is then taken, and if none does, the file is refused.
    """
    listed = {get_number({"fm": text}, "fm") for text in settings["fm"].split("\n")}
    if len(listed) == 1:
        return listed.pop()
    if (distance := _optional_number(settings, "mla2sensor")) in listed:
        return float(distance or 0)
    hint = f", which is {distance:g} if the sensor is in their focal plane" if distance else ""
    raise InputError(
        f"fm lists {len(listed)} focal lengths, but focus is single; give the lenslets' one focal "
        f"length{hint}"
    )


def _optional_number(settings: Mapping[str, Any], key: str) -> float | None:
    """Return a setting as a number, or None for "automatic", which is written as 0 or left out."""
    return (get_number(settings, key) or None) if settings.get(key) else None
