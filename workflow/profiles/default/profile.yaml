cores: all
# molmill holds its own lease on the results folder, and that one does not outlive a kill.
nolock: true
rerun-incomplete: true
# The manifests know the settings, and they survive a moved folder.
rerun-triggers: [mtime]
drop-metadata: true
scheduler: greedy
latency-wait: 30
