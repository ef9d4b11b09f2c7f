"""`edgegait calibrate`."""

import json
from pathlib import Path

import click

from edgegait.cli import options, output
from edgegait.errors import ConfigError
from edgegait.evaluate.calibration import FALSE_NAMES
from edgegait.evaluate.site import calibrate, examples_in
from edgegait.match.parameters import load_parameters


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
@options.db
def command(out: Path, false_names: float) -> None:
    """Fit the default recogniser to the people of this gallery, and set its threshold.

    The shipped parameters are kept unless the new ones name more walks of people left out of the fit.
    """
    config = options.config()
    if config.match.method != "default":
        raise ConfigError(f"calibrate fits the default recogniser, and match.method is {config.match.method}")
    output.check_writable(out, ".npz")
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
    if config.match.threshold is not None:
        print("# and remove `threshold`, which overrides theirs")
