"""The page of `edgegait eval`."""

from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from edgegait.evaluate.metrics import Bin, Figures
from edgegait.evaluate.pages import ACCENT, FAINT, INK, SECOND, inline_plot, new_plot, render
from edgegait.evaluate.study import Report

LEAST_FALSE_ACCEPTS = 0.1  # percent; where the logarithmic axis begins


def report_page(report: Report, source: str) -> str:
    parts = [(f"{row.dataset}: {row.probed}", row.figures) for row in report.rows]
    if len(parts) > 1:
        parts.insert(0, ("Overall", report.overall))
    plots = [(caption, _curves(figures)) for caption, figures in parts]
    reliability = _reliability(report.reliability) if report.reliability else None
    return render("report.html", report=report, source=source, plots=plots, reliability=reliability)


def _reliability(bins: list[Bin]) -> str:
    figure, (panel,) = new_plot(4.8, 3.4)
    scores, rates = [each.score for each in bins], [each.right for each in bins]
    reach = [[each.value - each.low for each in rates], [each.high - each.value for each in rates]]
    panel.plot((0, 1), (0, 100), ":", color=INK, label="As often as the score says")
    panel.errorbar(scores, [each.value for each in rates], reach, fmt="o-", color=ACCENT, label="Measured")
    panel.set(xlabel="Best candidate's score", ylabel="Right, %", xlim=(-0.02, 1.02), ylim=(-2, 102))
    panel.legend(loc="lower right", frameon=False)
    panel.grid(color=FAINT)
    return inline_plot(figure)


def _curves(figures: dict[str, Figures]) -> str:
    figure, (cmc, roc) = new_plot(6.4, 2.7, columns=2)
    for (name, each), colour, line in zip(figures.items(), (ACCENT, SECOND), ("-", "--"), strict=True):
        cmc.plot(range(1, len(each.cmc) + 1), each.cmc, line, color=colour, marker=".", label=name)
        if each.roc:
            false_accepts = [max(share, LEAST_FALSE_ACCEPTS / 2) for share in each.roc.false_accepts]
            roc.step(false_accepts, each.roc.true_accepts, line, color=colour, where="post")
    cmc.set(xlabel="Rank", ylabel="Identified, %", ylim=(0, 102))
    cmc.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    cmc.legend(loc="lower right", frameon=False)
    roc.set(xlabel="False accepts, %", ylabel="True accepts, %", xscale="log")
    roc.set(xlim=(LEAST_FALSE_ACCEPTS, 100), ylim=(0, 102))
    roc.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    for panel in (cmc, roc):
        panel.grid(color=FAINT)
    return inline_plot(figure)
