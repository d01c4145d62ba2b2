# snakemake --configfile study.yaml [--config out=DIR only=MODEL]


include: "workflow/Snakefile"
