"""Makes each channel the same marker in all of a cohort's slides, by the channels' names."""

import collections
from collections.abc import Iterable

from .._errors import InvalidArgumentError
from .._reading.slide import Slide

#: The names of a slide's channels, in order.
Panel = tuple[str, ...]


def panel_of(slide: Slide) -> Panel:
    """Empty for a slide whose channels are colours, have no names, or are its file's only one."""
    is_grey = slide.channels == 1 and not slide._has_selected_channels
    names = () if slide._is_colour or is_grey else tuple(slide.channel_names)
    return names if any(names) else ()


def _numbered(panel: Panel) -> list[tuple[str, int]]:
    """Pair each name with its count so far. Cyclic methods repeat names, such as DAPI."""
    counts: collections.Counter[str] = collections.Counter()
    numbered = []
    for name in panel:
        numbered.append((name, counts[name]))
        counts[name] += 1
    return numbered


class Markers:
    """The panels of some slides. Slides with the same markers take the order of the first."""

    def __init__(self, slides: Iterable[Slide]) -> None:
        self._panels = {slide: panel for slide in slides if (panel := panel_of(slide))}
        #: The first slide that has each sorted panel.
        self._firsts: dict[Panel, Slide] = {}
        counts: collections.Counter[Panel] = collections.Counter()
        for slide, panel in self._panels.items():
            self._firsts.setdefault(markers := tuple(sorted(panel)), slide)
            counts[markers] += not slide._has_selected_channels
        self._usual = self._firsts[counts.most_common(1)[0][0]] if counts else None

    def in_order(self, slide: Slide) -> Slide:
        """The slide with its markers in the common order, unless they have been chosen already."""
        if slide._has_selected_channels or not (panel := self._panels.get(slide)):
            return slide
        wanted = self._panels[self._firsts[tuple(sorted(panel))]]
        if panel == wanted:
            return slide
        numbers = {name: at for at, name in enumerate(_numbered(panel))}
        return slide._with_channels([numbers[name] for name in _numbered(wanted)])

    def check(self, slide: Slide) -> None:
        """Raise unless a slide has the usual markers, or the user has chosen its channels."""
        if slide not in self._panels or slide._has_selected_channels or self._usual is None:
            return
        for lacking, other in (slide, self._usual), (self._usual, slide):
            own = set(_numbered(self._panels[lacking]))
            for name, _ in (it for it in _numbered(self._panels[other]) if it not in own):
                raise InvalidArgumentError(
                    f"{lacking.path!r} lacks the channel {name!r}, which {other.path!r} has: pass "
                    "the names that all slides have as channels=, or numbers to go by position"
                )
