"""The flags that name the columns of a table of captions."""

import click

from gla.cli.encoder_options import together

CAPTION_FORMATS = "COCO or Karpathy JSON, CSV, TSV, JSON lines, a Flickr token file or .txt files"
column_options = together(
    *(
        click.option(
            f"--{kind}-column",
            metavar="NAME|NUMBER",
            show_default="found from the headings",
            help=f"In a CSV, TSV or JSON lines file, the column that holds {holds}.",
        )
        for kind, holds in (("photo", "the photos' file names"), ("caption", "the captions"))
    )
)
