"""`gg eval`: how far a model's predictions are from a reference's."""

from __future__ import annotations

import argparse

from gg._progress import share_bar

HELP = "measure a model's KL divergence from the model that it was made from"

_ROWS = (
    ("kl_divergence", "KL divergence, mean", ".4g"),
    ("kl_divergence_p99", "KL divergence, 99th percentile", ".4g"),
    ("same_top_token", "same top token", ".2%"),
    ("perplexity", "perplexity", ".4g"),
    ("reference_perplexity", "perplexity of the reference", ".4g"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a GGUF file, a model folder or a name on the Hugging Face hub"
    parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument(
        "--against", required=True, metavar="REFERENCE", help="the unquantised model, likewise"
    )
    parser.add_argument(
        "--text",
        action="append",
        metavar="FILE",
        help="plain text to measure on; may be repeated. Without it, the reference writes some",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    from gg._calibrate.evaluation import evaluate
    from gg._cli.json_output import print_json
    from gg._cli.table import table_lines
    from gg.checkpoint._common.messages import printable

    with share_bar() as advance:
        result = evaluate(args.model, args.against, args.text, advance)
    if args.json:
        print_json(result)
        return 0
    text = "the given text" if args.text else "the reference's own text"
    print(
        f"{printable(args.model)} against {printable(args.against)}, "
        f"on {result['tokens']:,} tokens of {text}\n"
    )
    figures = {key: value for key, value in result.items() if isinstance(value, dict)}
    rows = [
        (label, *(format(figures[key][part], style) for part in ("value", "standard_error")))
        for key, label, style in _ROWS
    ]
    print("\n".join(table_lines(("", "value", "standard error"), "<>>", rows)))
    return 0
