# A rule for each stage. A job starts its own MPI ranks on all the cores, so local jobs run one at a time.
for stage in VERSIONS:

    rule:
        name:
            stage
        input:
            needs(stage),
        output:
            f".molmill/manifests/{stage}/{{name}}.json",
        log:
            f".molmill/snakemake/{stage}-{{name}}.log",
        conda:
            "../../envs/environment.yaml"
        threads: all_local_cores
        params:
            key=key(stage),
        shell:
            '"$MOLMILL_PYTHON" -P -m molmill.stages {output}'
