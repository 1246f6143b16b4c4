"""The system libraries that Qt needs on Linux, checked first because Qt aborts without them."""

import ctypes
import os
import sys

from lfcore.common.errors import InputError

# Each library's package on Debian and Ubuntu, and on Fedora.
_ALWAYS = {
    "libGL.so.1": ("libgl1", "libglvnd-glx"),
    "libEGL.so.1": ("libegl1", "libglvnd-egl"),
    "libglib-2.0.so.0": ("libglib2.0-0", "glib2"),
    "libfontconfig.so.1": ("libfontconfig1", "fontconfig"),
    "libdbus-1.so.3": ("libdbus-1-3", "dbus-libs"),
    "libxkbcommon.so.0": ("libxkbcommon0", "libxkbcommon"),
}
_ON_X11 = {
    "libxkbcommon-x11.so.0": ("libxkbcommon-x11-0", "libxkbcommon-x11"),
    "libX11-xcb.so.1": ("libx11-xcb1", "libX11-xcb"),
    "libxcb-cursor.so.0": ("libxcb-cursor0", "xcb-util-cursor"),
    "libxcb-icccm.so.4": ("libxcb-icccm4", "xcb-util-wm"),
    "libxcb-image.so.0": ("libxcb-image0", "xcb-util-image"),
    "libxcb-keysyms.so.1": ("libxcb-keysyms1", "xcb-util-keysyms"),
    "libxcb-randr.so.0": ("libxcb-randr0", "libxcb"),
    "libxcb-render-util.so.0": ("libxcb-render-util0", "xcb-util-renderutil"),
    "libxcb-shape.so.0": ("libxcb-shape0", "libxcb"),
    "libxcb-sync.so.1": ("libxcb-sync1", "libxcb"),
    "libxcb-xfixes.so.0": ("libxcb-xfixes0", "libxcb"),
    "libxcb-xkb.so.1": ("libxcb-xkb1", "libxcb"),
}


def check_desktop() -> None:
    """Raise InputError, naming the packages to install, if the window cannot open."""
    if sys.platform != "linux":
        return
    platform = os.environ.get("QT_QPA_PLATFORM") or (
        "wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb"
    )
    needed = _ALWAYS | (_ON_X11 if platform == "xcb" else {})
    if missing := [packages for library, packages in needed.items() if not _loads(library)]:
        debian, fedora = (" ".join(dict.fromkeys(names)) for names in zip(*missing, strict=True))
        raise InputError(
            "the window needs system libraries that are missing. Install them with\n"
            f"  sudo apt install {debian}    (Debian, Ubuntu)\n"
            f"  sudo dnf install {fedora}    (Fedora)"
        )
    if platform == "xcb" and not os.environ.get("DISPLAY"):
        raise InputError(
            "there is no display for the window. The commands need none; see `plenoscope --help`"
        )


def _loads(library: str) -> bool:
    """Return whether the system can load the shared library of this name."""
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
