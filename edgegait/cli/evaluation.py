"""`edgegait calibrate` and `eval`."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track
from tabulate import tabulate

from edgegait import native
from edgegait.cli import options, output
from edgegait.cli.output import as_json
from edgegait.cli.process import note, printable
from edgegait.config.load import Config
from edgegait.errors import ConfigError
from edgegait.evaluate import protocol
from edgegait.evaluate.calibration import FALSE_NAMES
from edgegait.evaluate.entry import Entry
from edgegait.evaluate.extraction import Passage, extract
from edgegait.evaluate.layouts import read_entries
from edgegait.evaluate.metrics import Figures
from edgegait.evaluate.site import calibrate, examples_in
from edgegait.evaluate.study import Report, caveat, study
from edgegait.evaluate.thesis import Table, thesis_tables
from edgegait.evaluate.views import in_views, view_tables
from edgegait.match.parameters import load_parameters
from edgegait.workers import spread, usable_cores

RATES = ("rank-1", "EER", "named", "misnamed", "strangers named", "baseline rank-1")
HEADINGS = ("data set", "probed", "walks", "missed", *RATES)


@click.command("calibrate")
@click.option("--out", type=Path, required=True, metavar="FILE.npz", help="Where to write the parameters.")
@click.option(
    "--false-names",
    type=click.FloatRange(0.01, 20),
    default=100 * FALSE_NAMES,
    show_default=True,
    metavar="PERCENT",
    help="Of strangers' walks, how many may get a name.",
)
@options.replace
@options.db
def calibrate_(out: Path, false_names: float, replace: bool) -> None:
    """Fit the default recogniser to the people of this gallery, and set its threshold.

    The shipped parameters are kept unless the new ones name more walks of people left out of the fit.
    """
    config = options.config()
    if config.match.method != "default":
        raise ConfigError(f"calibrate fits the default recogniser, and match.method is {config.match.method}")
    output.check_writable(out, ".npz", replace=replace)
    # An earlier calibration has seen these people, so it cannot be judged on them.
    start = load_parameters(load_parameters(config.match.parameters).origin or "builtin")
    with options.gallery_to_read(config) as gallery:
        examples = examples_in(gallery)
    result = calibrate(examples, start, false_names / 100)
    output.write(out, result.parameters.to_bytes())

    print(f"Walks named in cross-validation on {result.people} people, at {false_names:g}% false names:")
    print(f"  shipped parameters   {result.named_before:4.0%}")
    print(f"  refitted parameters  {result.named_refitted:4.0%}")
    print(f"Wrote the {'refitted' if result.refitted else 'shipped'} projections, calibrated. To use them:")
    print(f"\n[match]\nparameters = {json.dumps(str(out.absolute()), ensure_ascii=False)}")
    if (config.match.threshold or 0) > result.parameters.threshold:
        print("# and remove `threshold`, which overrides theirs")


@click.command("eval")
@click.argument("source", type=Path)
@click.option("--root", "roots", type=Path, metavar="DIR", multiple=True, help="Where a list's paths start.")
@click.option("--enroll", metavar="CONDITION", multiple=True, help="Enrol this; may be repeated, or hold *.")
@click.option("--probe", metavar="CONDITION", multiple=True, help="Probe this; may be repeated, or hold *.")
@click.option("--folds", type=click.IntRange(min=2), metavar="N", help="Refit, and use only unseen people.")
@click.option("--methods", is_flag=True, help="Compare the thesis's methods, and run its ablations.")
@click.option("--views", is_flag=True, help="Probe each view against each, and leave one out of all.")
@click.option("--html", type=Path, metavar="FILE", help="Also write a page with plots.")
@options.replace
@click.option("--json", is_flag=True, help="Print JSON, not a table.")
@options.masks
@options.fps
def eval_(
    source: Path,
    roots: tuple[Path, ...],
    enroll: tuple[str, ...],
    probe: tuple[str, ...],
    folds: int | None,
    methods: bool,
    views: bool,
    html: Path | None,
    replace: bool,
    json: bool,
    masks: bool,
) -> None:
    """Measure recognition on SOURCE: a folder in the CASIA-A, B or C layout, or a CSV list of walks.

    A list needs the columns person and path, and may have dataset, condition, passes and probe.
    No gallery is read or changed.
    """
    config = options.config()
    if methods and (html or not folds):
        raise click.UsageError("--methods needs --folds, and writes no --html")
    if views and (html or methods or enroll):
        raise click.UsageError("--views goes with none of --methods, --enroll and --html")
    if html:
        output.check_writable(html, ".html", replace=replace)
    entries = read_entries(source, roots)
    if views:
        entries = in_views(entries, probe)
        dealt = protocol.folds(entries, folds) if folds else []
        for table in view_tables(_read(entries, config, masks), dealt, config.match):
            print(as_json(table) if json else _markdown(table))
        note(caveat(config.match, len(dealt)))
        return
    splits = protocol.splits(entries, enroll, probe)
    dealt = protocol.folds(entries, folds) if folds else []
    if not folds:  # a fit learns from every recording
        entries = [entry for entry in entries if any(s.enrols(entry) or s.probes(entry) for s in splits)]
    passages = _read(entries, config.with_every_frame() if methods else config, masks)
    if methods:
        for table in thesis_tables(passages, splits, dealt, config.match):
            print(as_json(table) if json else _markdown(table))
        return
    report = study(passages, splits, dealt, config.match, usable_cores())

    print(as_json(report) if json else "\n\n".join(_tables(report)))
    note(report.caveat)
    if html:
        from edgegait.evaluate.pages.report import report_page

        output.write(html, report_page(report, str(source)))


def _read(entries: Sequence[Entry], config: Config, masks: bool) -> list[Passage]:
    native.load(allow_jit=True)  # once, for all workers
    with spread(partial(extract, config=config, masks=masks), entries, usable_cores()) as found:
        watched = track(
            found,
            "Finding walks",
            len(entries),
            console=Console(stderr=True),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        return [passage for passages in watched for passage in passages]


def _tables(report: Report) -> Iterator[str]:
    lines = [(printable(row.dataset), printable(row.probed), *_cells(row.figures)) for row in report.rows]
    lines.append(("overall", "", *_cells(report.overall)))
    table = partial(tabulate, missingval="-", disable_numparse=True)
    yield table(lines, HEADINGS)
    if bins := [(f"{e.low:g} to {e.high:g}", e.walks, f"{e.score:.3f}", e.right) for e in report.reliability]:
        yield table(bins, ("best score", "walks", "mean score", "right"))
    if terms := [(each.without, each.rank1, each.equal_error_rate) for each in report.terms]:
        yield table(terms, ("without", "rank-1", "EER"))


def _markdown(table: Table) -> str:
    lines = tabulate(table.rows, list(map(printable, table.headings)), "github", disable_numparse=True)
    return f"{printable(table.title)}\n\n{lines}\n"


def _cells(figures: dict[str, Figures]) -> tuple[object, ...]:
    ours, baseline = figures.values()
    rates = ours.rank1, ours.equal_error_rate, ours.named, ours.misnamed, ours.strangers_named, baseline.rank1
    return ours.walks, ours.missed, *rates
