"""llme compare"""

import json
from typing import Any

import click

from llme_dask.cli.evaluate import ListingCommand, evaluator_from, listed, print_scores, scoring_flags
from llme_dask.cli.flags import flags_of, takes_sources
from llme_dask.cli.report import PAGE, cache_in, words_flag
from llme_dask.config.job import make_job
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source


@click.command("compare", cls=ListingCommand)
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--out", metavar="DIR", help="The folder for the merges and the report. Running again resumes.")
@click.option(
    "--methods",
    "--method",
    metavar="NAME,...",
    multiple=True,
    help="Some of anchored, lle, conc, svd, avg, gcca, 1ton and 1ton+, or all.  [default: anchored,gcca,svd,conc,avg]",
)
@click.option("--ablate", is_flag=True, help="Also build the first method without each source in turn.")
@click.option(
    "--sweep", metavar="SETTING=A,B,...", multiple=True, help="Also build the first method at these values. Repeatable."
)
@words_flag
@click.option("--json", "as_json", is_flag=True, help="Print the scores as `llme evaluate --json` does.")
@scoring_flags
@flags_of(Settings, Resources, skip=["method"])
@takes_sources
def command(
    sources: tuple[Source, ...],
    out: str | None,
    methods: tuple[str, ...],
    ablate: bool,
    sweep: tuple[str, ...],
    words: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Merge by several methods, and report their scores."""
    from llme_dask.compare.report import Report
    from llme_dask.compare.sources import source_embeddings
    from llme_dask.compare.study import build_study, plan_study
    from llme_dask.engine.context import open_job
    from llme_dask.engine.progress import terminal_progress
    from llme_dask.evaluation.embeddings import Embedding
    from llme_dask.store import Folder

    merging = {name: options.pop(name) for name in list(options) if name in {*Settings.model_fields, "config"}}
    resources = {name: options.pop(name) for name in Resources.model_fields}
    job = make_job(sources, out, **merging, **resources)
    study = plan_study(job, listed(methods), ablate, sweep)
    folder = Folder(job.out)
    evaluator = evaluator_from(options, cache_in(folder))
    evaluator.check([Embedding(source) for source in job.sources], study.jobs)
    with terminal_progress() as progress, open_job(job, progress) as current:
        built, refusals = build_study(current, study)
    originals, absences = source_embeddings(built[0], taken=study.jobs)
    merges = [row for row in built if row.name in study.methods]
    variants = [row for row in built if row.name not in study.methods]
    report = Report(originals, merges, refusals + absences, variants, study.without, study.sweeps)
    report.score(evaluator)
    page, images = report.render(listed(words), evaluator.cache)
    for name, png in images.items():
        with folder.writing(f"{name}.png") as path:
            path.write_bytes(png)
    folder.write_text("scores.json", json.dumps(report.scores, indent=2))
    folder.write_text(PAGE, page)
    print_scores(report.scores, report.notes, report.verdict, as_json)
    click.echo(f"The report is {(folder / PAGE).url}", err=True)
