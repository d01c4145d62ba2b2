# The rules of a study, in the order in which they run.
#
# Each job starts its own MPI ranks and writes its results as shards. Snakemake deletes the declared outputs of a job
# that fails, so shards and checkpoints are not declared. A job's manifest stands for them: it is written last, and
# lists each file with its checksum.
#
# PIPELINE.needs(JOB, ROLE) gives the manifests of the jobs that play this role in a job. It is empty where the study
# needs none, as with the geometry of a model that learns from the input's own.

RESULTS = PIPELINE.results
MANIFESTS = RESULTS / ".molmill/manifests"


rule ingest:
    """Read the input and its table of labels into shards of checked structures, in structures/."""
    output:
        manifest=MANIFESTS / "ingest/structures.json",
    log:
        RESULTS / "logs/ingest-structures.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} ingest/structures --cores {threads}"


rule label:
    """Compute a label for every atom, such as its Gasteiger charge, into labels/NAME/."""
    input:
        structures=PIPELINE.needs("label/{name}", "structures"),
    output:
        manifest=MANIFESTS / "label/{name}.json",
    log:
        RESULTS / "logs/label-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=2000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} label/{wildcards.name} --cores {threads}"


rule relax:
    """Give each molecule the geometry of a force field, in geometries/NAME/."""
    input:
        structures=PIPELINE.needs("relax/{name}", "structures"),
    output:
        manifest=MANIFESTS / "relax/{name}.json",
    log:
        RESULTS / "logs/relax-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=2000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} relax/{wildcards.name} --cores {threads}"


rule screen:
    """Rank the fingerprints on a sample that is never tested, in screen/NAME.csv."""
    input:
        structures=PIPELINE.needs("screen/{name}", "structures"),
        geometry=PIPELINE.needs("screen/{name}", "geometry"),
        labels=PIPELINE.needs("screen/{name}", "labels"),
    output:
        manifest=MANIFESTS / "screen/{name}.json",
    log:
        RESULTS / "logs/screen-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} screen/{wildcards.name} --cores {threads}"


rule featurize:
    """Compute a descriptor, with only the columns that the study uses, into descriptors/NAME/."""
    input:
        structures=PIPELINE.needs("featurize/{name}", "structures"),
        geometry=PIPELINE.needs("featurize/{name}", "geometry"),
        screens=PIPELINE.needs("featurize/{name}", "screens"),
    output:
        manifest=MANIFESTS / "featurize/{name}.json",
    log:
        RESULTS / "logs/featurize-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} featurize/{wildcards.name} --cores {threads}"


rule gather:
    """Join a model's inputs and labels into its training set, training/NAME.h5."""
    input:
        structures=PIPELINE.needs("gather/{name}", "structures"),
        geometry=PIPELINE.needs("gather/{name}", "geometry"),
        labels=PIPELINE.needs("gather/{name}", "labels"),
        screens=PIPELINE.needs("gather/{name}", "screens"),
        descriptors=PIPELINE.needs("gather/{name}", "descriptors"),
    output:
        manifest=MANIFESTS / "gather/{name}.json",
    log:
        RESULTS / "logs/gather-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} gather/{wildcards.name} --cores {threads}"


rule split:
    """Choose the fold that tests each structure, with related ones together, in splits/NAME.parquet."""
    input:
        structures=PIPELINE.needs("split/{name}", "structures"),
    output:
        manifest=MANIFESTS / "split/{name}.json",
    log:
        RESULTS / "logs/split-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} split/{wildcards.name} --cores {threads}"


rule train:
    """Train every fit of a model. Finished fits and checkpoints outlast a failure."""
    input:
        training=PIPELINE.needs("train/{name}", "training"),
        split=PIPELINE.needs("train/{name}", "split"),
        screens=PIPELINE.needs("train/{name}", "screens"),
    output:
        manifest=MANIFESTS / "train/{name}.json",
    log:
        RESULTS / "logs/train-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} train/{wildcards.name} --cores {threads}"


rule evaluate:
    """Calibrate a model's intervals, test it on structures that it never saw, and save it."""
    input:
        fits=PIPELINE.needs("evaluate/{name}", "fits"),
        split=PIPELINE.needs("evaluate/{name}", "split"),
        screens=PIPELINE.needs("evaluate/{name}", "screens"),
        structures=PIPELINE.needs("evaluate/{name}", "structures"),
        geometry=PIPELINE.needs("evaluate/{name}", "geometry"),
        labels=PIPELINE.needs("evaluate/{name}", "labels"),
    output:
        model=RESULTS / "models/{name}/model.h5",
        metrics=RESULTS / "models/{name}/metrics.csv",
        predictions=RESULTS / "models/{name}/predictions.parquet",
        manifest=MANIFESTS / "evaluate/{name}.json",
    log:
        RESULTS / "logs/evaluate-{name}.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} evaluate/{wildcards.name} --cores {threads}"


rule report:
    """Describe the decisions and every model's errors on one page."""
    input:
        models=PIPELINE.needs("report/page", "evaluate"),
        descriptors=PIPELINE.needs("report/page", "featurize"),
    output:
        page=RESULTS / "report.html",
        manifest=MANIFESTS / "report/page.json",
    log:
        RESULTS / "logs/report-page.log",
    threads: 1
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} report/page --cores {threads}"
