# Edit params.yaml rather than this file. `dvc dag` shows the graph of these stages.
stages:
  # Validates the parameters, and fingerprints the code that each stage below runs.
  check:
    cmd: vmmr stage check
    always_changed: true
    outs:
      - build/inputs

  sample:
    cmd: vmmr stage sample
    deps:
      - build/inputs/sample.json
    params:
      - sample
    outs:
      - data/sample
      - build/scans/_sample.parquet

  scan:
    foreach: ${datasets}
    do:
      cmd: vmmr stage scan ${key}
      deps:
        - build/inputs/scan.json
        - build/inputs/datasets/${key}.json
        - data/raw/${key}
        - taxonomy/names.toml
      params:
        - datasets.${key}
      outs:
        - build/scans/${key}.parquet

  prepare:
    cmd: vmmr stage prepare
    deps:
      - build/inputs/prepare.json
      - build/scans
      - taxonomy
    params:
      - datasets
      - prepare
    outs:
      - build/prepare

  fusion:
    cmd: vmmr stage fusion
    deps:
      - build/inputs/fusion.json
      - build/prepare
      - taxonomy
    params:
      - fusion
    outs:
      - build/fusion

  audit:
    cmd: vmmr stage audit
    deps:
      - build/inputs/audit.json
      - build/prepare
      - taxonomy
    params:
      - fusion
    outs:
      - build/audit.json

  # These two stages make an experiment depend on another: it trains later, and reruns with it.
  weights_from:
    foreach: ${weights_from}
    do:
      cmd: vmmr stage link ${key} weights_from
      deps:
        - build/models/${item}
        - build/seeds/${item}
      outs:
        - build/links/${key}/weights_from.json

  order_from:
    foreach: ${order_from}
    do:
      cmd: vmmr stage link ${key} order_from
      deps:
        - build/models/${item}
        - build/seeds/${item}
      outs:
        - build/links/${key}/order_from.json

  train:
    foreach: ${experiments}
    do:
      cmd: vmmr stage train ${key}
      deps:
        - build/inputs/train.json
        - build/fusion/slices/${key}.jsonl
        - build/links/${key}
      params:
        - experiments.${key}
        - fusion.level
      outs:
        - build/models/${key}
        - build/seeds/${key}
      plots:
        - build/history/${key}.json:
            x: epoch
            y: train_loss

  evaluate:
    foreach: ${experiments}
    do:
      cmd: vmmr stage evaluate ${key}
      deps:
        - build/inputs/evaluate.json
        - build/models/${key}
        - build/seeds/${key}
        - build/history/${key}.json
        - build/fusion/fusion.json
        - build/fusion/tests/${key}.parquet
      outs:
        - build/evaluation/${key}

  report:
    cmd: vmmr stage report
    deps:
      - build/inputs/report.json
      - build/prepare/datasets.json
      - build/fusion/fusion.json
      - build/fusion/tables.json
      - build/audit.json
      - build/evaluation
    params:
      - experiments
    outs:
      - reports/report.html
    plots:
      - reports/figures
    metrics:
      - reports/metrics.json:
          cache: false

  study:
    foreach: ${studies}
    do:
      cmd: vmmr stage study ${key}
      deps:
        - build/inputs/study.json
        - build/scans
        - build/evaluation
      params:
        - studies.${key}
        - datasets
      outs:
        - reports/studies/${key}

  # Logs the results that are missing from MLflow, including those from a cache or a remote.
  track:
    cmd: vmmr stage track
    always_changed: true
    deps:
      - reports/report.html
