"""Reading the examples out of the manual."""

import re

from tests.support.paths import ROOT


def examples(page, language):
    """Return all of a page's code blocks in this language, as one text."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
