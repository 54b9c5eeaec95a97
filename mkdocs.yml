site_name: gpu-sidecar
strict: true
theme: {name: readthedocs, highlightjs: false}  # The highlighter would come from another host.
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Start here:
      - guides/slow-training.md
      - frameworks.md
      - causes.md
  - Questions:
      - guides/try.md
      - guides/stuck.md
      - guides/start-up.md
      - guides/out-of-memory.md
      - guides/llm-server.md
      - guides/bandwidth.md
      - guides/models.md
      - guides/ci.md
  - Recording:
      - modes.md
      - long-jobs.md
      - live.md
  - Where it runs:
      - docker.md
      - compose.md
      - jetson.md
      - ssh.md
      - slurm.md
  - Clusters:
      - guides/cluster.md
      - kubernetes.md
      - store.md
      - node-sampler.md
  - Results:
      - reports.md
      - operators.md
      - history.md
      - python.md
  - Reference:
      - glossary.md
      - reference.md
      - troubleshooting.md
      - kit.md
      - security.md
      - benchmarks.md
