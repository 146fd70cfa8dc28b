"""The figure class behind `display.new_figure`, apart so that matplotlib is imported only for a plot."""

from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text


class HouseFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, and draws text as it is written."""

    def draw(self, renderer: Any) -> None:
        # Tick labels may be made while drawing, so the setting is needed as well as the loop.
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
            for text in self.findobj(Text):
                # Matplotlib writes the ticks of a logarithmic axis in mathtext itself.
                text.set_parse_math(text.get_text().startswith(r"$\mathdefault{"))
                text.set_usetex(False)
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
