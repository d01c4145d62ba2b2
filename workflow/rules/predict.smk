# The one rule of a large `molmill predict`, whose work folder takes the place of a results folder.


rule predict:
    """Apply a model to an input, a shard at a time, into predictions/."""
    output:
        manifest=MANIFESTS / "predict/shards.json",
    log:
        RESULTS / "logs/predict-shards.log",
    threads: PIPELINE.cores
    resources:
        mem_mb_per_cpu=4000,
    params:
        run_job=PIPELINE.command,
    shell:
        "{params.run_job} predict/shards --cores {threads}"
