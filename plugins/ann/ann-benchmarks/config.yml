# Tash takes rerank, then target_recall. TashHamming takes key_bits, bits, rerank, then nflip, k_factor.
float:
  any:
  - name: tash-ivf
    module: ann_benchmarks.algorithms.tash
    constructor: Tash
    docker_tag: ann-benchmarks-tash
    disabled: false
    base_args: ['@metric']
    run_groups:
      base:
        args: [[sq8, fp16]]
        query_args: [[0.3, 0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 0.9999]]
  - name: tash-flat
    module: ann_benchmarks.algorithms.tash
    constructor: TashHamming
    docker_tag: ann-benchmarks-tash
    disabled: false
    base_args: ['@metric']
    run_groups:
      base:
        args: [0, [0.125, 0.25, 1], fp16]
        query_args: [0, [1, 2, 4, 8, 16, 32, 64, 128, 512]]
  - name: tash-mih
    module: ann_benchmarks.algorithms.tash
    constructor: TashHamming
    docker_tag: ann-benchmarks-tash
    disabled: false
    base_args: ['@metric']
    run_groups:
      base:
        args: [16, [0.125, 0.25, 1], fp16]
        query_args: [[0, 1, 2], [1, 4, 16, 64, 256]]
